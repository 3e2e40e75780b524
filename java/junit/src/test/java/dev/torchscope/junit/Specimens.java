package dev.torchscope.junit;

import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

/** Tests for {@link NoNativeLeaksTest} to run. Those whose names start with "leaks" must fail. */
final class Specimens {
  private static final String SOURCE = "def forward(self, x): return x";

  private Specimens() {}

  @NoNativeLeaks
  static class Sequential {
    static TorchModel shared;

    @Test
    void closesEverything() {
      try (TensorScope scope = TensorScope.open()) {
        scope.child().tensor(new float[10]);
      }
    }

    @Test
    void sharesAModel() {
      shared = TorchModel.compile(SOURCE);
    }

    @Test
    void leaksAScope() {
      TensorScope scope = TensorScope.open("forgotten");
      scope.tensor(new float[250]);
    }

    @Test
    void leaksAModel() {
      TorchModel.compile(SOURCE);
    }

    @Test
    void leaksOnAnotherThread() {
      CompletableFuture.supplyAsync(TensorScope::open).join();
    }
  }

  @NoNativeLeaks
  static class Parallel {
    private static final CyclicBarrier TOGETHER = new CyclicBarrier(2);

    @Test
    void leaksOnAPool() throws Exception {
      TOGETHER.await(30, TimeUnit.SECONDS);
      CompletableFuture.runAsync(() -> TensorScope.open("pooled").scalar(1)).join();
      TensorScope.open("direct");
      TOGETHER.await(30, TimeUnit.SECONDS);
    }

    @Test
    void runsMeanwhile() throws Exception {
      TOGETHER.await(30, TimeUnit.SECONDS);
      TOGETHER.await(30, TimeUnit.SECONDS);
    }
  }
}
