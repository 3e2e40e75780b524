package dev.torchscope.gpu;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.torchscope.DType;
import dev.torchscope.DeadlineExceededException;
import dev.torchscope.Device;
import dev.torchscope.ModelExecutionException;
import dev.torchscope.ModelOptions;
import dev.torchscope.NativeMemory;
import dev.torchscope.ScopeOptions;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Threads;
import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.stream.LongStream;
import java.util.stream.Stream;

/** Results, figures and errors on a device. */
final class Behaviour {
  private static final String COUNT_UP =
      """
      def forward(self, x, turns: int):
          for _ in range(turns):
              x = x + 1
          return x
      """;

  private final Device device;
  private final ModelOptions options;

  Behaviour(Device device) {
    this.device = device;
    this.options = ModelOptions.defaults().withDevice(device);
  }

  void tensors() {
    try (TorchModel turn = TorchModel.compile("def forward(self, x): return x.t()", options);
        TensorScope scope = TensorScope.open()) {
      Tensor matrix = scope.tensor(new float[] {1, 2, 3, 4, 5, 6}, 2, 3).to(scope, device);
      assertThat(matrix.device()).isEqualTo(device);
      for (DType dtype : List.of(DType.FLOAT16, DType.BFLOAT16, DType.INT64, DType.UINT8)) {
        Tensor turned = turn.forward(scope, matrix.to(scope, dtype)).asTensor();
        assertThat(turned.to(scope, DType.FLOAT32).toFloatArray())
            .containsExactly(1, 4, 2, 5, 3, 6);
      }
      turn.forward(scope, matrix).asTensor().copyFrom(1, FloatBuffer.wrap(new float[] {7, 8}));
      assertThat(matrix.to(scope, Device.cpu()).toFloatArray()).containsExactly(1, 8, 3, 7, 5, 6);
      Tensor view = turn.forward(scope, matrix).asTensor();
      for (float first = 0; first < 1000; first++) {
        view.copyFrom(0, FloatBuffer.wrap(new float[] {first, 2, 3, 4, 5, 6}));
        assertThat(matrix.toFloatArray()).containsExactly(first, 3, 5, 2, 4, 6);
      }
    }
  }

  void figures() {
    long before = NativeMemory.outstandingBytes(device);
    try (TensorScope scope = TensorScope.open("figures")) {
      try (Tensor host = scope.zeros(DType.FLOAT32, 1_000_001)) {
        host.to(scope, device);
      }
      assertThat(scope.bytes()).isEqualTo(4_000_004);
      assertThat(NativeMemory.outstandingBytes(device) - before).isEqualTo(4_000_004);
      assertThat(NativeMemory.report().toString()).contains(device + ": outstanding");
    }
    try (TorchModel model = TorchModel.compile("def forward(self, x): return x + 1", options);
        TensorScope scope = TensorScope.open()) {
      model.forward(scope, scope.zeros(DType.FLOAT32, 1000));
    }
    assertThat(NativeMemory.outstandingBytes(device)).isEqualTo(before);
    assertThat(NativeMemory.pooledBytes(device)).isGreaterThan(4_000_000);
    NativeMemory.trim();
    assertThat(NativeMemory.pooledBytes(device)).isLessThan(4_000_000);
  }

  static List<Path> architectures() {
    return Stream.of(
            "residual", "depthwise", "unet", "audio", "recurrent", "recommender", "decoder")
        .flatMap(name -> Stream.of(name + "-scripted.pt", name + "-traced.pt"))
        .map(name -> Fixtures.path("architectures/" + name))
        .toList();
  }

  void results() {
    architectures().forEach(this::compare);
    compare(Fixtures.path(Fixtures.IMAGE_SERVICE));
    for (String name :
        List.of("everything-exported", "everything-decomposed", "autocast-exported")) {
      compare(Fixtures.path("programs/" + name + ".pt2"));
    }
    try (TorchModel model = TorchModel.load(Fixtures.path("saved_on_gpu.pt"), options);
        TensorScope scope = TensorScope.open()) {
      assertThat(model.forward(scope, scope.tensor(new float[] {1, 2})).asTensor().toFloatArray())
          .containsExactly(12, 23);
    }
  }

  private void compare(Path file) {
    double tolerance = device.isCuda() ? Layers.TF32_TOLERANCE : Case.TOLERANCE;
    try (TorchModel model = TorchModel.load(file, options);
        TorchModel onCpu = TorchModel.load(file);
        TensorScope scope = TensorScope.open()) {
      for (Case each : Case.of(file)) {
        each.verify(model, tolerance);
        Tensor result = Case.tensorsIn(model.forward(scope, each.arguments(scope))).get(0);
        assertThat(result.device()).isEqualTo(device);
        Case.assertClose(
            result, Case.tensorsIn(onCpu.forward(scope, each.arguments(scope))).get(0), tolerance);
      }
    }
  }

  /** A script's {@code cuda()} means the GPU that the model is on. */
  void currentDevice() {
    assumeTrue(device.isCuda(), "it needs a GPU");
    try (TorchModel model =
            TorchModel.compile("def forward(self): return torch.ones(1).cuda()", options);
        TensorScope scope = TensorScope.open()) {
      assertThat(model.forward(scope).asTensor().device()).isEqualTo(device);
    }
  }

