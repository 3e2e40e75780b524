package dev.torchscope.bench;

import dev.torchscope.Optimization;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Compares AUTO with NONE on models that the passes were not tuned on. The two take turns in one
 * JVM, because the differences of interest are smaller than the machine's drift between JVMs.
 */
public final class WideTable {
  private static final int TURNS = 9;
  private static final long TURN_NANOS = 60_000_000;

  private WideTable() {}

  public static void main(String[] args) throws IOException {
    Pattern only = Pattern.compile(args.length == 0 ? "" : args[0]);
    List<Path> files;
    try (Stream<Path> all = Files.list(Fixtures.exported("architectures"))) {
      files =
          all.filter(
                  file -> file.toString().endsWith(".pt") && only.matcher(file.toString()).find())
              .sorted()
              .toList();
    }
    System.out.println("| Model | NONE | AUTO | NONE ÷ AUTO |\n|---|--:|--:|--:|");
    for (Path file : files) {
      compare(file.getFileName().toString().replace(".pt", ""), List.of(file));
    }
    compare("all of them in turn", files);
  }

  private static void compare(String title, List<Path> files) {
    try (TensorScope scope = TensorScope.open()) {
      Runnable none = caller(files, Optimization.NONE, scope);
      Runnable auto = caller(files, Optimization.AUTO, scope);
      double[] noneNanos = new double[TURNS];
      double[] autoNanos = new double[TURNS];
      for (int turn = 0; turn < TURNS; turn++) {
        noneNanos[turn] = time(none);
        autoNanos[turn] = time(auto);
      }
      System.out.printf(
          "| %s | %s | %s | %s |%n",
          title,
          PeerTable.time(median(noneNanos)),
          PeerTable.time(median(autoNanos)),
          PeerTable.ratio(median(noneNanos) / median(autoNanos)));
    }
  }

  /** Checks each model against PyTorch, and returns what calls each on all of its shapes. */
  private static Runnable caller(List<Path> files, Optimization optimization, TensorScope scope) {
    List<Runnable> calls = new ArrayList<>();
    for (Path file : files) {
      try (TorchModel loaded = Fixtures.load(file, optimization)) {
        TorchModel model = scope.keep(loaded);
        for (Case each : Case.of(file)) {
          each.verify(model, Case.TOLERANCE);
          Object[] arguments = each.arguments(scope);
          calls.add(() -> model.forward(scope, arguments).close());
        }
      }
    }
    return () -> calls.forEach(Runnable::run);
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
