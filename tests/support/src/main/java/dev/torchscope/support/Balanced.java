package dev.torchscope.support;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.NativeMemory;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import java.util.function.BooleanSupplier;
import org.junit.jupiter.api.AfterEach;

/** Gives a test a scope, and checks that the ledger is exactly empty once that is closed. */
public abstract class Balanced {
  protected final TensorScope scope = TensorScope.open("test");

  @AfterEach
  final void everythingIsFreed() {
    scope.close();
    assertEmpty();
  }

  public static void assertEmpty() {
    assertThat(NativeMemory.outstandingBytes()).as(() -> NativeMemory.report().toString()).isZero();
    assertThat(NativeMemory.openHandles()).as(() -> NativeMemory.report().toString()).isZero();
  }

  /** The model, which is closed with the test's scope. */
  protected final TorchModel own(TorchModel model) {
    try (model) {
      return scope.keep(model);
    }
  }

  protected final TorchModel compile(String source) {
    return own(TorchModel.compile(source));
  }

  protected final TorchModel load(String fixture) {
    return own(Fixtures.load(fixture));
  }

  /** Waits for something that another thread brings about. */
  public static void await(BooleanSupplier condition) throws InterruptedException {
    for (int waited = 0; !condition.getAsBoolean(); waited += 5) {
      assertThat(waited).as("milliseconds spent waiting").isLessThan(30_000);
      Thread.sleep(5);
    }
  }

  /** Runs the collector until it has brought something about. */
  public static void collectUntil(BooleanSupplier condition) throws InterruptedException {
    await(() -> {
      System.gc();
      return condition.getAsBoolean();
    });
  }
}
