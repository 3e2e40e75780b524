package dev.torchscope.micrometer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.ModelOptions;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.util.List;
import org.junit.jupiter.api.Test;

class NativeMemoryMetricsTest {
  private final MeterRegistry registry = new SimpleMeterRegistry();

  @Test
  void gaugesFollowTheLedger() {
    new NativeMemoryMetrics().bindTo(registry);
    System.gc();
    try (TensorScope scope = TensorScope.open()) {
      scope.tensor(new float[1000]);
      assertThat(gauge("memory.outstanding")).isEqualTo(4000);
      assertThat(gauge("memory.scoped")).isEqualTo(4000);
      assertThat(gauge("memory.models")).isZero();
      assertThat(gauge("handles")).isEqualTo(2);
    }
    assertThat(gauge("memory.outstanding")).isZero();
    assertThat(gauge("memory.peak")).isEqualTo(4000);
  }

  @Test
  void eachOpenModelHasMetersWithItsNameAsATag() {
    String name = "a,b=\"c\"\n${d}";
    String source = "def forward(self, n: int): return 1 // n";
    try (NativeMemoryMetrics metrics = new NativeMemoryMetrics()) {
      metrics.bindTo(registry);
      try (TorchModel model = TorchModel.compile(source, ModelOptions.defaults().withName(name));
          TensorScope scope = TensorScope.open()) {
        System.gc();
        List.of(1, 1, 0).forEach(n -> model.forwardAsync(scope, n).handle((_, _) -> n).join());
        assertThat(List.of("succeeded", "failed", "refused"))
            .map(outcome ->
                registry
                    .get("torchscope.calls." + outcome)
                    .tag("model", name)
                    .functionCounter()
                    .count())
            .containsExactly(2.0, 1.0, 0.0);
        assertThat(List.of(gauge("calls.queued"), gauge("calls.running"))).containsOnly(0.0);
        assertThat(nanos("calls.wait")).isEqualTo(model.metrics().waitingNanos());
        assertThat(nanos("calls.run")).isEqualTo(model.metrics().runningNanos());
      }
      assertThat(registry.get("torchscope.calls.succeeded").functionCounter().count()).isEqualTo(2);
      TorchModel.compile(source).close();
      assertThat(registry.find("torchscope.calls.queued").gauges())
          .map(gauge -> gauge.getId().getTag("model"))
          .containsExactly("compiled");
    }
  }

  /** The registry converts to seconds and back, which can change a double's last bit. */
  private long nanos(String name) {
    return Math.round(registry.get("torchscope." + name).functionTimer().totalTime(NANOSECONDS));
  }

  private double gauge(String name) {
    return registry.get("torchscope." + name).gauge().value();
  }
}
