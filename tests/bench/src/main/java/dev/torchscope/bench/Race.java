package dev.torchscope.bench;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** One workload's times in nanoseconds, in rounds where each library takes a turn. */
final class Race {
  private static final int ROUNDS = 9;
  private static final int TURN_MILLIS = 250;

  /** A library's threads may spin for a while after its turn. */
  private static final int PAUSE_MILLIS = 40;

  private final Map<Library, List<Double>> times = new EnumMap<>(Library.class);

  private Race() {}

  static Race steady(Workload workload, List<Library> libraries)
      throws IOException, InterruptedException {
    Map<Library, Contestant> contestants = new EnumMap<>(Library.class);
    try {
      double expected = Double.NaN;
      for (Library library : libraries) {
        Optional<Path> file = library.file(workload);
        if (file.isPresent()) {
          Contestant contestant = Contestant.start(library, file.get(), workload);
          contestants.put(library, contestant);
          double sum = contestant.reply()[0];
          expected = Double.isNaN(expected) ? sum : expected;
          if (Math.abs(sum - expected) > 1e-3 * expected) {
            System.err.printf(
                "%s: %s has a sum of %s, and not %s%n",
                workload.title(), library.title, sum, expected);
          }
          // The JIT compiler needs seconds when the callers leave it no processor.
          contestant.takeTurn(workload.isTiny() ? 3000 : 800);
        }
      }
      Race race = new Race();
      for (int round = 0; round < ROUNDS; round++) {
        for (Map.Entry<Library, Contestant> each : contestants.entrySet()) {
          Thread.sleep(PAUSE_MILLIS);
          race.record(each.getKey(), each.getValue().takeTurn(TURN_MILLIS));
        }
      }
      return race;
    } finally {
      contestants.values().forEach(Contestant::close);
    }
  }

  /** Loading and the first three calls, in a new process each time. */
  static Race start(Workload workload, List<Library> libraries) throws IOException {
    Race race = new Race();
    for (int round = 0; round < ROUNDS / 2 + 1; round++) {
      for (Library library : libraries) {
        for (Path file : library.file(workload).stream().toList()) {
          try (Contestant contestant = Contestant.start(library, file, workload)) {
            double[] reply = contestant.reply();
            race.record(library, reply[1] + reply[2]);
          }
        }
      }
    }
    return race;
  }

  /** NaN if the library did not run. */
  double median(Library library) {
    return median(times.getOrDefault(library, List.of()).stream().mapToDouble(Double::doubleValue));
  }

  /** The median, over the rounds, of the fastest of these peers' time ÷ ours. */
  double ratio(Library ours, Library... peers) {
    Optional<Library> fastest =
        Stream.of(peers)
            .filter(peer -> !Double.isNaN(median(peer)))
            .min((a, b) -> Double.compare(median(a), median(b)));
    List<Double> own = times.getOrDefault(ours, List.of());
    List<Double> theirs = fastest.map(times::get).orElse(List.of());
    return median(
        IntStream.range(0, Math.min(own.size(), theirs.size()))
            .mapToDouble(round -> theirs.get(round) / own.get(round)));
  }

  private void record(Library library, double nanos) {
    times.computeIfAbsent(library, _ -> new ArrayList<>()).add(nanos);
  }

  private static double median(DoubleStream values) {
    double[] sorted = values.sorted().toArray();
    return sorted.length == 0 ? Double.NaN : sorted[sorted.length / 2];
  }
}
