package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Host;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

class OptimizationTest extends Balanced {
  private static final Path PITFALLS = Fixtures.path("pitfalls.pt");

  static Stream<Path> modelsWithCases() throws IOException {
    try (Stream<Path> files = Files.walk(Fixtures.path(""))) {
      return files
          .filter(file -> file.toString().matches(".*-(scripted|traced).pt"))
          .sorted()
          .toList()
          .stream();
    }
  }

  @ParameterizedTest
  @MethodSource("modelsWithCases")
  void matchesPyTorch(Path file) {
    for (Optimization optimization : Optimization.values()) {
      TorchModel model = own(Fixtures.load(file, optimization));
      // Twice, so that weights packed for one shape meet another.
      for (int round = 0; round < 2; round++) {
        Case.of(file).forEach(each -> each.verify(model, Case.TOLERANCE));
      }
    }
    // On Arm, each model's two quantized layers keep their last two inputs: 32 rows and 1, of 64
    // bytes.
    long keptInputs = Host.IS_ARM && file.toString().contains("quantized-") ? 2 * 2 * 33 * 64 : 0;
    assertThat(NativeMemory.modelBytes() + keptInputs).isEqualTo(NativeMemory.outstandingBytes());
  }

  @ParameterizedTest
  @EnumSource
  void aConvolutionKeepsTheRankOfItsInput(Optimization optimization) {
    String source =
        """
        def layer(self, x):
            return torch.conv2d(x, torch.ones(2, 3, 1, 1))
        def forward(self, x):
            return self.layer(x).dim(), len(self.layer(x).size())
        """;
    TorchModel model =
        own(TorchModel.compile(source, ModelOptions.defaults().withOptimization(optimization)));
    assertThat(model.forward(scope, scope.zeros(DType.FLOAT32, 3, 4, 4)).asList())
        .map(TorchValue::asLong)
        .containsExactly(3L, 3L);
  }

  @ParameterizedTest
  @EnumSource
  void aValueOutlivesALoopWhoseResultItMeets(Optimization optimization) {
    String source =
        """
        def forward(self, x, n: int):
            result = x
            for _ in range(n):
                step, total = x + 1, x
                for _ in range(n):
                    total = total + step
                result = step * total
            return result
        def in_branch(self, x, n: int):
            result = x
            for _ in range(n):
                step, total = x + 1, x
                if n > 0:
                    for _ in range(n):
                        total = total + step
                result = step * total
            return result
        """;
    TorchModel model =
        own(TorchModel.compile(source, ModelOptions.defaults().withOptimization(optimization)));
    for (String method : List.of("forward", "in_branch")) {
      Tensor result = model.call(scope, method, scope.tensor(new float[] {1}), 3).asTensor();
      assertThat(result.toFloatArray()).containsExactly(2 * (1 + 3 * 2));
    }
  }

  static Stream<String> pitfalls() {
    try (TorchModel model = TorchModel.load(PITFALLS)) {
      return model.methods().stream().map(MethodSignature::name);
    }
  }

  @ParameterizedTest
  @MethodSource("pitfalls")
  void autoBehavesAsNone(String method) {
    compare(PITFALLS, method, image(1, 16, 32), image(3, 32, 8), image(1, 16, 8));
  }

  @ParameterizedTest
  @ValueSource(strings = {"fork", "alias"})
  void aWriteToTheModelsOwnTensorIsNeverMissed(String way) {
    TorchModel model = load("write_by_" + way + ".pt");
    Tensor first = model.forward(scope, scope.scalar(0f)).asTensor();
    assertThat(model.forward(scope, scope.scalar(0f)).asTensor().toFloatArray()).containsExactly(2);
    assertThat(first.toFloatArray()).containsExactly(1);
  }

  @ParameterizedTest
  @ValueSource(strings = {"drifting.pt", "adapting.pt", "counting.pt", "training.pt"})
  void whatTheModelChangesIsNotFrozen(String name) {
    compare(Fixtures.path(name), "forward", image(1, 16, 32), image(1, 16, 32), image(2, 16, 32));
  }

  @ParameterizedTest
  @ValueSource(strings = {"forward", "addend_lives_on", "view_after", "small_linear"})
  void nanAndInfinityAreNotHiddenByAFusedActivation(String method) {
    compare(PITFALLS, method, imageWith(Float.NaN), imageWith(Float.POSITIVE_INFINITY));
  }

  /**
   * With AVX-512, libtorch's {@code gelu} of infinity is NaN in one layout and infinity in the
   * others. So the reference has its tanh form's values there.
   */
  @Test
  void everyActivationKeepsNanAndInfinity() {
    compare(PITFALLS, "every_activation", imageWith(Float.NaN));
    TorchModel mend =
        compile(
            """
            def forward(self, results):
                gelu, by_tanh = results.view(10, -1)[3], results.view(10, -1)[4]
                gelu.copy_(torch.where(by_tanh.isinf(), by_tanh, gelu))
                return results
            """);
    Tensor image = imageWith(Float.POSITIVE_INFINITY);
    TorchModel none = own(Fixtures.load(PITFALLS, Optimization.NONE));
    Case.assertClose(
        load("pitfalls.pt").call(scope, "every_activation", image).asTensor(),
        mend.forward(scope, none.call(scope, "every_activation", image)).asTensor(),
        Case.TOLERANCE);
  }

