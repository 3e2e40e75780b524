package dev.torchscope.micrometer;

import dev.torchscope.NativeMemory;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.BaseUnits;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.function.Supplier;

/** Publishes the figures of {@link NativeMemory} as gauges named {@code torchscope.*}. */
public final class NativeMemoryMetrics implements MeterBinder {
  /** Makes the binder. In Spring Boot, declaring it as a bean is all that it takes. */
  public NativeMemoryMetrics() {}

  @Override
  public void bindTo(MeterRegistry registry) {
    bytes(registry, "outstanding", NativeMemory::outstandingBytes, "Tensor storage not yet freed");
    bytes(registry, "scoped", NativeMemory::scopedBytes, "Tensor storage that scopes hold");
    bytes(registry, "models", NativeMemory::modelBytes, "Tensor storage that models hold");
    bytes(registry, "pooled", NativeMemory::pooledBytes, "Freed memory kept for reuse");
    bytes(registry, "peak", NativeMemory::peakBytes, "The most that has been outstanding");
    bytes(registry, "limit", NativeMemory::limit, "The bound on outstanding and pooled memory");
    bytes(registry, "resident", NativeMemory::residentBytes, "The process's resident size");
    bytes(registry, "malloc", NativeMemory::mallocBytes, "What malloc has handed out");
    Gauge.builder("torchscope.handles", NativeMemory::openHandles)
        .description("Open scopes, tensors, results and models")
        .register(registry);
  }

  private static void bytes(
      MeterRegistry registry, String name, Supplier<Number> figure, String description) {
    Gauge.builder("torchscope.memory." + name, figure)
        .baseUnit(BaseUnits.BYTES)
        .description(description)
        .register(registry);
  }
}
