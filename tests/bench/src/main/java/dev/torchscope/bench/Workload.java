package dev.torchscope.bench;

import dev.torchscope.support.Fixtures;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/** A model and the shapes that it is called with. */
public enum Workload {
  ADD_ONE("add_one-scripted.pt", 1, 16),
  ADD_ONE_2_THREADS("add_one-scripted.pt", 2, 16),
  MLP("mlp-scripted.pt", 1, 1, 64),
  MLP_2_THREADS("mlp-scripted.pt", 2, 1, 64),
  IMAGE_512(Fixtures.IMAGE_SERVICE, 1, 1, 4, 512, 512),
  IMAGE_1024(Fixtures.IMAGE_SERVICE, 1, 1, 4, 1024, 1024),
  IMAGE_RANDOM(Fixtures.IMAGE_SERVICE, 1),
  RESNET_1("resnet50-scripted.pt", 1, 1, 3, 224, 224),
  RESNET_8("resnet50-scripted.pt", 1, 8, 3, 224, 224),
  MINILM_1X32("minilm-traced.pt", 1, 1, 32),
  MINILM_8X128("minilm-traced.pt", 1, 8, 128),
  MINILM_RANDOM("minilm-traced.pt", 1),
  RESNET_1_PACKAGE("resnet50-package.pt2", 1, 1, 3, 224, 224),
  MINILM_1X32_PACKAGE("minilm-package.pt2", 1, 1, 32);

  /**
   * Every round of random shapes spans the same range, so that any number of rounds costs alike.
   */
  private static final int RANDOM_ROUND = 12;

  private static final int RANDOM_ROUNDS = 30;

  final int threads;
  private final String file;

  @SuppressWarnings("ImmutableEnumChecker") // Never changed.
  private final long[] shape;

  Workload(String file, int threads, long... shape) {
    this.file = file;
    this.threads = threads;
    this.shape = shape;
  }

  Path model() {
    return Files.exists(Fixtures.path(file))
        ? Fixtures.path(file)
        : Fixtures.exported((isPackage() ? "real_packages/" : "real_models/") + file);
  }

  boolean isPackage() {
    return file.endsWith(".pt2");
  }

  boolean isTiny() {
    return file.startsWith("add_one") || file.startsWith("mlp");
  }

  boolean takesTokens() {
    return file.startsWith("minilm");
  }

  /** How many requests make one timed operation. */
  int round() {
    return shape.length == 0 ? RANDOM_ROUND : 1;
  }

  /** Enough that no library sees a round twice while it is measured. */
  List<long[]> shapes() {
    if (shape.length > 0) {
      return List.of(shape);
    }
    Random random = new Random(1);
    IntFunction<long[]> image =
        step ->
            new long[] {
              1,
              4,
              128 + 32 * step + random.nextInt(32),
              128 + 32 * (step * 5 % 12) + random.nextInt(32)
            };
    IntFunction<long[]> sentences =
        step -> new long[] {1 + step * 5 % 8, 8 + 10 * step + random.nextInt(10)};
    return IntStream.range(0, RANDOM_ROUND * RANDOM_ROUNDS)
        .map(i -> i % RANDOM_ROUND)
        .mapToObj(takesTokens() ? sentences : image)
        .toList();
  }

  List<Request> requests() {
    return shapes().stream().map(each -> Request.of(takesTokens(), each)).toList();
  }
}
