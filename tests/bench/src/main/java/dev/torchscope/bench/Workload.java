package dev.torchscope.bench;

import dev.torchscope.DType;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * A model and the requests that it gets.
 *
 * @param round how many requests go together, so that any number of rounds costs alike
 * @param steps calls in a request. Each takes all results but the first from the one before.
 */
record Workload(
    String title, String model, List<String> requests, int round, int callers, int steps) {
  /** The tiniest calls go in rounds, so that reading the clock does not count. */
  private static final int TINY_ROUND = 1000;

  private static final int RANDOM_ROUND = 12;
  private static final int RANDOM_ROUNDS = 10;

  static final Workload IMAGE_512 =
      of("Image service, 512×512", "image_service", "floats 1 4 512 512");
  static final Workload RESNET_1 = of("ResNet-50, batch 1", "resnet50", "floats 1 3 224 224");
  static final Workload MINILM_1X32 = of("MiniLM, 1×32", "minilm", sentences(1, 32));
  static final Workload MINILM_8X128 = of("MiniLM, 8×128", "minilm", sentences(8, 128));

  static List<Workload> services() {
    Random random = new Random(1);
    IntFunction<String> image =
        step ->
            Request.describe(
                false,
                1,
                4,
                128 + 32 * step + random.nextInt(32),
                128 + 32 * (step * 5 % 12) + random.nextInt(32));
    IntFunction<String> text =
        step -> sentences(1 + step * 5 % 8, 8 + 10 * step + random.nextInt(10));
    String prompt = "tokens 1 1,floats 6 1 12 8 64,floats 6 1 12 8 64";
    return List.of(
        tiny("`x + 1` on 16 floats", "add_one", "floats 16", 1),
        tiny("`x + 1` from 2 threads", "add_one", "floats 16", 2),
        tiny("64-128-64-1 MLP", "mlp", "floats 1 64", 1),
        tiny("MLP from 2 threads", "mlp", "floats 1 64", 2),
        IMAGE_512,
        of("Image service, 1024×1024", "image_service", "floats 1 4 1024 1024"),
        changing("Image service, random sizes", "image_service", image),
        RESNET_1,
        of("ResNet-50, batch 8", "resnet50", "floats 8 3 224 224"),
        MINILM_1X32,
        MINILM_8X128,
        changing("MiniLM, random batch and length", "minilm", text),
        new Workload(
            "distilgpt2 with a cache, 30 tokens", "generation", List.of(prompt), 1, 1, 30));
  }

  /** The published architectures that the tests check, each at its three sizes in turn. */
  static List<Workload> architectures() throws IOException {
    List<Workload> all = new ArrayList<>();
    try (Stream<Path> files = Files.list(Fixtures.exported("real_programs"));
        TensorScope scope = TensorScope.open()) {
      for (Path file : files.filter(each -> each.toString().endsWith(".pt2")).sorted().toList()) {
        String name = file.getFileName().toString().replace("-exported.pt2", "");
        List<String> requests =
            Case.of(file).stream().map(each -> describe(each.arguments(scope))).toList();
        all.add(new Workload(name, name, requests, requests.size(), 1, 1));
      }
    }
    return all;
  }

  /** The model in the first of these forms that it has, such as {@code -traced.pt}. */
  Optional<Path> file(String... endings) {
    List<Path> folders =
        Stream.concat(
                Stream.of(Fixtures.path("")),
                Stream.of("real_models", "real_programs", "real_packages", "peers")
                    .map(Fixtures::exported))
            .toList();
    return Stream.of(endings)
        .flatMap(ending -> folders.stream().map(folder -> folder.resolve(model + ending)))
        .filter(Files::exists)
        .findFirst();
  }

  boolean isTiny() {
    return round == TINY_ROUND;
  }

  static Workload of(String title, String model, String request) {
    return new Workload(title, model, List.of(request), 1, 1, 1);
  }

  private static Workload tiny(String title, String model, String request, int callers) {
    return new Workload(title, model, List.of(request), TINY_ROUND, callers, 1);
  }

  /** Each round spans the same range of sizes. */
  private static Workload changing(String title, String model, IntFunction<String> request) {
    List<String> requests =
        IntStream.range(0, RANDOM_ROUND * RANDOM_ROUNDS)
            .map(i -> i % RANDOM_ROUND)
            .mapToObj(request)
            .toList();
    return new Workload(title, model, requests, RANDOM_ROUND, 1, 1);
  }

  static String sentences(int batch, int length) {
    String tokens = Request.describe(true, batch, length);
    return tokens + "," + tokens;
  }

  private static String describe(Object[] tensors) {
    return Stream.of(tensors)
        .map(Tensor.class::cast)
        .map(tensor -> Request.describe(tensor.dtype() == DType.INT64, tensor.shape()))
        .collect(Collectors.joining(","));
  }
}
