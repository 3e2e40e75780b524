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
import java.util.Collections;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Compares AUTO with NONE on many architectures. Takes a pattern for the models. */
public final class WideTable {
  private static final int REPEATS = 3;

  private WideTable() {}

  public static void main(String[] args) throws IOException {
    Pattern only = Pattern.compile(args.length == 0 ? "" : args[0]);
    System.out.println("| Model | NONE | AUTO | NONE ÷ AUTO |\n|---|--:|--:|--:|");
    for (Path file : modelsIn("architectures")) {
      String name = file.getFileName().toString().replace(".pt", "");
      if (only.matcher(name).find()) {
        try (TensorScope scope = TensorScope.open()) {
          Turns.compare(
              name, caller(file, Optimization.NONE, scope), caller(file, Optimization.AUTO, scope));
        }
      }
    }
    if (only.matcher("in turn").find()) {
      compareOrders();
    }
  }

  /** A cache that many models overflow would make them slower in turn than one by one. */
  private static void compareOrders() throws IOException {
    List<Path> files = new ArrayList<>(modelsIn("architectures"));
    files.addAll(modelsIn("real_programs"));
    try (TensorScope scope = TensorScope.open()) {
      List<Runnable> models =
          files.stream().map(file -> caller(file, Optimization.AUTO, scope)).toList();
      List<Runnable> inTurn =
          Collections.nCopies(REPEATS, models).stream().flatMap(List::stream).toList();
      List<Runnable> oneByOne =
          models.stream().flatMap(model -> Collections.nCopies(REPEATS, model).stream()).toList();
      System.out.println(
          "\n| Models | In turn | One by one | In turn ÷ one by one |\n|---|--:|--:|--:|");
      Turns.compare(
          String.valueOf(files.size()),
          () -> inTurn.forEach(Runnable::run),
          () -> oneByOne.forEach(Runnable::run));
    }
  }

  private static List<Path> modelsIn(String folder) throws IOException {
    try (Stream<Path> all = Files.list(Fixtures.exported(folder))) {
      return all.filter(file -> file.toString().matches(".*\\.pt2?")).sorted().toList();
    }
  }

  /** Checks the model against PyTorch, and returns what calls it on all of its shapes. */
  private static Runnable caller(Path file, Optimization optimization, TensorScope scope) {
    try (TorchModel loaded = Fixtures.load(file, optimization)) {
      TorchModel model = scope.keep(loaded);
      List<Case> cases = Case.of(file);
      cases.forEach(each -> each.verify(model, Case.TOLERANCE));
      List<Object[]> requests = cases.stream().map(each -> each.arguments(scope)).toList();
      return () -> requests.forEach(arguments -> model.forward(scope, arguments).close());
    }
  }
}
