package dev.torchscope.gpu;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.torchscope.DeadlineExceededException;
import dev.torchscope.Device;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.ModelOptions;
import dev.torchscope.NativeMemory;
import dev.torchscope.ScopeOptions;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Devices;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import dev.torchscope.support.Threads;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;

/** What one call may do to the others on a GPU. */
final class Isolation {
  /** Holds {@code blocks} tensors of {@code floats} ones, and counts them. */
  private static final String HOARD =
      """
      def forward(self, x, blocks: int, floats: int):
          kept = [x.new_ones([floats]) for _ in range(blocks)]
          return torch.stack([block[-1] for block in kept]).sum()
      """;

  private final Device device;
  private final ModelOptions options;

  Isolation(Device device) {
    this.device = device;
    this.options = Devices.options(device);
  }

  void atTheLimit() throws Exception {
    assumeTrue(device.isCuda(), "it is about a GPU's limit");
    long limit = NativeMemory.limit(device);
    try {
      NativeMemory.setLimit(device, NativeMemory.outstandingBytes(device) + 256 * Gauges.MIB);
      smallCallsSurvive(300, 1, 1 << 27);
      smallCallsSurvive(300, 1000, 1 << 18);
      assertThat(NativeMemory.pooledBytes(device)).isLessThan(1024 * Gauges.MIB);
    } finally {
      NativeMemory.setLimit(device, limit);
    }
  }

  void onAFullGpu() throws Exception {
    assumeTrue(device.isCuda(), "it fills the device");
    // With blocks as small as the other calls', nothing at all is left when it fails.
    smallCallsSurvive(2, 1_000_000, 1 << 22);
    NativeMemory.trim();
  }

  /** Makes {@code attempts} oversized calls beside seven callers that need 16 MiB each. */
  private void smallCallsSurvive(int attempts, int blocks, int floats) throws Exception {
    AtomicBoolean isDone = new AtomicBoolean();
    try (TorchModel model = TorchModel.compile(HOARD, options)) {
      Threads.run(
          8,
          caller -> {
            if (caller > 0) {
              while (!isDone.get()) {
                assertThat(hoard(model, 1, 1 << 22)).isEqualTo(1);
              }
              return;
            }
            try {
              for (int attempt = 0; attempt < attempts; attempt++) {
                assertThatExceptionOfType(MemoryLimitException.class)
                    .isThrownBy(() -> hoard(model, blocks, floats));
              }
            } finally {
              isDone.set(true);
            }
          });
    }
  }

  private static float hoard(TorchModel model, int blocks, int floats) {
    try (TensorScope scope = TensorScope.open()) {
      return model.forward(scope, scope.scalar(0f), blocks, floats).asTensor().toFloatArray()[0];
    }
  }

  /** The one product is launched in microseconds, and takes any GPU far longer than the timeout. */
  void overrun() {
    assumeTrue(device.isCuda(), "it takes 35 TFLOP");
    String source =
        """
        def forward(self, x, side: int):
            square = x.new_ones([side, side])
            return (square @ square)[0, 0]
        """;
    try (TorchModel model = TorchModel.compile(source, options);
        TensorScope scope = TensorScope.open()) {
      assertThat(model.forward(scope, scope.scalar(0f), 26_000).asTensor().toFloatArray())
          .containsExactly(26_000);
      TensorScope brief = scope.child(ScopeOptions.defaults().withTimeout(Duration.ofMillis(100)));
      assertThatExceptionOfType(DeadlineExceededException.class)
          .isThrownBy(() -> model.forward(brief, scope.scalar(0f), 26_000));
    }
    NativeMemory.trim();
  }

  /** Each call replaces a tensor that another call made, on another stream. */
  void sharedState() throws Exception {
    String method =
        """
          def forward(self, x: Tensor):
            busy = torch.sum(torch.new_zeros(x, [67108864 if ops.prim.is_cuda(x) else 1]))
            self.bias1 = torch.add(torch.add(self.bias1, busy), x)
            return torch.clone(self.bias1)
        """;
    String reset =
        "  def reset(self):\n    self.bias1 = torch.zeros_like(self.bias1)\n    return 0\n";
    try (TorchModel model = TorchModel.load(Fixtures.withMethods(method + reset), options);
        TensorScope scope = TensorScope.open()) {
      model.call(scope, "reset");
      Threads.run(
          8,
          caller -> {
            for (int call = 0; call < 100; call++) {
              try (TensorScope request = TensorScope.open()) {
                model.forward(request, request.scalar(1f));
              }
            }
          });
      assertThat(model.attribute(scope, "bias1").asTensor().toFloatArray()).containsOnly(800);
    }
  }
}