  @ParameterizedTest
  @ValueSource(strings = {"linear", "every_activation"})
  void changingBatchesBehaveAsUnderNone(String method) {
    compare(PITFALLS, method, image(11, 16, 8), image(9, 16, 8), image(35, 16, 8), image(9, 16, 8));
  }

  @Test
  void aLayerThatFailsDoesSoBeforeTheAssignmentsAfterIt() {
    TorchModel model = load("counting.pt");
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, image(1, 16, 8)));
    assertThat(model.attribute(scope, "calls").asLong()).isZero();
  }

  @Test
  void aResultHoldsNoPadding() {
    TorchModel model = load("pitfalls.pt");
    for (int batch : new int[] {11, 9, 35}) {
      try (TensorScope request = TensorScope.open()) {
        model.call(request, "linear", image(batch, 16, 8));
        assertThat(request.bytes()).isEqualTo(2L * batch * 512 * Float.BYTES);
      }
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"FLOAT32", "FLOAT64", "FLOAT16", "INT32"})
  void arithmeticWithANumberKeepsItsBitsAndDtype(DType dtype) {
    String source =
        "def forward(self, x): return x + 3, x - 0.1, x * 16777217, x / 0.7, x / 3, x[0] * 0.3";
    Tensor input = scope.tensor(new float[] {1.1f, -7, 1000}, dtype);
    TorchModel none =
        own(
            TorchModel.compile(
                source, ModelOptions.defaults().withOptimization(Optimization.NONE)));
    List<Tensor> expected = Case.tensorsIn(none.forward(scope, input));
    List<Tensor> actual = Case.tensorsIn(compile(source).forward(scope, input));
    IntStream.range(0, expected.size())
        .forEach(i -> Case.assertClose(actual.get(i), expected.get(i), 0));
  }

  @Test
  void aWrongInputGetsPyTorchsOwnError() {
    TorchModel model = load("pitfalls.pt");
    model.forward(scope, image(1, 32, 32));
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, scope.zeros(DType.FLOAT32, 1, 3, 8, 8)))
        .withMessageContaining("to have 16 channels, but got 3");
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, scope.zeros(DType.FLOAT64, 1, 16, 8, 8)))
        .withMessageContaining("Input type (double)");
    TorchModel arithmetic = compile("def forward(self, x): return x - 1");
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> arithmetic.forward(scope, scope.scalar(true)))
        .withMessageContaining("Subtraction, the `-` operator, with a bool tensor");
    assertThat(model.forward(scope, image(0, 8, 8)).asTensor().shape())
        .containsExactly(0, 16, 8, 8);
  }

  @Test
  void oneLayoutOfEachWeightIsHeldAndAttributesKeepEveryBit() {
    TorchModel plain = own(Fixtures.load(PITFALLS, Optimization.NONE));
    TorchModel packed = own(Fixtures.load(PITFALLS, Optimization.AUTO));
    for (String method : List.of("forward", "view_after", "linear")) {
      packed.call(scope, method, image(1, 16, 32));
    }
    // Computed at load: the sum of one weight, and two norms' scales and shifts for 16 channels.
    assertThat(packed.bytes()).isEqualTo(plain.bytes() + (1 + 2 * 2 * 16) * Float.BYTES);
    for (String name :
        List.of("normed.0.weight", "normed.0.bias", "a.weight", "wide.weight", "small.weight")) {
      Case.assertClose(
          packed.attribute(scope, name).asTensor(), plain.attribute(scope, name).asTensor(), 0);
    }
  }

  private void compare(Path file, String method, Tensor... inputs) {
    TorchModel none = own(Fixtures.load(file, Optimization.NONE));
    TorchModel auto = own(Fixtures.load(file, Optimization.AUTO));
    for (Tensor input : inputs) {
      Tensor expected = none.call(scope, method, input).asTensor();
      Case.assertClose(auto.call(scope, method, input).asTensor(), expected, Case.TOLERANCE);
    }
  }

  private Tensor imageWith(float wild) {
    Tensor image = image(1, 32, 32);
    image.copyFrom(120, FloatBuffer.wrap(new float[] {wild}));
    return image;
  }

  private Tensor image(int batch, int height, int width) {
    double[] values =
        new Random(batch + height).doubles(batch * 16L * height * width, -1, 1).toArray();
    return scope.tensor(values, batch, 16, height, width).to(scope, DType.FLOAT32);
  }
}