  /** What a script puts on the CPU stays there, and so do the lengths of packed sequences. */
  void placement() {
    String source =
        """
        def forward(self, x, lengths):
            packed = torch._pack_padded_sequence(x, lengths, True)[0]
            cpu = torch.device("cpu")
            return packed.to(cpu) * 2 - packed.to(cpu, torch.float32) + torch.ones([3], device=cpu)
        """;
    try (TorchModel model = TorchModel.compile(source, options);
        TensorScope scope = TensorScope.open()) {
      Tensor padded = scope.tensor(new float[] {10, 20, 30, 0}, 2, 2);
      Tensor result = model.forward(scope, padded, scope.tensor(new long[] {2, 1})).asTensor();
      assertThat(result.device()).isEqualTo(Device.cpu());
      assertThat(result.toFloatArray()).containsExactly(11, 31, 21);
    }
  }

  /**
   * Uploads, computing and downloads are on different streams, and no request may see another's.
   */
  void concurrentResults() throws Exception {
    concurrentResults(options, Device.cpu());
    concurrentResults(ModelOptions.defaults(), device);
  }

  private void concurrentResults(ModelOptions ofModel, Device ofInput) throws Exception {
    // The first line keeps a GPU busy, so the input's last use is still queued when it is dropped.
    String source =
        """
        def forward(self, x):
            zero = x.new_zeros([1 << 28 if x.is_cuda else 1]).sum()
            return (x + 1) * 2 - x + zero
        """;
    try (TorchModel model = TorchModel.compile(source, ofModel)) {
      Threads.run(
          8,
          thread -> {
            float[] values = new float[1 << 19];
            for (int call = 0; call < 100; call++) {
              Arrays.fill(values, 1000 * thread + call);
              try (TensorScope scope = TensorScope.open()) {
                Tensor input = scope.tensor(values).to(scope, ofInput);
                float[] result = model.forward(scope, input).asTensor().toFloatArray();
                Arrays.fill(values, 1000 * thread + call + 2);
                assertThat(Arrays.mismatch(result, values)).isEqualTo(-1);
              }
            }
          });
    }
  }

  /** Each future gets its own result, and cancelling one that would never end frees its worker. */
  void asynchronousCalls() throws InterruptedException {
    try (TorchModel model = TorchModel.compile(COUNT_UP, options);
        TensorScope scope = TensorScope.open()) {
      var endless =
          Stream.generate(() -> model.forwardAsync(scope, scope.scalar(0L), Long.MAX_VALUE))
              .limit(8)
              .toList();
      var results =
          LongStream.range(0, 200)
              .mapToObj(start -> model.forwardAsync(scope, scope.scalar(start), 50))
              .toList();
      endless.forEach(call -> assertThat(call.cancel(true)).isTrue());
      for (int start = 0; start < results.size(); start++) {
        Tensor result = results.get(start).join().asTensor();
        assertThat(result.device()).isEqualTo(device);
        assertThat(result.toLongArray()).containsExactly(start + 50);
      }
      Balanced.await(() -> model.metrics().running() + model.metrics().queued() == 0);
    }
  }

  void timeout() {
    try (TorchModel model = TorchModel.compile(COUNT_UP, options);
        TensorScope scope = TensorScope.open();
        TensorScope brief =
            scope.child(ScopeOptions.defaults().withTimeout(Duration.ofMillis(300)))) {
      Tensor zero = scope.scalar(0L);
      assertThatExceptionOfType(DeadlineExceededException.class)
          .isThrownBy(() -> model.forward(brief, zero, Long.MAX_VALUE));
      assertThat(model.forward(scope, zero, 5).asTensor().toLongArray()).containsExactly(5);
    }
  }

  /** A kernel that is given such an index asserts, which would end all use of the GPU. */
  void badIndex() {
    for (String lookup :
        List.of(
            "torch.embedding(table, ids)",
            "torch.embedding_bag(table, ids, ids[:1] * 0)[0]",
            "table.index_select(0, ids)",
            "table[ids]",
            "table[ids, ids * 0]",
            "table.take(ids)",
            "(torch.one_hot(ids, 2) * table[:, 0]).sum()",
            "table.scatter_add(0, ids[:, None], table * 0)[1]",
            "table.gather(-2, ids[:, None])")) {
      try (TorchModel model =
              TorchModel.compile("def forward(self, table, ids): return " + lookup, options);
          TensorScope scope = TensorScope.open()) {
        Tensor table = scope.tensor(new float[] {10, 20}, 2, 1);
        for (long wrong : new long[] {2, -3}) {
          assertThatExceptionOfType(ModelExecutionException.class)
              .isThrownBy(() -> model.forward(scope, table, scope.tensor(new long[] {0, wrong})));
        }
        Tensor found = model.forward(scope, table, scope.tensor(new long[] {1})).asTensor();
        assertThat(found.toFloatArray()).containsExactly(20);
      }
    }
  }
}
