package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.ModelHolder;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import dev.torchscope.support.Threads;
import dev.torchscope.support.Trace;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BinaryOperator;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;

/** Models that come and go. */
final class ManyModels {
  private ManyModels() {}

  static void churn() {
    IntStream.range(0, 100).forEach(ManyModels::useModel);
    Gauges.assertFlat(
        "model churn",
        20 * Gauges.MIB,
        () -> IntStream.range(100, 3000).forEach(ManyModels::useModel));
  }

  static void archiveChurn() {
    IntStream.range(0, 100).forEach(ManyModels::useArchive);
    Gauges.assertFlat(
        "archive churn",
        5 * Gauges.MIB,
        () -> IntStream.range(100, 3100).forEach(ManyModels::useArchive));
  }

  /** Every archive has a constant, a buffer's name and a submodule of its own. */
  private static void useArchive(int number) {
    BinaryOperator<String> edit =
        (name, content) ->
            content
                .replace("{\"as_int\": 2}, \"kind\"", "{\"as_int\": " + number + "}, \"kind\"")
                .replace("\"total\"", "\"part%1$d.total%1$d\"".formatted(number));
    try (TorchModel model =
            TorchModel.load(Fixtures.edited(Fixtures.path("programs/counter-exported.pt2"), edit));
        TensorScope scope = TensorScope.open()) {
      Tensor scaled = scope.tensor(new float[] {1, 1});
      model.forward(scope, scaled);
      assertThat(scaled.toFloatArray()).containsExactly(number, number);
    }
  }

  /** Every model has code and names of its own. Even ones are compiled, and odd ones loaded. */
  private static void useModel(int number) {
    boolean compiled = number % 2 == 0;
    try (TorchModel model =
            compiled
                ? TorchModel.compile(
                    "def forward(self, x%1$d): return x%1$d + %1$d".formatted(number))
                : variant(number);
        TensorScope scope = TensorScope.open()) {
      assertThat(model.forward(scope, scope.scalar(0L)).asTensor().toLongArray())
          .containsExactly(number);
    }
  }

  /** A fixture that adds one, rewritten to add {@code number} in a class of another name. */
  private static TorchModel variant(int number) {
    return TorchModel.load(
        Fixtures.edited(
            Fixtures.path("add_one-scripted.pt"),
            (name, content) ->
                content.replace("AddOne", "Add" + number).replace("x, 1", "x, " + number)));
  }

  static void hotSwap() throws Exception {
    Case reference = Case.of(Fixtures.exported("real_models/resnet50-scripted.pt")).get(0);
    AtomicBoolean swapping = new AtomicBoolean(true);
    AtomicInteger served = new AtomicInteger();
    try (ModelHolder holder = new ModelHolder(Scenarios.resNet())) {
      IntConsumer work =
          thread -> {
            if (thread == 0) {
              IntStream.range(0, Scenarios.length(12, 200))
                  .forEach(swap -> holder.swap(Scenarios.resNet()));
              swapping.set(false);
            }
            while (swapping.get()) {
              Scenarios.requests(1, scope -> reference.verify(holder.pin(scope), Case.TOLERANCE));
              served.incrementAndGet();
            }
          };
      long start = Gauges.resident();
      Trace trace = Trace.of(() -> Threads.run(3, work));
      long growth = trace.highest(Trace.Sample::resident) - start;
      System.out.printf(
          "hot swap: %d requests, none failed; at most %.0f MiB above one model%n",
          served.get(), Gauges.mib(growth));
      // Three more models can be live: one loading, and one pinned by each request. With the pool's
      // eighth that is 350 MiB, before graphs, caches and activations. A leak adds 100 each swap.
      assertThat(growth).isLessThan(600 * Gauges.MIB);
      assertThat(trace.mean(4, Trace.Sample::malloc) - trace.mean(2, Trace.Sample::malloc))
          .isLessThan(20.0 * Gauges.MIB);
      assertThat(served).hasPositiveValue();
    }
  }
}
