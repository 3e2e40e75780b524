package dev.torchscope.micrometer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import dev.torchscope.CallMetrics;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;

/** Keeps meters in one registry for each name that an open model has. */
final class CallMeters {
  private final MeterRegistry registry;
  private final Map<String, List<Meter>> byModel = new HashMap<>();

  CallMeters(MeterRegistry registry) {
    this.registry = registry;
  }

  /** Adds the meters of new names, and removes those of names that no model has any more. */
  synchronized void update() {
    Set<String> open =
        CallMetrics.all().stream().map(CallMetrics::model).collect(Collectors.toSet());
    byModel.forEach((model, meters) -> {
      if (!open.contains(model)) {
        meters.forEach(registry::remove);
      }
    });
    byModel.keySet().retainAll(open);
    open.forEach(model -> byModel.computeIfAbsent(model, this::register));
  }

  private List<Meter> register(String model) {
    return List.of(
        gauge(model, "queued", CallMetrics::queued, "Calls that are waiting"),
        gauge(model, "running", CallMetrics::running, "Calls that are running"),
        counter(model, "succeeded", CallMetrics::succeeded, "Calls that returned a result"),
        counter(model, "failed", CallMetrics::failed, "Calls that threw or were cancelled"),
        counter(model, "refused", CallMetrics::refused, "Calls that overload turned away"),
        counter(model, "batches", CallMetrics::batches, "Batches of two or more calls"),
        counter(model, "batched", CallMetrics::batchedCalls, "Calls that ran in such a batch"),
        timer(
            model,
            "wait",
            calls -> calls.succeeded() + calls.failed() + calls.refused(),
            CallMetrics::waitingNanos),
        timer(model, "run", CallMetrics::runs, CallMetrics::runningNanos));
  }

  /**
   * Micrometer refers weakly to what a meter reads, so that is this object, which the binder holds.
   */
  private Meter gauge(
      String model, String name, ToLongFunction<CallMetrics> figure, String description) {
    return Gauge.builder("torchscope.calls." + name, this, _ -> (double) read(model, figure))
        .tag("model", model)
        .description(description)
        .register(registry);
  }

  private Meter counter(
      String model, String name, ToLongFunction<CallMetrics> figure, String description) {
    Total total = new Total(model, figure);
    return FunctionCounter.builder("torchscope.calls." + name, this, _ -> (double) total.read())
        .tag("model", model)
        .description(description)
        .register(registry);
  }

  private Meter timer(
      String model,
      String verb,
      ToLongFunction<CallMetrics> count,
      ToLongFunction<CallMetrics> nanos) {
    Total calls = new Total(model, count);
    Total time = new Total(model, nanos);
    return FunctionTimer.builder(
            "torchscope.calls." + verb,
            this,
            _ -> calls.read(),
            _ -> (double) time.read(),
            NANOSECONDS)
        .tag("model", model)
        .description("How long calls " + verb)
        .register(registry);
  }

  private static long read(String model, ToLongFunction<CallMetrics> figure) {
    return CallMetrics.of(model).map(figure::applyAsLong).orElse(0L);
  }

  /** A figure that never falls, though the model's own starts from 0 once no model has the name. */
  private static final class Total {
    private final String model;
    private final ToLongFunction<CallMetrics> figure;
    private long last;
    private long total;

    Total(String model, ToLongFunction<CallMetrics> figure) {
      this.model = model;
      this.figure = figure;
    }

    synchronized long read() {
      long now = CallMeters.read(model, figure);
      total += now >= last ? now - last : now;
      last = now;
      return total;
    }
  }
}
