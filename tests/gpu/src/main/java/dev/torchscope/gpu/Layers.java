package dev.torchscope.gpu;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.DType;
import dev.torchscope.Device;
import dev.torchscope.ModelOptions;
import dev.torchscope.NativeMemory;
import dev.torchscope.Optimization;
import dev.torchscope.Precision;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Case;
import dev.torchscope.support.Devices;
import dev.torchscope.support.Fixtures;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;

/** What AUTO and BFLOAT16 make of a model's layers on a device. */
final class Layers {
  /** TF32 keeps eleven bits of each factor, and bfloat16 eight. */
  static final double TF32_TOLERANCE = 1e-2;

  private static final double BFLOAT16_TOLERANCE = 5e-2;

  private static final boolean IS_EXPERIMENTAL =
      "1".equals(System.getenv("TORCHSCOPE_EXPERIMENTAL_GPU"));

  private final Device device;
  private final ModelOptions auto;
  private final ModelOptions none;
  private final ModelOptions bfloat16;

  Layers(Device device) {
    this.device = device;
    this.auto = Devices.options(device);
    this.none = auto.withOptimization(Optimization.NONE);
    this.bfloat16 = auto.withPrecision(Precision.BFLOAT16);
  }

  void realModels() {
    for (String name :
        List.of(
            "resnet50-scripted.pt",
            "resnet50-exported.pt2",
            "encoder-traced.pt",
            "encoder-exported.pt2")) {
      Path file = Exported.path(name);
      verify(file, "NONE", none, TF32_TOLERANCE);
      verify(file, "AUTO", auto, TF32_TOLERANCE);
      verify(file, "BFLOAT16", bfloat16, BFLOAT16_TOLERANCE);
    }
  }

  /** Checks each case against PyTorch on the CPU, and prints how close the first outputs came. */
  private static void verify(Path file, String mode, ModelOptions options, double tolerance) {
    try (TorchModel model = TorchModel.load(file, options);
        TensorScope scope = TensorScope.open()) {
      double least = 1;
      for (Case each : Case.of(file)) {
        each.verify(model, tolerance);
        Tensor result = Case.tensorsIn(model.forward(scope, each.arguments(scope))).get(0);
        least = Math.min(least, cosine(result, each.outputs().get(0).apply(scope)));
      }
      System.out.printf(
          "%s under %s: %.1f MB, cosine %.7f%n",
          file.getFileName(), mode, model.bytes() / 1e6, least);
    }
  }

