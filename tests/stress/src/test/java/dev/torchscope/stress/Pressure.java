package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.DType;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.MemoryReport;
import dev.torchscope.NativeMemory;
import dev.torchscope.ScopeOptions;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import dev.torchscope.support.Threads;
import dev.torchscope.support.Trace;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.IntConsumer;

/** An application that holds, or asks for, too much. */
final class Pressure {
  private Pressure() {}

  static void hoarding() {
    try (TorchModel model = Fixtures.load(Fixtures.IMAGE_SERVICE)) {
      Scenarios.requests(
          1, scope -> model.forward(scope, scope.zeros(DType.FLOAT32, 1, 4, 128, 128)));
      long weights = model.bytes();
      long start = Gauges.resident();
      long each = 4L * 4 * 128 * 128;
      try (TensorScope hoard =
          TensorScope.open(
              ScopeOptions.defaults().withName("history").withLimit(128 * Gauges.MIB))) {
        Tensor input = hoard.zeros(DType.FLOAT32, 1, 4, 128, 128);
        assertThatExceptionOfType(MemoryLimitException.class)
            .isThrownBy(() -> {
              for (int step = 1; step < 1000; step++) {
                model.forward(hoard, input);
                assertThat(NativeMemory.outstandingBytes() - weights).isEqualTo((step + 1) * each);
              }
            })
            .withMessageContainingAll("\"history\"", "128.0 MiB limit", "Pressure.java:");
        MemoryReport.Holder largest = NativeMemory.report().holders().get(0);
        assertThat(largest.name()).contains("history");
        assertThat(largest.sites().get(0).line()).contains("Pressure.java:");
        assertThat(largest.sites().get(0).bytes()).isEqualTo(largest.bytes() - each);
        assertThat(Gauges.resident() - start).isBetween(100 * Gauges.MIB, 165 * Gauges.MIB);
      }
      NativeMemory.trim();
      System.out.printf(
          "hoarding: %+.1f MiB resident once the scope is closed%n",
          Gauges.mib(Gauges.resident() - start));
      assertThat(Gauges.resident() - start).isLessThan(20 * Gauges.MIB);
    }
  }

  static void decoder() {
    try (TorchModel model = Fixtures.load("architectures/decoder-scripted.pt");
        TensorScope scope = TensorScope.open()) {
      Tensor token = scope.tensor(new long[] {1}, 1, 1);
      Tensor empty = scope.zeros(DType.FLOAT32, 1, 4, 0, 8);
      Gauges.assertFlat(
          "a decoder's 1,000 steps",
          30 * Gauges.MIB,
          () -> {
            TorchValue step = model.forward(scope, token, empty, empty);
            for (long length = 2; length <= 1000; length++) {
              try (TorchValue previous = step) {
                step = model.forward(scope, token, previous.get(1), previous.get(2));
              }
              // The token, 100 logits, and a key and a value of 32 floats for each step.
              assertThat(NativeMemory.outstandingBytes() - model.bytes())
                  .isEqualTo(8 + 400 + 2 * 128 * length);
              assertThat(NativeMemory.openHandles()).isEqualTo(5);
            }
          });
    }
  }

  /** Two threads send requests that need ten times the limit, and a third watches the ledger. */
  static void overload() throws Exception {
    long limit = 1024 * Gauges.MIB;
    String source =
        "def forward(self, blocks: int): return len([torch.ones(1 << 24) for _ in range(blocks)])";
    try (TorchModel model = TorchModel.compile(source)) {
      NativeMemory.setLimit(limit);
      long start = Gauges.resident();
      Consumer<TensorScope> oversized =
          scope ->
              assertThatExceptionOfType(MemoryLimitException.class)
                  .isThrownBy(() -> model.forward(scope, 160));
      AtomicInteger senders = new AtomicInteger(2);
      IntConsumer work =
          thread -> {
            if (thread < 2) {
              Scenarios.requests(Scenarios.length(10, 200), oversized);
              senders.decrementAndGet();
            }
            while (thread == 2 && senders.get() > 0) {
              MemoryReport report = NativeMemory.report();
              assertThat(report.outstandingBytes() + report.pooledBytes())
                  .isLessThanOrEqualTo(limit);
            }
          };
      long growth = Trace.of(() -> Threads.run(3, work)).highest(Trace.Sample::resident) - start;
      System.out.printf(
          "overload: at most %.0f MiB of growth under a limit of 1,024%n", Gauges.mib(growth));
      assertThat(NativeMemory.peakBytes()).isBetween(limit / 2, limit);
      assertThat(growth).isLessThan(limit + 64 * Gauges.MIB);
      Scenarios.requests(10, scope -> assertThat(model.forward(scope, 4).asLong()).isEqualTo(4));
    }
  }
}
