package dev.torchscope.fuzz;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.torchscope.DeadlineExceededException;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.ModelExecutionException;
import dev.torchscope.NativeMemory;
import dev.torchscope.ScopeOptions;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Gauges;
import java.io.RandomAccessFile;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * The JVM that makes the bad calls. Before each, it notes in a file which one it is, so that the
 * test can name the call that ended it and start another JVM from the next line.
 */
final class Sweep {
  private static final long LIMIT = 64 * Gauges.MIB;

  /** Past these, a call has escaped the limit or the timeout. */
  private static final long MOST_RESIDENT = 1000 * Gauges.MIB;

  private static final Duration LONGEST_CALL = Duration.ofSeconds(20);

  private static volatile long lastStart = System.nanoTime();

  private Sweep() {}

  /** Takes the file, and the line to start from. */
  public static void main(String[] args) throws Exception {
    NativeMemory.setLimit(LIMIT);
    startWatchdog();
    List<String> lines = ValidCall.lines();
    int calls = 0;
    try (RandomAccessFile progress = new RandomAccessFile(args[0], "rw")) {
      for (int line = Integer.parseInt(args[1]); line < lines.size(); line++) {
        try (ValidCall call = new ValidCall(lines.get(line))) {
          for (List<Mutation> request : requests(call, line)) {
            progress.seek(0);
            progress.write(
                (line + "\n" + request.toString().replace('\n', ' ') + "\n").getBytes(UTF_8));
            lastStart = System.nanoTime();
            run(call, request);
            calls++;
          }
        }
      }
    }
    System.out.printf("%d calls to %d expressions%n", calls, lines.size());
  }

  /** The valid call, each mutation alone, each on all arguments that it fits, then random mixes. */
  private static List<List<Mutation>> requests(ValidCall call, int line) {
    List<Mutation> all = new ArrayList<>();
    try (TensorScope scope = TensorScope.open()) {
      List<TorchValue> valid = call.arguments(scope);
      IntStream.range(0, valid.size()).forEach(at -> all.addAll(Mutation.of(at, valid.get(at))));
    }
    List<List<Mutation>> requests = new ArrayList<>(List.of(List.of()));
    all.forEach(mutation -> requests.add(List.of(mutation)));
    all.stream()
        .collect(Collectors.groupingBy(Mutation::name, TreeMap::new, Collectors.toList()))
        .values()
        .stream()
        .filter(alike -> alike.size() > 1)
        .forEach(requests::add);
    SplittableRandom random = new SplittableRandom(Effort.FIRST_SEED + line);
    for (int mix = 0; mix < Effort.choose(20, 2000); mix++) {
      requests.add(
          random
              .ints(random.nextInt(2, 4), 0, all.size())
              .mapToObj(all::get)
              .sorted(Comparator.comparing(Mutation::position))
              .toList());
    }
    return requests;
  }

  private static void run(ValidCall call, List<Mutation> mutations) {
    try (TensorScope scope = TensorScope.open()) {
      List<TorchValue> valid = call.arguments(scope);
      Object[] arguments = valid.toArray();
      mutations.forEach(
          each ->
              arguments[each.position()] = each.change().apply(scope, valid.get(each.position())));
      Duration timeout = Duration.ofMillis(mutations.isEmpty() ? 10_000 : 100);
      try {
        call.model.forward(scope.child(ScopeOptions.defaults().withTimeout(timeout)), arguments);
      } catch (ModelExecutionException | MemoryLimitException | DeadlineExceededException refused) {
        if (mutations.isEmpty()) {
          throw refused;
        }
      }
    }
  }

  private static void startWatchdog() {
    Thread watchdog =
        new Thread(
            () -> {
              while (Gauges.resident() < MOST_RESIDENT
                  && System.nanoTime() - lastStart < LONGEST_CALL.toNanos()) {
                LockSupport.parkNanos(20_000_000);
              }
              System.out.println(
                  Gauges.resident() < MOST_RESIDENT ? "it hung" : "it outgrew the limit");
              Runtime.getRuntime().halt(1);
            });
    watchdog.setDaemon(true);
    watchdog.start();
  }
}
