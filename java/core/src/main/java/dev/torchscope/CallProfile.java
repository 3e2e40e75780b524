package dev.torchscope;

import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Optional;

/**
 * Where one call's time went. Its {@code toString()} is a table for people, with the slowest step
 * first.
 *
 * @param time the whole call, without its wait
 * @param steps in the order in which they first ran
 */
public record CallProfile(Duration time, List<Step> steps) {
  /**
   * One operator, or several that run as one. For a step in a loop the figures are totals.
   *
   * @param operators their names, joined by {@code +}
   * @param runs how often it ran
   * @param time what those runs took
   * @param shapes those of its first two input tensors and of its results, in its first run
   * @param bytes the size of the tensors that it read and made, in their own dtypes
   * @param floatOperations the multiplications and additions of its matrix products and
   *     convolutions, as the direct algorithm would need them
   * @param fallback why libtorch ran it, or nothing if one of torchscope's kernels did
   */
  public record Step(
      String operators,
      long runs,
      Duration time,
      String shapes,
      long bytes,
      long floatOperations,
      Optional<String> fallback) {}

  /** Makes a profile with its own copy of the steps. */
  public CallProfile {
    steps = List.copyOf(steps);
  }

  static CallProfile read(Decoder in) {
    return new CallProfile(
        Duration.ofNanos(in.number()),
        in.each(() ->
            new Step(
                in.text(),
                in.number(),
                Duration.ofNanos(in.number()),
                in.text(),
                in.number(),
                in.number(),
                in.optionalText())));
  }

  /**
   * Returns the time outside all steps. That is libtorch's interpreter with the operators that it
   * runs, and the whole call for a package, on a GPU or under {@link Optimization#NONE}.
   */
  public Duration otherTime() {
    return steps.stream().map(Step::time).reduce(time, Duration::minus);
  }

  @Override
  public String toString() {
    return toString(Integer.MAX_VALUE);
  }

  /** Returns the table with at most this many steps. */
  public String toString(int rows) {
    StringBuilder table =
        new StringBuilder(
            "%10s %6s %8s %10s  %s\n"
                .formatted("ms", "share", "GFLOP/s", "bytes", "step, shapes, and what ran it"));
    for (Step step :
        steps.stream().sorted(Comparator.comparing(Step::time).reversed()).limit(rows).toList()) {
      double rate = (double) step.floatOperations / Math.max(1, step.time.toNanos());
      String what =
          "%s%s  %s  %s"
              .formatted(
                  step.operators,
                  step.runs > 1 ? " (" + step.runs + " runs)" : "",
                  step.shapes,
                  step.fallback.map(reason -> "libtorch, as " + reason).orElse("kernel"));
      table.append(
          row(
              step.time,
              rate > 0 ? String.format(Locale.ROOT, "%.1f", rate) : "",
              Text.size(step.bytes),
              what));
    }
    return table
        + row(otherTime(), "", "", "outside all steps")
        + row(time, "", "", "the whole call");
  }

  private String row(Duration part, String rate, String bytes, String what) {
    double share = 100.0 * part.toNanos() / Math.max(1, time.toNanos());
    return String.format(
        Locale.ROOT,
        "%10.3f %5.1f%% %8s %10s  %s\n",
        part.toNanos() / 1e6,
        share,
        rate,
        bytes,
        what);
  }
}