  private static double cosine(Tensor first, Tensor second) {
    float[] a = first.toFloatArray();
    float[] b = second.toFloatArray();
    return dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));
  }

  private static double dot(float[] a, float[] b) {
    double sum = 0;
    for (int i = 0; i < a.length; i++) {
      sum += (double) a[i] * b[i];
    }
    return sum;
  }

  void architecturesInBfloat16() {
    for (Path file : Behaviour.architectures()) {
      try (TorchModel model = TorchModel.load(file, bfloat16)) {
        Case.of(file).forEach(each -> each.verify(model, BFLOAT16_TOLERANCE));
      }
    }
  }

  /** A layer's weight comes back exactly, and a GPU's prepared copy of it is counted. */
  void weights() {
    String[] block = {
      "y = torch.conv2d(x, self.filters0, self.bias0, [1, 1], [1, 1])",
      "return torch.batch_norm(y, self.gain0, self.shift0, self.mean0, self.variance0, False, 0.1,"
          + " 1e-5, True)"
    };
    try (TorchModel stock = TorchModel.load(Fixtures.withForward(block), none);
        TorchModel folded = TorchModel.load(Fixtures.withForward(block), auto);
        TorchModel rounded = TorchModel.load(Fixtures.withForward(block), bfloat16);
        TensorScope scope = TensorScope.open()) {
      Tensor original = stock.attribute(scope, "filters0").asTensor();
      Tensor unfolded = folded.attribute(scope, "filters0").asTensor();
      assertThat(unfolded.device()).isEqualTo(device);
      Case.assertClose(unfolded, original, 0);
      Case.assertClose(rounded.attribute(scope, "filters0").asTensor(), original, 0);
      long copied = device.isCuda() && IS_EXPERIMENTAL ? 16 * 16 * 3 * 3 + 16 : 0;
      // The CPU keeps the norm's scale and shift instead.
      long factors = device.isCuda() ? 0 : 2 * 16 * Float.BYTES;
      assertThat(folded.bytes() - stock.bytes()).isEqualTo(4 * copied + factors);
      assertThat(rounded.bytes() - stock.bytes()).isEqualTo(2 * copied + factors);
    }
  }

  /** cuDNN's fused ReLU would turn these into 0. */
  void notANumber() {
    String[] block = {
      "y = torch.relu(torch.conv2d(x, self.filters0, self.bias0, [1, 1], [1, 1]))",
      "z = torch.relu(torch.add(torch.conv2d(y, self.filters1, self.bias1, [1, 1], [1, 1]), x))",
      "return torch.isnan(torch.relu(z))"
    };
    float[] image = new float[16 * 32 * 32];
    Arrays.fill(image, 1);
    image[16 * 32 + 16] = Float.NaN;
    for (ModelOptions options : List.of(auto, bfloat16)) {
      try (TorchModel model = TorchModel.load(Fixtures.withForward(block), options);
          TensorScope scope = TensorScope.open()) {
        Tensor isNan = model.forward(scope, scope.tensor(image, 1, 16, 32, 32)).asTensor();
        // Two 3 by 3 convolutions spread it over 5 by 5 pixels of each channel.
        assertThat(Arrays.stream(isNan.to(scope, DType.INT64).toLongArray()).sum())
            .isEqualTo(16 * 5 * 5);
      }
    }
  }

  /** cuDNN's fused kernel is given its own uninitialised output to add, times 0. */
  void dirtyMemory() {
    String[] block = {
      "dirt = torch.isnan(torch.sum(torch.div(torch.zeros_like(torch.repeat(x, [8, 1, 1, 1])),"
          + " 0.)))",
      "y = torch.relu(torch.conv2d(x, self.filters0, self.bias0, [1, 1], [1, 1]))",
      "y = torch.relu(torch.conv2d(y, self.pointwise, self.bias2))",
      "y = torch.relu(torch.conv2d(y, self.depthwise, self.bias3, [1, 1], [1, 1], [1, 1], 16))",
      "return (dirt, torch.relu(torch.conv2d(y, self.filters1, self.bias1, [1, 1], [1, 1])))"
    };
    for (ModelOptions options : List.of(auto, bfloat16)) {
      try (TorchModel stock = TorchModel.load(Fixtures.withForward(block), none);
          TorchModel fused = TorchModel.load(Fixtures.withForward(block), options);
          TensorScope scope = TensorScope.open()) {
        for (int side : new int[] {8, 33, 256}) {
          Tensor image = scope.zeros(DType.FLOAT32, 2, 16, side, side);
          Case.assertClose(
              fused.forward(scope, image).get(1).asTensor(),
              stock.forward(scope, image).get(1).asTensor(),
              BFLOAT16_TOLERANCE);
        }
      }
    }
  }

  /** Large enough for the fused kernel. Each value of {@code spoiler} must rule that out. */
  void attention() {
    String source =
        """
        def forward(self, q, k, v, mask):
            return torch.softmax(q @ k * 0.25 + mask, -1) @ v
        def inputs(self, which: int, spoiler: float):
            inputs = [torch.randn(2, 4, 1100, 16), torch.randn(2, 4, 16, 1100),
                      torch.randn(2, 4, 1100, 16), torch.randn(2, 1, 1, 1100)]
            inputs[which][1].add_(spoiler)
            return inputs
        """;
    try (TorchModel stock = TorchModel.compile(source, none);
        TorchModel fused = TorchModel.compile(source, auto)) {
      for (int which = 0; which < 4; which++) {
        for (double spoiler :
            new double[] {0, Double.NaN, Double.NEGATIVE_INFINITY, 1e37, -Float.MAX_VALUE}) {
          try (TensorScope scope = TensorScope.open()) {
            Object[] inputs = stock.call(scope, "inputs", which, spoiler).asList().toArray();
            Case.assertClose(
                fused.forward(scope, inputs).asTensor(),
                stock.forward(scope, inputs).asTensor(),
                Case.TOLERANCE);
          }
        }
      }
      if (device.isCuda() && !IS_EXPERIMENTAL) {
        return;
      }
      // Written out, it would hold the scores twice.
      try (TensorScope scope = TensorScope.open()) {
        Object[] inputs = stock.call(scope, "inputs", 0, 0.0).asList().toArray();
        NativeMemory.resetPeak();
        long before = NativeMemory.outstandingBytes(device);
        fused.forward(scope, inputs);
        long scores = 2 * 4 * 1100 * 1100 * Float.BYTES;
        assertThat(NativeMemory.peakBytes(device) - before).isLessThan(scores * 3 / 2);
      }
    }
  }
}
