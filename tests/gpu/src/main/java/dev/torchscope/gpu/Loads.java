package dev.torchscope.gpu;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.torchscope.Device;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.ModelOptions;
import dev.torchscope.NativeMemory;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Cycles;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import dev.torchscope.support.Threads;
import java.time.Duration;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;

/** Memory on a device, under load. */
final class Loads {
  private final Device device;
  private final ModelOptions options;

  Loads(Device device) {
    this.device = device;
    this.options = ModelOptions.defaults().withDevice(device);
  }

  void changingShapes() throws Exception {
    assertFlatUnderLoad("changing shapes", 3, 400, 256);
  }

  void manyThreads() throws Exception {
    assertFlatUnderLoad("200 threads", 200, 10, 96);
  }

  private void assertFlatUnderLoad(String what, int threads, int callsEach, int side)
      throws Exception {
    try (TorchModel model = imageService()) {
      AtomicInteger calls = new AtomicInteger();
      AtomicLong halfWay = new AtomicLong();
      int each = Math.max(1, (device.isCuda() ? 10 * callsEach : callsEach) / 8);
      IntConsumer caller =
          thread -> {
            Random random = new Random(thread);
            for (int i = 0; i < each; i++) {
              request(model, random.nextInt(side / 2, side), random.nextInt(side / 2, side));
              if (calls.incrementAndGet() == 4 * threads * each) {
                halfWay.set(deviceBytes());
              }
            }
          };
      long pinned = device.isCuda() ? 256 * Gauges.MIB : 0;
      Cycles.of(Duration.ZERO, threads * each, pinned, () -> Threads.run(threads, caller))
          .assertFlat(what);
      assertThat(deviceBytes()).isLessThan(halfWay.get() * 5 / 4 + 64 * Gauges.MIB);
    }
  }

  void churn() {
    IntConsumer cycle =
        number -> {
          try (TorchModel model = imageService()) {
            request(model, 16, 16);
          }
        };
    IntStream.range(0, 100).forEach(cycle);
    long before = NativeMemory.outstandingBytes(device);
    Gauges.assertFlat(
        "model churn", 20 * Gauges.MIB, () -> IntStream.range(0, 1000).forEach(cycle));
    assertThat(NativeMemory.outstandingBytes(device)).isEqualTo(before);
  }

  void overload() {
    long limit = NativeMemory.limit(device);
    try (TorchModel model =
            TorchModel.compile(
                "def forward(self, x, n: int): return x.new_ones([n]).sum()", options);
        TensorScope scope = TensorScope.open()) {
      Tensor x = scope.scalar(0f);
      assertThatExceptionOfType(MemoryLimitException.class)
          .isThrownBy(() -> model.forward(scope, x, 1L << 40));
      NativeMemory.setLimit(device, NativeMemory.outstandingBytes(device) + 64 * Gauges.MIB);
      assertThatExceptionOfType(MemoryLimitException.class)
          .isThrownBy(() -> model.forward(scope, x, 1L << 26));
      assertThat(model.forward(scope, x, 100).asTensor().toFloatArray()).containsExactly(100);
    } finally {
      NativeMemory.setLimit(device, limit);
    }
  }

  /** Kept tensors fill the pinned pool and no more, and copies go on when it is full. */
  void pinnedPool() {
    assumeTrue(device.isCuda(), "only a GPU needs pinned memory");
    float[] values = new float[(1 << 20) + 5];
    for (int i = 0; i < values.length; i++) {
      values[i] = i;
    }
    NativeMemory.trim();
    try (TensorScope scope = TensorScope.open()) {
      for (int kept = 1; kept <= 100; kept++) {
        Tensor host = scope.tensor(values);
        try (Tensor onGpu = host.to(scope, device)) {
          assertThat(Arrays.mismatch(onGpu.toFloatArray(), values)).isEqualTo(-1);
        }
        assertThat(NativeMemory.outstandingBytes()).isEqualTo(4L * kept * values.length);
      }
    }
    assertThat(NativeMemory.pooledBytes()).isGreaterThan(400 * Gauges.MIB);
    long resident = Gauges.resident();
    NativeMemory.trim();
    assertThat(NativeMemory.pooledBytes()).isZero();
    assertThat(resident - Gauges.resident()).isGreaterThan(390 * Gauges.MIB);
  }

  private TorchModel imageService() {
    return TorchModel.load(Fixtures.path(Fixtures.IMAGE_SERVICE), options);
  }

  private long deviceBytes() {
    return NativeMemory.outstandingBytes(device) + NativeMemory.pooledBytes(device);
  }

  private static void request(TorchModel model, int height, int width) {
    float[] image = new float[4 * height * width];
    try (TensorScope scope = TensorScope.open()) {
      model.forward(scope, scope.tensor(image, 1, 4, height, width)).asTensor().toFloatArray();
    }
  }
}
