package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.DType;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Jvm;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Ends a JVM at random moments while it loads and calls models, first calls included. */
class ExitTest {
  private static final int SIGTERM_STATUS = 143;

  static IntStream seeds() {
    return IntStream.range(0, 50);
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void endsWithTheExpectedStatus(int seed) throws Exception {
    String how = List.of("exit", "signal", "exit", "signal", "return").get(seed % 5);
    Jvm child =
        Jvm.start(
            List.of("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"), ExitTest.class, how, seed);
    if (how.equals("signal")) {
      Balanced.await(() -> child.output().contains("busy") || !child.process.isAlive());
      child.process.destroy();
    }
    int status = Map.of("exit", 7, "signal", SIGTERM_STATUS, "return", 0).get(how);
    assertThat(child.finish(status, Duration.ofSeconds(60))).isEqualTo("busy\n");
  }

  public static void main(String[] args) throws InterruptedException {
    TorchModel images = Fixtures.load(Fixtures.IMAGE_SERVICE);
    TorchModel tiny = Fixtures.load("mlp-scripted.pt");
    repeat(scope ->
        images.forward(scope, scope.zeros(DType.FLOAT32, 1, 4, 20 + System.nanoTime() % 100, 64)));
    repeat(scope -> images.forward(scope, scope.zeros(DType.FLOAT32, 1, 4, 400, 400)));
    repeat(scope -> {
      Tensor image = scope.zeros(DType.FLOAT32, 1, 4, 32, 32);
      // Closing the scope cancels all but the first, which are running or waiting.
      Stream.generate(() -> images.forwardAsync(scope, image)).limit(10).toList().getFirst().join();
    });
    repeat(scope -> tiny.forward(scope, scope.zeros(DType.FLOAT32, 1, 64)));
    repeat(scope -> Fixtures.load("architectures/residual-scripted.pt").close());
    Thread.sleep(1L << new Random(Long.parseLong(args[1]) * 7919).nextInt(9));
    System.out.println("busy");
    switch (args[0]) {
      case "exit" -> System.exit(7);
      case "signal" -> Thread.sleep(60_000);
      default -> {}
    }
  }

  private static void repeat(Consumer<TensorScope> work) {
    Thread thread =
        new Thread(() -> {
          while (true) {
            try (TensorScope scope = TensorScope.open()) {
              work.accept(scope);
            }
          }
        });
    thread.setDaemon(true);
    thread.start();
  }
}
