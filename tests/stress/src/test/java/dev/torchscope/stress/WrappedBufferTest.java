package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import dev.torchscope.DType;
import dev.torchscope.NativeMemory;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Balanced;
import java.lang.foreign.Arena;
import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class WrappedBufferTest extends Balanced {
  private static final int BYTES = 4 << 20;

  @Test
  void aStoredInputOutlivesItsScopeAndTheApplicationsReference() throws InterruptedException {
    TorchModel model = load("stateful.pt");
    lend(input -> model.call(scope, "store", input));
    try (TensorScope request = TensorScope.open()) {
      assertIntact(model.call(request, "recall").asTensor());
    }
    // A new size of input, so that a worker thread, which the JVM does not know, drops the last
    // view.
    assertReleasedBy(() -> model.call(scope, "store", scope.scalar(0)));
  }

  @Test
  void aReturnedViewDoesToo() throws InterruptedException {
    TorchModel model = compile("def forward(self, x): return x.view(2, -1)");
    List<Tensor> views = new ArrayList<>();
    lend(input -> views.add(model.forward(scope, input).asTensor()));
    assertIntact(views.get(0));
    assertReleasedBy(views.get(0)::close);
  }

  @Test
  void aBufferWhoseArenaIsClosedIsRefused() {
    ByteBuffer buffer;
    try (Arena arena = Arena.ofShared()) {
      buffer = arena.allocate(BYTES).asByteBuffer();
    }
    assertThatIllegalStateException()
        .isThrownBy(() -> scope.wrap(buffer, DType.UINT8))
        .withMessageContaining("Already closed");
  }

  private static void lend(Consumer<Tensor> use) {
    ByteBuffer buffer = ByteBuffer.allocateDirect(BYTES).order(ByteOrder.nativeOrder());
    IntStream.range(0, BYTES / 4).forEach(i -> buffer.putInt(4 * i, i));
    try (TensorScope request = TensorScope.open()) {
      use.accept(request.wrap(buffer, DType.INT32));
    }
  }

  /** Gives the collector every chance to free the buffer, and others to overwrite its memory. */
  private static void assertIntact(Tensor tensor) throws InterruptedException {
    for (int i = 0; i < 5; i++) {
      System.gc();
      Thread.sleep(20);
      assertThat(ByteBuffer.allocateDirect(BYTES).get(0)).isZero();
    }
    assertThat(tensor.toIntArray()).isEqualTo(IntStream.range(0, BYTES / 4).toArray());
  }

  private static void assertReleasedBy(Runnable release) throws InterruptedException {
    assertThat(NativeMemory.report().wrappedBytes()).isEqualTo(BYTES);
    release.run();
    assertThat(NativeMemory.report().wrappedBytes()).isZero();
    collectUntil(() -> directBytes() < BYTES);
  }

  private static long directBytes() {
    return ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class).stream()
        .mapToLong(BufferPoolMXBean::getMemoryUsed)
        .sum();
  }
}
