package dev.torchscope.micrometer;

import dev.torchscope.CallMetrics;
import dev.torchscope.NativeMemory;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.BaseUnits;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;

/**
 * Publishes the figures of {@link NativeMemory} as {@code torchscope.memory.*}, and each model's
 * {@link CallMetrics} as {@code torchscope.calls.*} with the tag {@code model}.
 */
public final class NativeMemoryMetrics implements MeterBinder, AutoCloseable {
  private final List<NativeMemory.Registration> listeners = new CopyOnWriteArrayList<>();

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
        .description("Open scopes, tensors, results, models and pending calls")
        .register(registry);
    CallMeters calls = new CallMeters(registry);
    listeners.add(CallMetrics.onLoad(calls::update));
    calls.update();
  }

  /** Stops following the models that are loaded, and lets go of the registries. */
  @Override
  public void close() {
    listeners.forEach(NativeMemory.Registration::close);
    listeners.clear();
  }

  private static void bytes(
      MeterRegistry registry, String name, Supplier<Number> figure, String description) {
    Gauge.builder("torchscope.memory." + name, figure)
        .baseUnit(BaseUnits.BYTES)
        .description(description)
        .register(registry);
  }
}
