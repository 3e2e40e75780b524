package dev.torchscope.bench;

import java.util.Arrays;
import java.util.List;

/**
 * Times two pieces of work in turns, for differences that are smaller than the machine's drift
 * between JVMs.
 */
final class Turns {
  private static final int TURNS = 21;
  private static final long TURN_NANOS = 60_000_000;

  private Turns() {}

  /** Prints a table row with the median time of each, and the median of first ÷ second. */
  static void compare(String title, Runnable first, Runnable second) {
    double[] firstNanos = new double[TURNS];
    double[] secondNanos = new double[TURNS];
    double[] ratios = new double[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
      firstNanos[turn] = time(first);
      secondNanos[turn] = time(second);
      ratios[turn] = firstNanos[turn] / secondNanos[turn];
    }
    System.out.printf(
        "| %s | %s | %s | %s |%n",
        title,
        PeerTable.time(median(firstNanos)),
        PeerTable.time(median(secondNanos)),
        PeerTable.ratio(median(ratios)));
  }

  static double percentile(List<Long> nanos, int percent) {
    return nanos.stream().sorted().toList().get((nanos.size() - 1) * percent / 100);
  }

  private static double time(Runnable work) {
    long start = System.nanoTime();
    int runs = 0;
    do {
      work.run();
      runs++;
    } while (System.nanoTime() - start < TURN_NANOS);
    return (System.nanoTime() - start) / (double) runs;
  }

  private static double median(double[] values) {
    return Arrays.stream(values).sorted().toArray()[values.length / 2];
  }
}
