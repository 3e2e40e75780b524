package dev.torchscope.bench;

import static dev.torchscope.bench.Library.CPP;
import static dev.torchscope.bench.Library.DJL;
import static dev.torchscope.bench.Library.JAVACPP;
import static dev.torchscope.bench.Library.ONNX_RUNTIME;
import static dev.torchscope.bench.Library.OPENVINO;
import static dev.torchscope.bench.Library.TORCHSCOPE;
import static dev.torchscope.bench.Library.TORCHSCOPE_SCRIPT;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Prints Markdown tables of times and ratios. Takes a pattern for the rows. */
public final class PeerTable {
  /** Every third architecture. Nothing has been profiled or tuned on them. */
  private static final Set<String> HELD_OUT =
      Set.of("albert", "bert", "convnext_atto", "llama", "shufflenet_v2_x0_5", "vit", "wav2vec2");

  private final Predicate<String> isWanted;
  private final List<Library> libraries;
  private final double operationsPerSecond;
  private final double bytesPerSecond;

  private PeerTable(String rows, String peers) throws IOException {
    isWanted = finds(rows);
    libraries =
        Stream.of(Library.values())
            .filter(each -> each == TORCHSCOPE || finds(peers).test(each.name()))
            .toList();
    try (Contestant limits =
        new Contestant(List.of(System.getProperty("project.limits")), List.of())) {
      double[] both = limits.reply();
      operationsPerSecond = both[0];
      bytesPerSecond = both[1];
    }
    System.out.printf(
        Locale.ROOT,
        "The limits are %.0f GFLOP/s, and %.1f GB/s from main memory.%n",
        operationsPerSecond / 1e9,
        bytesPerSecond / 1e9);
  }

  public static void main(String[] args) throws Exception {
    PeerTable table =
        new PeerTable(args.length == 0 ? "" : args[0], System.getProperty("project.peers"));
    table.services();
    table.architectures("Tuned", false);
    table.architectures("Held out", true);
  }

  private void services() throws IOException, InterruptedException {
    List<String> columns = new ArrayList<>(List.of("Work"));
    libraries.forEach(library -> columns.add(library.title));
    columns.addAll(
        List.of(
            "ONNX Runtime or OpenVINO ÷ ours",
            "JavaCPP or DJL ÷ ours",
            "C++ ÷ ours",
            "TorchScript ÷ archive",
            "Arithmetic",
            "Bandwidth"));
    heading(columns);
    for (Workload workload : Workload.services()) {
      if (isWanted.test(workload.title())) {
        Race race = Race.steady(workload, libraries);
        service(workload.title(), race, shares(workload, race));
      }
    }
    for (Workload workload : List.of(Workload.RESNET_1, Workload.MINILM_1X32)) {
      String title = "Loading and three calls: " + workload.title();
      if (isWanted.test(title)) {
        service(title, Race.start(workload, libraries), List.of("", ""));
      }
    }
  }

  private void service(String title, Race race, List<String> shares) {
    List<String> cells = new ArrayList<>(List.of(title));
    libraries.forEach(library -> cells.add(time(race.median(library))));
    cells.add(ratio(race.ratio(TORCHSCOPE, ONNX_RUNTIME, OPENVINO)));
    cells.add(ratio(race.ratio(TORCHSCOPE, JAVACPP, DJL)));
    cells.add(ratio(race.ratio(TORCHSCOPE, CPP)));
    cells.add(ratio(race.ratio(TORCHSCOPE, TORCHSCOPE_SCRIPT)));
    cells.addAll(shares);
    row(cells);
  }

  private void architectures(String group, boolean isHeldOut)
      throws IOException, InterruptedException {
    heading(
        List.of(
            group,
            TORCHSCOPE.title,
            ONNX_RUNTIME.title,
            OPENVINO.title,
            "Faster peer ÷ ours",
            "Arithmetic",
            "Bandwidth"));
    List<Double> ratios = new ArrayList<>();
    for (Workload workload : Workload.architectures()) {
      if (HELD_OUT.contains(workload.title()) == isHeldOut
          && isWanted.test(group + ": " + workload.title())) {
        Race race = Race.steady(workload, libraries);
        ratios.add(race.ratio(TORCHSCOPE, ONNX_RUNTIME, OPENVINO));
        List<String> cells = new ArrayList<>(List.of(workload.title()));
        Stream.of(TORCHSCOPE, ONNX_RUNTIME, OPENVINO)
            .forEach(each -> cells.add(time(race.median(each))));
        cells.add(ratio(ratios.getLast()));
        cells.addAll(shares(workload, race));
        row(cells);
      }
    }
    double mean = Math.exp(ratios.stream().mapToDouble(Math::log).average().orElse(Double.NaN));
    row(List.of("Geometric mean", "", "", "", ratio(mean), "", ""));
  }

  /** The least time for the products, and for reading the weights, as shares of ours. */
  private List<String> shares(Workload workload, Race race) throws IOException {
    Path archive = TORCHSCOPE.file(workload).orElseThrow();
    List<String> round = workload.requests().stream().limit(workload.round()).toList();
    try (Contestant counter =
        new Contestant(Library.python("least_work.py"), round, archive, workload.steps())) {
      double[] work = counter.reply();
      double seconds = race.median(TORCHSCOPE) / 1e9 / workload.callers();
      return Stream.of(work[0] / operationsPerSecond, work[1] / bytesPerSecond)
          .map(least -> String.format(Locale.ROOT, "%.0f%%", 100 * least / seconds))
          .toList();
    }
  }

  private static Predicate<String> finds(String pattern) {
    return Pattern.compile(pattern, Pattern.CASE_INSENSITIVE).asPredicate();
  }

  private static void heading(List<String> columns) {
    IO.println();
    row(columns);
    IO.println("|---|" + "--:|".repeat(columns.size() - 1));
  }

  private static void row(List<String> cells) {
    IO.println("| " + String.join(" | ", cells) + " |");
  }

  static String time(double nanos) {
    if (Double.isNaN(nanos)) {
      return "";
    }
    return nanos < 1e6
        ? String.format(Locale.ROOT, "%.2f µs", nanos / 1e3)
        : String.format(Locale.ROOT, nanos < 1e7 ? "%.2f ms" : "%.1f ms", nanos / 1e6);
  }

  static String ratio(double ratio) {
    return Double.isNaN(ratio) ? "" : String.format(Locale.ROOT, "%.2f×", ratio);
  }
}
