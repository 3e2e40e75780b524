package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.DType;
import dev.torchscope.ModelExecutionException;
import dev.torchscope.NativeMemory;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Cycles;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;

/** Enough calls for the smallest leak in one to show. */
final class ManyCalls {
  private static final String PICKY =
      """
      def forward(self, x, names: Dict[str, List[int]], fail: bool):
          y = x + 1
          if fail:
              raise ValueError('no')
          return y, names
      """;
  private static final Map<String, List<Integer>> NAMES =
      Map.of("a name that is too long to be stored inline", List.of(1, 2));

  private ManyCalls() {}

  static void failing() {
    try (TorchModel model = TorchModel.compile(PICKY)) {
      Consumer<TensorScope> request =
          scope -> {
            Tensor input = scope.zeros(DType.UINT8, Gauges.MIB);
            assertThatExceptionOfType(ModelExecutionException.class)
                .isThrownBy(() -> model.forward(scope, input, NAMES, true));
            assertThat(NativeMemory.outstandingBytes()).isEqualTo(Gauges.MIB);
          };
      Scenarios.requests(10_000, request);
      Gauges.assertFlat(
          "10,000 failing calls", 20 * Gauges.MIB, () -> Scenarios.requests(10_000, request));
    }
  }

  /** One call in a hundred fails in the model, and one in a hundred in its arguments. */
  static void tiny() {
    try (TorchModel model = TorchModel.compile(PICKY)) {
      AtomicInteger calls = new AtomicInteger();
      AtomicInteger failures = new AtomicInteger();
      Consumer<TensorScope> request =
          scope -> {
            int turn = calls.incrementAndGet() % 100;
            try {
              model.forward(scope, scope.scalar(1f), NAMES, turn == 0 ? "wrong" : turn == 1);
            } catch (ModelExecutionException | IllegalArgumentException expected) {
              failures.incrementAndGet();
            }
          };
      Scenarios.requests(400_000, request);
      long before = NativeMemory.mallocBytes();
      Gauges.assertFlat(
          "five million tiny calls", 20 * Gauges.MIB, () -> Scenarios.requests(5_000_000, request));
      assertThat(NativeMemory.mallocBytes() - before).isLessThan(4 * Gauges.MIB);
      assertThat(failures).hasValue(calls.get() / 50);
    }
  }

  /** Calls that are not tiny, so that they go through the scheduler. Every other is on a worker. */
  static void steady() throws Exception {
    int calls = 500;
    try (TorchModel model = Fixtures.load(Fixtures.IMAGE_SERVICE)) {
      AtomicInteger made = new AtomicInteger();
      Consumer<TensorScope> request =
          scope -> {
            Tensor image = scope.zeros(DType.FLOAT32, 1, 4, 32, 48);
            if (made.incrementAndGet() % 2 == 0) {
              model.forward(scope, image);
            } else {
              model.forwardAsync(scope, image).join();
            }
          };
      Cycles cycles =
          Cycles.of(Scenarios.duration(24, 300), calls, () -> Scenarios.requests(calls, request));
      cycles.assertNoDrift("steady traffic", Scenarios.length(2_000_000, 200_000), 0.5);
      Scenarios.assertNoSlowdown(cycles);
    }
  }

  static void large() {
    try (TorchModel model = TorchModel.compile("def forward(self, x): return x + 1");
        TensorScope exact = TensorScope.open()) {
      exact.tensor(new float[1_000_000]);
      assertThat(NativeMemory.outstandingBytes()).isEqualTo(4_000_000);
      Consumer<TensorScope> request =
          scope -> model.forward(scope, scope.zeros(DType.FLOAT32, 16 * Gauges.MIB));
      Scenarios.requests(100, request);
      Gauges.assertFlat(
          "64 MiB tensors, no collector",
          20 * Gauges.MIB,
          () -> Scenarios.requests(Scenarios.length(500, 10_000), request));
    }
  }
}
