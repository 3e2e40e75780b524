package dev.torchscope.support;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.NativeMemory;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.ToDoubleFunction;
import java.util.stream.DoubleStream;

/**
 * Repeats the same requests, and reads the gauges between two cycles. Nothing is in flight then, so
 * the readings should be equal, and a leak of a few bytes stands out.
 */
public final class Cycles {
  private static final int LEAST_CYCLES = 8;
  private static final double SECONDS_PER_HOUR = 3600;

  /** {@code unpooled} is resident memory less the pool, whose size follows which calls coincide. */
  private record Reading(double seconds, double cycleSeconds, long unpooled, long malloc) {}

  private final List<Reading> readings;
  private final int callsPerCycle;

  private Cycles(List<Reading> readings, int callsPerCycle) {
    this.readings = readings;
    this.callsPerCycle = callsPerCycle;
  }

  /** Runs {@code cycle} for at least {@code length}. The first third only warms the caches up. */
  public static Cycles of(Duration length, int callsPerCycle, Trace.Work cycle) throws Exception {
    return of(length, callsPerCycle, 0, cycle);
  }

  /** The same where the pool may also hold {@code pinnedBytes} for a GPU. */
  public static Cycles of(Duration length, int callsPerCycle, long pinnedBytes, Trace.Work cycle)
      throws Exception {
    List<Reading> readings = new ArrayList<>();
    long start = System.nanoTime();
    while (readings.size() < LEAST_CYCLES || System.nanoTime() - start < length.toNanos()) {
      long before = System.nanoTime();
      cycle.run();
      long after = System.nanoTime();
      long pooled = NativeMemory.pooledBytes();
      // The pool's own bound, with room for the rounding of blocks to pages.
      assertThat(pooled - pinnedBytes)
          .isLessThan(NativeMemory.peakBytes() * 9 / 8 + 4 * Gauges.MIB);
      long unpooled = Gauges.resident() - pooled;
      readings.add(
          new Reading(
              (after - start) / 1e9, (after - before) / 1e9, unpooled, NativeMemory.mallocBytes()));
    }
    return new Cycles(readings.subList(readings.size() / 3, readings.size()), callsPerCycle);
  }

  /** Checks that neither gauge has risen by 2% of resident memory. */
  public void assertFlat(String what) {
    double resident = median(readings.stream().mapToDouble(Reading::unpooled));
    double residentGrowth = slope(Reading::unpooled) * seconds() / resident;
    double mallocGrowth = slope(Reading::malloc) * seconds() / resident;
    System.out.printf(
        "%s: %.0f MiB resident beside the pool, %+.2f%% (malloc %+.2f%%) over %d cycles%n",
        what,
        Gauges.mib((long) resident),
        100 * residentGrowth,
        100 * mallocGrowth,
        readings.size());
    assertThat(residentGrowth).isLessThan(0.02);
    assertThat(mallocGrowth).isLessThan(0.02);
  }

  /** Checks malloc's slope, against time for what a timer leaks and against calls for the rest. */
  public void assertNoDrift(String what, double mostPerHour, double mostPerCall) {
    double perHour = slope(Reading::malloc) * SECONDS_PER_HOUR;
    double perCall = slope(Reading::malloc) * seconds() / (readings.size() - 1) / callsPerCycle;
    System.out.printf(
        "%s: malloc drifts by %+.0f bytes an hour and %+.3f a call, and the last cycles take %.2f"
            + " of the time of the first%n",
        what, perHour, perCall, slowdown());
    assertThat(perHour).as("bytes an hour").isLessThan(mostPerHour);
    assertThat(perCall).as("bytes a call").isLessThan(mostPerCall);
  }

  /** The fastest cycle of the last quarter over that of the first. Noise only ever adds time. */
  public double slowdown() {
    int quarter = readings.size() / 4;
    return fastest(readings.subList(readings.size() - quarter, readings.size()))
        / fastest(readings.subList(0, quarter));
  }

  private static double fastest(List<Reading> some) {
    return some.stream().mapToDouble(Reading::cycleSeconds).min().orElseThrow();
  }

  private double seconds() {
    return readings.get(readings.size() - 1).seconds() - readings.get(0).seconds();
  }

  /**
   * Growth per second, as the median over all pairs of readings that are a quarter of the run
   * apart. One step, such as the JVM makes when it compiles a method, is in a minority of those
   * pairs.
   */
  private double slope(ToDoubleFunction<Reading> gauge) {
    int apart = Math.max(1, readings.size() / 4);
    DoubleStream.Builder slopes = DoubleStream.builder();
    for (int index = apart; index < readings.size(); index++) {
      Reading earlier = readings.get(index - apart);
      Reading later = readings.get(index);
      slopes.add(
          (gauge.applyAsDouble(later) - gauge.applyAsDouble(earlier))
              / (later.seconds() - earlier.seconds()));
    }
    return median(slopes.build());
  }

  private static double median(DoubleStream values) {
    double[] sorted = values.sorted().toArray();
    return sorted[sorted.length / 2];
  }
}
