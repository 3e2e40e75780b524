package dev.torchscope.micrometer;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.TensorScope;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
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

  private double gauge(String name) {
    return registry.get("torchscope." + name).gauge().value();
  }
}
