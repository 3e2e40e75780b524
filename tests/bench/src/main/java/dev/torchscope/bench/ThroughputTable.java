package dev.torchscope.bench;

import static java.util.Objects.requireNonNull;

import dev.torchscope.ModelOptions;
import dev.torchscope.Precision;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Threads;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.BiFunction;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Measures throughput and latency from many clients, in each precision and on ONNX Runtime. Takes a
 * pattern for the rows.
 */
public final class ThroughputTable {
  private static final int TURNS = 3;
  private static final long TURN_NANOS = 1_000_000_000;
  private static final int TOKENS = 8;
  private static final String BATCHER = "ONNX Runtime behind a batcher";

  /** Calls a second, and the 99th percentile of a request's nanoseconds. */
  private record Figures(double throughput, double tail) {
    @Override
    public String toString() {
      return "%.1f/s, %s".formatted(throughput, PeerTable.time(tail));
    }
  }

  private ThroughputTable() {}

  public static void main(String[] args) throws Exception {
    Pattern only = Pattern.compile(args.length == 0 ? "" : args[0]);
    List<String> sentences =
        IntStream.rangeClosed(6, 20).mapToObj(length -> Workload.sentences(1, length)).toList();
    List<String> prompts =
        IntStream.range(0, 16)
            .mapToObj(stream -> Request.describe(false, 6, 1, 12, 8 + 4 * stream, 64))
            .map(cache -> "tokens 1 1," + cache + "," + cache)
            .toList();
    Map<Workload, List<Integer>> rows = new LinkedHashMap<>();
    rows.put(
        new Workload("MiniLM, 6 to 20 tokens", "minilm", sentences, 1, 1, 1), List.of(1, 4, 32));
    rows.put(Workload.MINILM_8X128, List.of(1));
    rows.put(
        new Workload("distilgpt2, tokens", "generation", prompts, 1, 1, TOKENS), List.of(1, 4, 16));
    System.out.println(
        "| Work | Clients | torchscope | ONNX Runtime | Ratio | With a batcher | BFLOAT16 | INT8"
            + " |\n"
            + "|---|--:|--:|--:|--:|--:|--:|--:|");
    for (Map.Entry<Workload, List<Integer>> row : rows.entrySet()) {
      if (only.matcher(row.getKey().title()).find()) {
        compare(row.getKey(), row.getValue());
      }
    }
  }

  private static void compare(Workload workload, List<Integer> clientCounts) throws Exception {
    Map<String, Library.Server> servers = new LinkedHashMap<>();
    List<TorchModel> models = new ArrayList<>();
    for (Precision precision : Precision.values()) {
      ModelOptions options = ModelOptions.defaults().withPrecision(precision);
      models.add(TorchModel.load(Library.TORCHSCOPE.file(workload).orElseThrow(), options));
      servers.put(precision.name(), Library.torchscope(models.getLast(), workload.steps()).get());
    }
    Path onnx = Library.ONNX_RUNTIME.file(workload).orElseThrow();
    Library.Server onAllThreads = OnnxRuntime.load(onnx, workload.steps(), 0).get();
    servers.put("all threads", onAllThreads);
    servers.put("one thread", OnnxRuntime.load(onnx, workload.steps(), 1).get());
    if (workload.steps() == 1 && clientCounts.size() > 1) {
      servers.put(BATCHER, new Batcher(onAllThreads));
    }
    for (int clients : clientCounts) {
      Map<String, Figures> all = measureInTurns(servers, workload, clients);
      Figures ours = requireNonNull(all.get(Precision.FULL.name()));
      Figures peer =
          Stream.of("all threads", "one thread")
              .map(all::get)
              .max(Comparator.comparingDouble(Figures::throughput))
              .orElseThrow();
      BiFunction<Figures, Figures, String> ratio =
          (a, b) -> b == null ? "" : PeerTable.ratio(a.throughput / b.throughput);
      System.out.printf(
          "| %s | %d | %s | %s | %s | %s | %s | %s |%n",
          workload.title(),
          clients,
          ours,
          peer,
          ratio.apply(ours, peer),
          ratio.apply(ours, all.get(BATCHER)),
          ratio.apply(all.get(Precision.BFLOAT16.name()), peer),
          ratio.apply(all.get(Precision.INT8.name()), peer));
    }
    models.forEach(TorchModel::close);
  }

  /** Each server's turn with the median throughput, after one to warm up. */
  private static Map<String, Figures> measureInTurns(
      Map<String, Library.Server> servers, Workload workload, int clients) throws Exception {
    Map<String, List<Figures>> turns = new LinkedHashMap<>();
    for (int turn = 0; turn <= TURNS; turn++) {
      for (Map.Entry<String, Library.Server> server : servers.entrySet()) {
        turns
            .computeIfAbsent(server.getKey(), _ -> new ArrayList<>())
            .add(measure(server.getValue(), workload, clients));
      }
    }
    Map<String, Figures> medians = new LinkedHashMap<>();
    turns.forEach((name, figures) ->
        medians.put(
            name,
            figures.stream()
                .skip(1)
                .sorted(Comparator.comparingDouble(Figures::throughput))
                .toList()
                .get(TURNS / 2)));
    return medians;
  }

  private static Figures measure(Library.Server server, Workload workload, int clients)
      throws Exception {
    List<Request> requests = workload.requests().stream().map(Request::parse).toList();
    List<Long> nanos = Collections.synchronizedList(new ArrayList<>());
    long start = System.nanoTime();
    Threads.run(
        clients,
        client -> {
          Random random = new Random(client);
          for (long before = System.nanoTime();
              before - start < TURN_NANOS;
              before = System.nanoTime()) {
            try {
              server.serve(requests.get(random.nextInt(requests.size())));
            } catch (Exception failure) {
              throw new IllegalStateException(failure);
            }
            nanos.add(System.nanoTime() - before);
          }
        });
    return new Figures(
        1e9 * nanos.size() * workload.steps() / (System.nanoTime() - start),
        Turns.percentile(nanos, 99));
  }
}
