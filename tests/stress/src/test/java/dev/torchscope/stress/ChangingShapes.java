package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.DType;
import dev.torchscope.ModelOptions;
import dev.torchscope.NativeMemory;
import dev.torchscope.Precision;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Chain;
import dev.torchscope.support.Cycles;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import dev.torchscope.support.Threads;
import dev.torchscope.support.Trace;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.function.BiConsumer;
import java.util.function.IntConsumer;
import java.util.stream.LongStream;

/**
 * A repeating sequence of random sizes, which fill libtorch's caches and fragment malloc's heap.
 */
final class ChangingShapes {
  /** Enough shapes that each has left oneDNN's caches before it comes again. */
  private static final int CYCLE = 100;

  private ChangingShapes() {}

  static void imageService() throws Exception {
    try (TorchModel model = Fixtures.load(Fixtures.IMAGE_SERVICE)) {
      long loaded = Gauges.resident();
      Cycles cycles =
          Cycles.of(
              Duration.ZERO,
              CYCLE,
              () ->
                  repeating(
                      CYCLE,
                      1,
                      (scope, random) -> model.forward(scope, image(scope, random, 128, 512))));
      System.out.printf(
          "image service: ends %.0f MiB above where it stood after loading%n",
          Gauges.mib(Gauges.resident() - loaded));
      assertThat(Gauges.resident() - loaded).isLessThan(450 * Gauges.MIB);
      cycles.assertFlat("image service");
    }
  }

  /** Three threads, each with a chain of models of its own. */
  static void modelChains() throws Exception {
    int side = Scenarios.length(128, 1024);
    int calls = CYCLE / 3;
    List<TorchModel> models = new ArrayList<>();
    for (int thread = 0; thread < 3; thread++) {
      models.addAll(
          List.of(
              TorchModel.compile(Chain.BEFORE),
              Fixtures.load(Fixtures.IMAGE_SERVICE),
              TorchModel.compile(Chain.AFTER)));
    }
    IntConsumer chain =
        thread ->
            repeating(
                calls,
                thread,
                (scope, random) ->
                    runChain(
                        models.subList(3 * thread, 3 * thread + 3),
                        scope,
                        image(scope, random, side * 3 / 4, side * 5 / 4)));
    Trace trace =
        Trace.of(() -> {
          Cycles cycles =
              Cycles.of(Scenarios.duration(20, 1200), 3 * calls, () -> Threads.run(3, chain));
          cycles.assertFlat("changing shapes");
          Scenarios.assertNoSlowdown(cycles);
        });
    trace.write(Path.of(System.getProperty("project.build"), "torchscope.csv"));
    models.forEach(TorchModel::close);

    long pooled = NativeMemory.pooledBytes();
    long resident = Gauges.resident();
    Thread.sleep(10_000);
    System.out.printf("ten seconds later: %.0f MiB resident%n", Gauges.mib(Gauges.resident()));
    assertThat(NativeMemory.pooledBytes()).isZero();
    assertThat(resident - Gauges.resident()).isGreaterThan(pooled * 8 / 10);
  }

  private static void runChain(List<TorchModel> chain, TensorScope scope, Tensor image) {
    Tensor result = image;
    for (TorchModel model : chain) {
      result = model.forward(scope, result).asTensor();
    }
    assertThat(result.shape()).isEqualTo(image.shape());
  }

  static void sentences() throws Exception {
    try (TorchModel model = TorchModel.load(Fixtures.exported("real_models/minilm-traced.pt"))) {
      BiConsumer<TensorScope, Random> request =
          (scope, random) -> {
            int batch = random.nextInt(1, 1 + Scenarios.length(4, 16));
            int length = random.nextInt(4, 1 + Scenarios.length(64, 128));
            Tensor ones =
                scope.tensor(
                    LongStream.generate(() -> 1).limit((long) batch * length).toArray(),
                    batch,
                    length);
            model.forward(scope, ones, ones);
          };
      int calls = Scenarios.length(CYCLE, 2 * CYCLE);
      Cycles.of(Duration.ZERO, calls, () -> repeating(calls, 1, request)).assertFlat("MiniLM");
    }
  }

  /** Short sentences from sixteen threads, which run in batches, on a model in each precision. */
  static void batches() throws Exception {
    Path file = Fixtures.exported("real_models/minilm-exported.pt2");
    try (TensorScope owner = TensorScope.open()) {
      List<TorchModel> models = new ArrayList<>();
      for (Precision precision : Precision.values()) {
        try (TorchModel model =
            TorchModel.load(file, ModelOptions.defaults().withPrecision(precision))) {
          models.add(owner.keep(model));
        }
      }
      BiConsumer<TensorScope, Random> request =
          (scope, random) -> {
            Tensor tokens = scope.zeros(DType.INT64, 1, random.nextInt(2, 40));
            models.get(random.nextInt(models.size())).forward(scope, tokens, tokens);
          };
      Trace.Work cycle = () -> Threads.run(16, thread -> repeating(20, thread, request));
      Cycles.of(Scenarios.duration(0, 180), 16 * 20, cycle)
          .assertFlat("batches in three precisions");
      assertThat(models.getFirst().metrics().batches()).isPositive();
    }
  }

  /** Makes the same requests whenever it is given the same seed. */
  private static void repeating(int count, int seed, BiConsumer<TensorScope, Random> request) {
    Random random = new Random(seed);
    Scenarios.requests(count, scope -> request.accept(scope, random));
  }

  private static Tensor image(TensorScope scope, Random random, int least, int bound) {
    return scope.zeros(
        DType.FLOAT32, 1, 4, random.nextInt(least, bound), random.nextInt(least, bound));
  }
}
