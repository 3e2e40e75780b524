package dev.torchscope.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** The process of a {@link Contestant} on the JVM. Its first argument names the library. */
public final class JvmContestant {
  /** Kept, since a model that the collector finds is logged as a leak. */
  private static final List<Library.Loaded> MODELS = new ArrayList<>();

  private final Library.Server server;
  private final List<Request> requests;
  private final int round;

  /** libtorch keeps a team and caches for each thread, so a caller stays on one. */
  private final ExecutorService thread =
      Executors.newSingleThreadExecutor(Thread.ofPlatform().daemon().factory());

  private int next;

  /** Keeps the compiler from dropping a result's copy. */
  float[] lastOutput = new float[0];

  private JvmContestant(Library.Server server, List<Request> requests, int round) {
    this.server = server;
    this.requests = requests;
    this.round = round;
  }

  public static void main(String[] args) throws Exception {
    Library library = Library.valueOf(args[0]);
    int[] counts = Stream.of(args).skip(3).mapToInt(Integer::parseInt).toArray();
    BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    List<Request> requests =
        orders.lines().takeWhile(line -> !line.isEmpty()).map(Request::parse).toList();
    load(library, args[1], 1).get().serve(Request.parse("floats 16"));

    long start = System.nanoTime();
    Library.Loaded model = load(library, args[2], counts[2]);
    List<JvmContestant> callers =
        Stream.generate(() -> new JvmContestant(model.get(), requests, counts[1]))
            .limit(counts[0])
            .toList();
    long loaded = System.nanoTime();
    float[] output = callers.getFirst().submit(callers.getFirst()::firstThreeCalls).get();
    long firstCalls = System.nanoTime() - loaded;
    double sum = IntStream.range(0, output.length).mapToDouble(i -> Math.abs(output[i])).sum();
    IO.println(sum + " " + (loaded - start) + " " + firstCalls);

    for (String line = orders.readLine(); line != null; line = orders.readLine()) {
      long nanos = Long.parseLong(line) * 1_000_000;
      double total = 0;
      for (Future<Double> turn :
          callers.stream().map(each -> each.submit(() -> each.time(nanos))).toList()) {
        total += turn.get();
      }
      IO.println(total / callers.size());
    }
  }

  private static Library.Loaded load(Library library, String file, int steps) throws Exception {
    MODELS.add(library.load(Path.of(file), steps));
    return MODELS.getLast();
  }

  private <T> Future<T> submit(Callable<T> work) {
    return thread.submit(work);
  }

  private float[] firstThreeCalls() throws Exception {
    for (int call = 0; call < 3; call++) {
      lastOutput = server.serve(requests.getFirst());
    }
    return lastOutput;
  }

  private double time(long nanos) throws Exception {
    long start = System.nanoTime();
    int served = 0;
    int place = next;
    while (System.nanoTime() - start < nanos) {
      float[] output = lastOutput;
      for (int i = 0; i < round; i++) {
        output = server.serve(requests.get(place));
        place = place + 1 == requests.size() ? 0 : place + 1;
      }
      lastOutput = output;
      served += round;
    }
    next = place;
    return (System.nanoTime() - start) / (double) served;
  }
}
