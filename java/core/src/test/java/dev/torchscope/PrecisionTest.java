package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeFalse;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Host;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

class PrecisionTest extends Balanced {
  private static final int WEIGHTS = 16 * 8192;

  private TorchModel withBody(Precision precision, String... lines) {
    return own(
        TorchModel.load(
            Fixtures.withForward(lines), ModelOptions.defaults().withPrecision(precision)));
  }

  private Tensor random(int rows, int columns) {
    Random random = new Random(1);
    float[] values = new float[rows * columns];
    for (int at = 0; at < values.length; at++) {
      values[at] = (float) random.nextGaussian();
    }
    return scope.tensor(values, rows, columns);
  }

  /** The fixture's weights are powers of two, so only int8's inputs are rounded. */
  @ParameterizedTest
  @CsvSource({"BFLOAT16, 2, 0, 1e-5", "INT8, 1, 16, 1e-3"})
  void aLargeLayerShrinksAndKeepsItsResult(
      Precision precision, int bytesEach, int factors, double tolerance) {
    assumeFalse(precision == Precision.INT8 && Host.IS_ARM, "on Arm, INT8 is BFLOAT16");
    String layer = "return torch.relu(torch.linear(x, self.narrowing, self.bias0))";
    TorchModel full = withBody(Precision.FULL, layer);
    TorchModel rounded = withBody(precision, layer);
    assertThat(full.bytes() - rounded.bytes()).isEqualTo(WEIGHTS * (4L - bytesEach) - 4L * factors);
    Tensor input = random(7, 8192);
    Case.assertClose(
        rounded.forward(scope, input).asTensor(), full.forward(scope, input).asTensor(), tolerance);
  }

  @Test
  void bfloat16RoundsAsPyTorchDoes() {
    // The norm of each row makes the weights ones that bfloat16 cannot hold.
    String weight = "w = torch._weight_norm(self.narrowing, torch.view(self.gain0, [16, 1]))";
    Tensor input = random(3, 8192);
    TorchModel byHand =
        withBody(Precision.FULL, weight, "return torch.linear(x, torch.to(torch.to(w, 15), 6))");
    TorchModel rounded = withBody(Precision.BFLOAT16, weight, "return torch.linear(x, w)");
    Case.assertClose(
        rounded.forward(scope, input).asTensor(), byHand.forward(scope, input).asTensor(), 1e-5);
  }

  @ParameterizedTest
  @EnumSource
  void aTableIsLookedUpAndReadBack(Precision precision) {
    String lookup = "return torch.embedding(self.widening, x)";
    TorchModel full = withBody(Precision.FULL, lookup);
    TorchModel rounded = withBody(precision, lookup);
    Tensor ids = scope.tensor(new long[] {0, 8191, 17});
    Case.assertClose(
        rounded.forward(scope, ids).asTensor(), full.forward(scope, ids).asTensor(), 0);
    Case.assertClose(
        rounded.attribute(scope, "widening").asTensor(),
        full.attribute(scope, "widening").asTensor(),
        0);
    assertThat(full.bytes() - rounded.bytes())
        .isEqualTo(precision == Precision.FULL ? 0 : 2 * WEIGHTS);
  }

  @ParameterizedTest
  @EnumSource
  void aSmallLayerKeepsEveryBit(Precision precision) {
    String layer = "return torch.linear(x, self.matrix0)";
    Tensor input = random(3, 16);
    Case.assertClose(
        withBody(precision, layer).forward(scope, input).asTensor(),
        withBody(Precision.FULL, layer).forward(scope, input).asTensor(),
        0);
  }
}
