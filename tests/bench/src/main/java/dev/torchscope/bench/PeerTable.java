package dev.torchscope.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.EnumMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.ChainedOptionsBuilder;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;

/** Prints a Markdown table of times and ratios. Takes a pattern for the rows. */
public final class PeerTable {
  private static final List<Workload> STARTS = List.of(Workload.RESNET_1, Workload.MINILM_1X32);
  private static final int ITERATIONS = 7;
  private static final TimeValue ITERATION = TimeValue.milliseconds(500);

  private PeerTable() {}

  public static void main(String[] args) throws Exception {
    Pattern only = Pattern.compile(args.length == 0 ? "" : args[0], Pattern.CASE_INSENSITIVE);
    System.out.println(
        "| Work | torchscope | JavaCPP | JavaCPP, noPointerGC | DJL | bare C++ | Fastest default"
            + " peer ÷ ours | C++ ÷ ours |");
    System.out.println("|---|--:|--:|--:|--:|--:|--:|--:|");
    for (Workload workload : Workload.values()) {
      if (only.matcher(workload.name()).find()) {
        row(workload.name(), "steady", workload, stock(workload));
      }
    }
    for (String phase : List.of("loading", "firstThreeCalls")) {
      for (Workload workload : STARTS) {
        if (only.matcher(phase).find()) {
          row(phase + " " + workload, phase, workload, Double.NaN);
        }
      }
    }
  }

  private static void row(String title, String benchmark, Workload workload, double stock) {
    Map<Library, Double> nanos = new EnumMap<>(Library.class);
    for (Library library : Library.values()) {
      // The peers are written for TorchScript.
      boolean runs = library == Library.TORCHSCOPE || !workload.isPackage();
      nanos.put(library, runs ? measure(benchmark, workload, library) : Double.NaN);
    }
    double ours = nanos.getOrDefault(Library.TORCHSCOPE, Double.NaN);
    double fastest =
        Stream.of(Library.JAVACPP, Library.DJL)
            .mapToDouble(nanos::get)
            .filter(Double::isFinite)
            .min()
            .orElse(Double.NaN);
    String times =
        nanos.values().stream()
            .map(each -> each.isNaN() ? "did not run" : time(each))
            .collect(Collectors.joining(" | "));
    System.out.printf(
        "| %s | %s | %s | %s | %s |%n",
        title,
        times,
        Double.isNaN(stock) ? "" : time(stock),
        ratio(fastest / ours),
        ratio(stock / ours));
  }

  /** The median for one request, in nanoseconds, or NaN if the library cannot run it. */
  private static double measure(String benchmark, Workload workload, Library library) {
    ChainedOptionsBuilder options =
        new OptionsBuilder()
            .include("RequestBenchmark." + benchmark)
            .param("workload", workload.name())
            .param("library", library.name())
            .threads(workload.threads)
            .timeUnit(TimeUnit.NANOSECONDS)
            .jvmArgsAppend("-Xms2g", "-Xmx4g", "-XX:+AlwaysPreTouch")
            .shouldFailOnError(true)
            .verbosity(VerboseMode.SILENT);
    if (benchmark.equals("steady")) {
      // The JIT compiler needs seconds when the callers leave it no processor.
      options.mode(Mode.AverageTime).forks(1).warmupTime(TimeValue.seconds(1));
      options.warmupIterations(workload.isTiny() ? 6 : 3);
      options.measurementIterations(ITERATIONS).measurementTime(ITERATION);
    } else {
      options
          .mode(Mode.SingleShotTime)
          .forks(ITERATIONS)
          .warmupIterations(0)
          .measurementIterations(1);
    }
    try {
      return new Runner(options.build())
              .runSingle()
              .getPrimaryResult()
              .getStatistics()
              .getPercentile(50)
          / workload.round();
    } catch (RunnerException failure) {
      System.err.println(
          library
              + " did not run "
              + workload
              + ": "
              + Arrays.toString(
                  Objects.requireNonNullElse(failure.getCause(), failure).getSuppressed()));
      return Double.NaN;
    }
  }

  private static double stock(Workload workload) throws IOException, InterruptedException {
    // The tiniest calls go in rounds, so that reading the clock does not count.
    int round = workload.isTiny() ? 1000 : workload.round();
    Process process =
        new ProcessBuilder(
                System.getProperty("project.stock"),
                workload.model().toString(),
                "" + workload.threads,
                "" + round,
                "" + ITERATIONS,
                "" + ITERATION.convertTo(TimeUnit.MILLISECONDS))
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
    try (PrintStream requests = new PrintStream(process.getOutputStream(), false, UTF_8)) {
      for (long[] shape : workload.shapes()) {
        requests.println(
            (workload.takesTokens() ? "tokens " : "float ")
                + Arrays.toString(shape).replaceAll("[^\\d ]", ""));
      }
    }
    String output = new String(process.getInputStream().readAllBytes(), UTF_8);
    return process.waitFor() == 0 ? Double.parseDouble(output) : Double.NaN;
  }

  static String time(double nanos) {
    return nanos < 1e6
        ? String.format(Locale.ROOT, "%.2f µs", nanos / 1e3)
        : String.format(Locale.ROOT, "%.1f ms", nanos / 1e6);
  }

  static String ratio(double ratio) {
    return Double.isNaN(ratio) ? "" : String.format(Locale.ROOT, "%.2f×", ratio);
  }
}
