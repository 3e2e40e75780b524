package dev.torchscope.fuzz;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.torchscope.DeadlineExceededException;
import dev.torchscope.Device;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.ModelExecutionException;
import dev.torchscope.NativeMemory;
import dev.torchscope.ScopeOptions;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Devices;
import dev.torchscope.support.Gauges;
import java.io.IOException;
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
 * The JVM that makes the bad calls. Before each, it notes in a file which one it is, so that {@link
 * Sweep} can name the call that ended it and start another JVM from the next line.
 */
final class SweepJvm {
  private static final long LIMIT = 64 * Gauges.MIB;

  /** Past these, a call has escaped the limit or the timeout. */
  private static final long MOST_RESIDENT = 1000 * Gauges.MIB;

  /** What CUDA's libraries take. */
  private static final long RESIDENT_FOR_A_GPU = 4000 * Gauges.MIB;

  private static final Duration LONGEST_CALL = Duration.ofSeconds(20);

  private static volatile long lastStart = System.nanoTime();

  private SweepJvm() {}

  /** Takes the file, a device, the line to start from, and the step from one line to the next. */
  public static void main(String[] args) throws Exception {
    Device device = Devices.named(args[1]);
    NativeMemory.setLimit(LIMIT);
    if (device.isCuda()) {
      // Its libraries' workspaces count too.
      NativeMemory.setLimit(device, 4 * LIMIT);
    }
    startWatchdog(MOST_RESIDENT + (device.isCuda() ? RESIDENT_FOR_A_GPU : 0));
    List<String> lines = ValidCall.lines();
    int step = Integer.parseInt(args[3]);
    try (RandomAccessFile progress = new RandomAccessFile(args[0], "rw")) {
      for (int line = Integer.parseInt(args[2]); line < lines.size(); line += step) {
        try (ValidCall call = new ValidCall(lines.get(line), device)) {
          System.out.printf("%d calls%n", sweep(call, line, device, progress));
        }
      }
    }
  }

  /** Returns the number of bad calls, which is 0 for an operator that a GPU does not have. */
  private static int sweep(ValidCall call, int line, Device device, RandomAccessFile progress)
      throws IOException {
    List<List<Mutation>> requests = requests(call, line);
    for (List<Mutation> request : requests) {
      progress.seek(0);
      progress.write((line + "\n" + request.toString().replace('\n', ' ') + "\n").getBytes(UTF_8));
      lastStart = System.nanoTime();
      try {
        run(call, request);
      } catch (ModelExecutionException | MemoryLimitException | DeadlineExceededException refused) {
        if (device.isCuda()) {
          requireWorking(device);
        } else if (request.isEmpty()) {
          throw refused;
        }
        if (request.isEmpty()) {
          return 0;
        }
      }
    }
    return requests.size() - 1;
  }

  /** After a kernel has failed an assertion, nothing works on any GPU. */
  private static void requireWorking(Device device) {
    try (TensorScope scope = TensorScope.open()) {
      scope.scalar(1f).to(scope, device);
    }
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
              .sorted(Comparator.comparingInt(Mutation::position))
              .toList());
    }
    return requests;
  }

  private static void run(ValidCall call, List<Mutation> mutations) {
    try (TensorScope scope = TensorScope.open()) {
      List<TorchValue> valid = call.arguments(scope);
      Object[] arguments = valid.toArray();
      mutations.forEach(each ->
          arguments[each.position()] = each.change().apply(scope, valid.get(each.position())));
      Duration timeout = Duration.ofMillis(mutations.isEmpty() ? 10_000 : 100);
      call.model.forward(scope.child(ScopeOptions.defaults().withTimeout(timeout)), arguments);
    }
  }

  private static void startWatchdog(long mostResident) {
    Thread watchdog =
        new Thread(() -> {
          while (Gauges.resident() < mostResident
              && System.nanoTime() - lastStart < LONGEST_CALL.toNanos()) {
            LockSupport.parkNanos(20_000_000);
          }
          System.out.println(Gauges.resident() < mostResident ? "it hung" : "it outgrew the limit");
          Runtime.getRuntime().halt(1);
        });
    watchdog.setDaemon(true);
    watchdog.start();
  }
}
