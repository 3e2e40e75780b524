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
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Compares AUTO with NONE on many architectures. Takes a pattern for the models. */
public final class WideTable {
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
      Turns.compare(
          title, caller(files, Optimization.NONE, scope), caller(files, Optimization.AUTO, scope));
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
}
