package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import java.nio.FloatBuffer;
import java.util.Arrays;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Inputs on which a fused kernel is tempted to answer otherwise than the operators it replaces. */
class FusionTest extends Balanced {
  private static final String NORM =
      "torch.batch_norm(y, self.gain0, self.shift0, self.mean0, self.variance0, False, 0.1, 1e-5,"
          + " True)";
  private static final String FIRST =
      "y = torch.conv2d(x, self.filters0, self.bias0, [1, 1], [1, 1])";

  private TorchModel withBody(Optimization optimization, String... lines) {
    return own(
        TorchModel.load(
            Fixtures.withForward(lines), ModelOptions.defaults().withOptimization(optimization)));
  }

  private Tensor assertSameAsNone(Tensor input, String... lines) {
    Tensor expected = withBody(Optimization.NONE, lines).forward(scope, input).asTensor();
    Tensor actual = withBody(Optimization.AUTO, lines).forward(scope, input).asTensor();
    Case.assertClose(actual, expected, Case.TOLERANCE);
    return actual;
  }

  private Tensor full(float value, long... shape) {
    float[] values = new float[(int) Arrays.stream(shape).reduce(1, Math::multiplyExact)];
    Arrays.fill(values, value);
    return scope.tensor(values, shape);
  }

  @Test
  void aWriteInALoopReachesTheNextTurn() {
    assertSameAsNone(
        full(1, 1, 16, 24, 24),
        FIRST,
        "total = torch.zeros_like(x)",
        "for _ in range(3):",
        "  z = torch.mul_(y, 0.9)",
        "  torch.add_(torch.select(z, 1, 0), 1.)",
        "  total = torch.add(total, z)",
        "return total");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "torch.fill_(torch.slice(y, 1, 0, 2), float('nan'))",
        "y = torch.conv2d(torch.mul(y, 1e38), self.pointwise)"
      })
  void nanBetweenConvolutionsSurvivesARelu(String step) {
    Tensor sum =
        withBody(
                Optimization.AUTO,
                FIRST,
                step,
                "y = torch.conv2d(y, self.filters1, None, [1, 1], [1, 1])",
                "return torch.sum(torch.relu(torch.conv2d(y, self.filters2)))")
            .forward(scope, full(1e10f, 1, 16, 24, 24))
            .asTensor();
    assertThat(sum.toFloatArray()).containsExactly(Float.NaN);
    assertSameAsNone(
        full(1e10f, 1, 16, 24, 24),
        FIRST,
        step,
        "return torch.sum(torch.relu(torch.conv2d(y, self.filters1)))");
  }

  @ParameterizedTest
  @CsvSource({
    "1024, NaN, 4, 1, 1, NaN",
    "1024, NaN, 15, 1, 1, NaN",
    "64, -Infinity, 64, 1, 1, NaN",
    "64, -1e20, 64, 1e20, 1, NaN",
    "64, 1, 64, 1, 1e37, 1e37"
  })
  void attentionKeepsNanAndLargeValues(
      int queries, float q, int keys, float k, float v, float mean) {
    TorchModel model =
        compile("def forward(self, q, k, v): return torch.softmax(q @ k.mT / 8.0, -1) @ v");
    TorchValue result =
        model.forward(
            scope, full(q, 1, 1, queries, 8), full(k, 1, 1, keys, 8), full(v, 1, 1, keys, 8));
    Case.assertClose(result.asTensor(), full(mean, 1, 1, queries, 8), Case.TOLERANCE);
  }

  @Test
  void aFoldedNormTreatsAnImageWithNoBatchAxisAsPyTorchDoes() {
    String norm = "return " + NORM;
    // The norm takes the rows for channels.
    assertSameAsNone(full(1, 16, 16, 5), FIRST, norm);
    TorchModel model = withBody(Optimization.AUTO, FIRST, norm);
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, full(1, 16, 5, 5)))
        .withMessageContaining("should contain 5 elements");
  }

  @Test
  void aFoldedNormKeepsAScaleAndAShiftForEachChannelHoweverOftenItIsCalled() {
    String[] lines = {FIRST, "x = " + NORM, FIRST, "return " + NORM};
    assertSameAsNone(full(1, 1, 16, 5, 5), lines);
    assertThat(
            withBody(Optimization.AUTO, lines).bytes() - withBody(Optimization.NONE, lines).bytes())
        .isEqualTo(2 * 16 * Float.BYTES);
  }

  @Test
  void aFoldedNormFollowsAWriteToItsTensors() {
    TorchModel model =
        withBody(
            Optimization.AUTO, FIRST, "return (" + NORM + ", torch.slice(self.shift0, 0, 0, 1))");
    TorchValue before = model.forward(scope, full(1, 1, 16, 1, 1));
    Tensor shift = before.get(1).asTensor();
    shift.copyFrom(0, FloatBuffer.wrap(new float[] {shift.toFloatArray()[0] + 100}));
    assertThat(model.forward(scope, full(1, 1, 16, 1, 1)).get(0).asTensor().toFloatArray()[0])
        .isCloseTo(before.get(0).asTensor().toFloatArray()[0] + 100, within(1e-3f));
  }

  @Test
  void aCheckBetweenLayersStillRaises() {
    String check =
        "if torch.ne(torch.dim(y), 4):\n"
            + "      ops.prim.RaiseException(torch.format('{}D', torch.dim(y)),"
            + " 'builtins.ValueError')";
    String[] lines = {FIRST, check, "return torch.relu(y)"};
    assertSameAsNone(full(1, 1, 16, 5, 5), lines);
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> withBody(Optimization.AUTO, lines).forward(scope, full(1, 16, 5, 5)))
        .withMessageStartingWith("ValueError: 3D");
  }

  @Test
  void aWriteToATracedConstantIsSeen() {
    TorchModel model = own(Fixtures.load("written_constant.pt"));
    Tensor input = scope.tensor(new float[] {1, 2});
    assertThat(model.forward(scope, input).asTensor().toFloatArray()).containsExactly(2, 4, 2, 4);
    assertThat(model.forward(scope, input).asTensor().toFloatArray()).containsExactly(4, 8, 4, 8);
  }

  @Test
  void whatIsComputedFromAWeightFollowsAWriteToIt() {
    TorchModel model =
        withBody(
            Optimization.AUTO,
            "return (torch.add(x, torch.mul(self.bias0, 2.)), torch.slice(self.bias0, 0, 0, 1))");
    model
        .forward(scope, full(0, 16))
        .get(1)
        .asTensor()
        .copyFrom(0, FloatBuffer.wrap(new float[] {3}));
    assertThat(model.forward(scope, full(1, 16)).get(0).asTensor().toFloatArray()).startsWith(7);
  }

  @Test
  void aWeightThatIsComputedAtLoadIsCounted() {
    String[] lines = {
      "return torch.linear(x, torch._weight_norm(self.matrix0, torch.view(self.gain0, [16, 1])))"
    };
    assertSameAsNone(full(1, 2, 16), lines);
    assertThat(
            withBody(Optimization.AUTO, lines).bytes() - withBody(Optimization.NONE, lines).bytes())
        .isEqualTo(16 * 16 * Float.BYTES);
  }

  @Test
  void aMissingChunkIsAnErrorThoughNothingUsesIt() {
    for (Optimization optimization : Optimization.values()) {
      TorchModel model =
          withBody(
              optimization, "a, b, _, = torch.chunk(torch.relu(x), 3)", "return torch.add(a, b)");
      assertThatExceptionOfType(ModelExecutionException.class)
          .isThrownBy(() -> model.forward(scope, full(1, 4)))
          .withMessageContaining("at least 3 outputs");
    }
  }

  @Test
  void causalAttentionKeepsALaterNanOutOfEarlierBlocks() {
    assertSameAsNone(
        full(1, 1, 1, 1024, 4),
        "v = torch.clone(x)",
        "torch.fill_(torch.select(v, 2, 900), float('nan'))",
        "return torch.scaled_dot_product_attention(x, x, v, None, 0., True)");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "torch.upsample_nearest2d(x.expand(1, 1, n, 1), None, [16., 16.])",
        "torch.linear(x.expand(1, 1, n, 1), torch.ones(8, 1)) * float(n)",
        "torch.conv_transpose1d(x[0].expand(1, 1, n), torch.ones(1, 1, 4), None, [4])",
        "torch.softmax(x.expand(1, 1, 24, 1) @ x.expand(1, 1, 1, n), -1) @ x.expand(1, 1, n, 1)"
      })
  void anExpandedTensorPastAllMemoryIsRefusedByName(String expression) {
    TorchModel model = compile("def forward(self, x, n: int): return " + expression);
    for (long size : new long[] {1L << 39, 1L << 61}) {
      assertThatThrownBy(() -> model.forward(scope, full(1, 1, 1, 1, 1), size))
          .isInstanceOfAny(ModelExecutionException.class, MemoryLimitException.class)
          .hasMessageNotContaining("panicked");
    }
  }

  @ParameterizedTest
  @CsvSource({
    "'torch.linear(x, self.narrowing)', 8192",
    "'torch.conv2d(torch.view(x, [1, 16, -1, 1]), self.filters0, None, [1, 1], [1, 1])', 16"
  })
  void whetherARequestFitsDoesNotDependOnEarlierOnes(String layer, int width) {
    for (int first : new int[] {1, 40, 400}) {
      TorchModel model = withBody(Optimization.AUTO, "return " + layer);
      model.forward(scope, full(1, first, width));
      for (int rows : new int[] {1, 2, 1, 7, 33, 1, 35, width == 16 ? 1 : 0}) {
        // Room for the result and the padded image, and not for a copy of the weight.
        long limit = (2L * rows + 3L * (rows + 2)) * 16 * Float.BYTES;
        try (TensorScope limited = scope.child(ScopeOptions.defaults().withLimit(limit))) {
          assertThat(model.forward(limited, full(1, rows, width)).asTensor().elementCount())
              .isEqualTo(16L * rows);
        }
      }
    }
  }
}
