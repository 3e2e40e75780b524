package dev.torchscope.gpu;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import dev.torchscope.Device;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.ModelLoadException;
import dev.torchscope.NativeMemory;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Devices;
import dev.torchscope.support.Threads;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** The AOTInductor packages of package_on_host.py. */
final class Packages {
  private static final long WEIGHT_BYTES = (1024 * 1024 + 1024) * Float.BYTES;

  private final Device device;

  Packages(Device device) {
    this.device = device;
  }

  void run() throws Exception {
    Path file = Exported.path("tally.pt2");
    long before = NativeMemory.outstandingBytes(device);
    try (TorchModel model = TorchModel.load(file, Devices.options(device))) {
      assertThat(model.bytes()).isEqualTo(WEIGHT_BYTES);
      assertThat(NativeMemory.outstandingBytes(device) - before).isEqualTo(WEIGHT_BYTES);
      writesAreSerialised(model);
      sizesMustAgree(model);
      // cuBLAS's workspaces stay.
      before = NativeMemory.outstandingBytes(device) - WEIGHT_BYTES;
    }
    assertThat(NativeMemory.outstandingBytes(device)).isEqualTo(before);
    weightsCountAgainstTheLimit(file);
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> TorchModel.load(Exported.path("lookup.pt2"), Devices.options(device)))
        .withMessageContaining("withTrustedInputs");
    if (device.isCuda()) {
      assertThatExceptionOfType(ModelLoadException.class)
          .isThrownBy(() -> TorchModel.load(file))
          .withMessageContaining("compiled for cuda");
    }
  }

  /** Each call adds 3 * 7 * 1024 * 0.5 to the total, so each must see another multiple of that. */
  private static void writesAreSerialised(TorchModel model) throws Exception {
    Set<Float> totals = ConcurrentHashMap.newKeySet();
    Threads.run(
        8,
        caller -> {
          for (int call = 0; call < 100; call++) {
            try (TensorScope scope = TensorScope.open()) {
              var outputs = model.forward(scope, ones(scope, 3, 7, 1024), ones(scope, 3, 7));
              assertThat(outputs.get(0).asTensor().toFloatArray()[21 * 1024 - 1]).isEqualTo(512);
              totals.add(outputs.get(1).asTensor().toFloatArray()[1023]);
            }
          }
        });
    assertThat(totals).hasSize(800).contains(10_752f, 800 * 10_752f);
  }

  private static void sizesMustAgree(TorchModel model) {
    try (TensorScope scope = TensorScope.open()) {
      assertThatIllegalArgumentException()
          .isThrownBy(() -> model.forward(scope, ones(scope, 3, 7, 1024), ones(scope, 3, 6)))
          .withMessageContaining("does not go with the size 7");
    }
  }

  private void weightsCountAgainstTheLimit(Path file) {
    long limit = NativeMemory.limit(device);
    try {
      NativeMemory.setLimit(device, NativeMemory.outstandingBytes(device) + WEIGHT_BYTES / 2);
      assertThatExceptionOfType(MemoryLimitException.class)
          .isThrownBy(() -> TorchModel.load(file, Devices.options(device)));
    } finally {
      NativeMemory.setLimit(device, limit);
    }
  }

  private static Tensor ones(TensorScope scope, long... shape) {
    float[] values = new float[(int) Arrays.stream(shape).reduce(1, Math::multiplyExact)];
    Arrays.fill(values, 1);
    return scope.tensor(values, shape);
  }
}
