package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.DType;
import dev.torchscope.NativeMemory;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Chain;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import dev.torchscope.support.Threads;
import dev.torchscope.support.Trace;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Random;
import java.util.function.Consumer;
import java.util.stream.LongStream;

/** Inputs of random size, which fill libtorch's caches and fragment malloc's heap. */
final class ChangingShapes {
  private ChangingShapes() {}

  static void imageService() throws Exception {
    try (TorchModel model = Fixtures.load(Fixtures.IMAGE_SERVICE)) {
      long loaded = Gauges.resident();
      Random random = new Random(1);
      Trace trace =
          Trace.of(
              () ->
                  Scenarios.requests(
                      800, scope -> model.forward(scope, image(scope, random, 128, 512))));
      System.out.printf(
          "image service: ends %.0f MiB above where it stood after loading%n",
          Gauges.mib(Gauges.resident() - loaded));
      assertThat(Gauges.resident() - loaded).isLessThan(450 * Gauges.MIB);
      trace.assertFlatInSecondHalf("image service");
    }
  }

  /** Three threads, each with a chain of models of its own. */
  static void modelChains() throws Exception {
    int side = Scenarios.length(128, 1024);
    long end = System.nanoTime() + Duration.ofSeconds(Scenarios.length(20, 1200)).toNanos();
    Trace trace = Trace.of(() -> Threads.run(3, thread -> runChain(new Random(thread), side, end)));
    trace.write(Path.of(System.getProperty("project.build"), "torchscope.csv"));
    trace.assertFlatInSecondHalf("changing shapes");

    long pooled = NativeMemory.pooledBytes();
    long resident = Gauges.resident();
    Thread.sleep(10_000);
    System.out.printf("ten seconds later: %.0f MiB resident%n", Gauges.mib(Gauges.resident()));
    assertThat(NativeMemory.pooledBytes()).isZero();
    assertThat(resident - Gauges.resident()).isGreaterThan(pooled * 8 / 10);
  }

  private static void runChain(Random random, int side, long end) {
    try (TorchModel before = TorchModel.compile(Chain.BEFORE);
        TorchModel network = Fixtures.load(Fixtures.IMAGE_SERVICE);
        TorchModel after = TorchModel.compile(Chain.AFTER)) {
      while (System.nanoTime() - end < 0) {
        try (TensorScope scope = TensorScope.open()) {
          Tensor image = image(scope, random, side * 3 / 4, side * 5 / 4);
          assertThat(
                  after
                      .forward(scope, network.forward(scope, before.forward(scope, image)))
                      .asTensor()
                      .shape())
              .isEqualTo(image.shape());
        }
      }
    }
  }

  static void sentences() throws Exception {
    try (TorchModel model = TorchModel.load(Fixtures.exported("real_models/minilm-traced.pt"))) {
      Random random = new Random(1);
      Consumer<TensorScope> request =
          scope -> {
            int batch = random.nextInt(1, 1 + Scenarios.length(4, 16));
            int length = random.nextInt(4, 1 + Scenarios.length(64, 128));
            Tensor ones =
                scope.tensor(
                    LongStream.generate(() -> 1).limit((long) batch * length).toArray(),
                    batch,
                    length);
            model.forward(scope, ones, ones);
          };
      Trace.of(() -> Scenarios.requests(Scenarios.length(800, 1500), request))
          .assertFlatInSecondHalf("MiniLM");
    }
  }

  private static Tensor image(TensorScope scope, Random random, int least, int bound) {
    return scope.zeros(
        DType.FLOAT32, 1, 4, random.nextInt(least, bound), random.nextInt(least, bound));
  }
}
