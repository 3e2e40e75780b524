package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import dev.torchscope.Args;
import dev.torchscope.DType;
import dev.torchscope.ModelLoadException;
import dev.torchscope.ModelOptions;
import dev.torchscope.Tensor;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import java.nio.file.Path;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** With default settings, a package runs only the requests that it is shown to handle. */
@Tag("real")
class PackageSafetyTest extends Balanced {
  private static final Path SIZED = Fixtures.exported("packages/sized.pt2");

  @Test
  void theSmallestSizesAndAnotherLayoutGiveTheRightValues() {
    Args args = Args.of(counting(2, 2), counting(1, 2, 4, 8)).with("quads", counting(8));
    TorchValue result = own(TorchModel.load(SIZED)).forward(scope, args);
    assertThat(result.get(0).asTensor().toFloatArray()).containsExactly(2, 2);
    // The sums of 1 to 32, and of 33 to 64.
    assertThat(result.get(1).asTensor().toFloatArray()).containsExactly(528, 1552);
    assertThat(result.get(2).asTensor().toFloatArray()).containsExactly(6, 22);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '`',
      textBlock =
          """
          1 | 8  | 8  | 'rows' expects shape [2 or more, 2], got [1, 2]
          2 | 50 | 8  | 'image' expects shape [1, 2, 4 to 64 in steps of 4, 4 to 64 in steps of 4]
          2 | 8  | 10 | 'quads' is a Tensor of shape [10]
          """)
  void aSizeThatTheCodeCannotHandleIsRefused(int rows, int width, int quads, String message) {
    TorchModel model = own(TorchModel.load(SIZED));
    assertThatIllegalArgumentException()
        .isThrownBy(() ->
            model.forward(scope, counting(rows, 2), counting(1, 2, 32, width), counting(quads)))
        .withMessageContaining(message);
  }

  @ParameterizedTest
  @CsvSource({
    "nested, index that may be out of range",
    "divides, integers that may be zero",
    "pools, ceil_mode"
  })
  void codeThatARequestCouldAbortOrMisleadIsRefusedWithBothRemedies(String name, String hazard) {
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> TorchModel.load(Fixtures.exported("packages/" + name + ".pt2")))
        .withMessageContainingAll(hazard, "torch.export.save", "withTrustedInputs(true)");
  }

  @Test
  void suchCodeRunsForACallerWhoValidates() {
    ModelOptions trusted = ModelOptions.defaults().withTrustedInputs(true);
    TorchModel model = own(TorchModel.load(Fixtures.exported("packages/divides.pt2"), trusted));
    Tensor multiples = scope.tensor(LongStream.rangeClosed(1, 40).map(n -> 7 * n).toArray());
    Tensor divisors = scope.tensor(LongStream.rangeClosed(1, 40).toArray());
    assertThat(model.forward(scope, multiples, divisors).asTensor().toLongArray())
        .hasSize(40)
        .containsOnly(7);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          metadata.json | "program"              | "other"                       | which sizes its code can handle
          metadata.json | "capability": "[^"]*"  | "capability": "AVX9000"       | it needs avx9000
          wrapper.cpp   | (cubin_dir\\),\\s*)true | $1false /* constants_info_[0] */ | weights outside its library
          """)
  void oneThatLacksWhatItNeedsIsRefused(
      String record, String pattern, String replacement, String cause) {
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() ->
            TorchModel.load(
                Fixtures.edited(
                    SIZED,
                    (name, content) ->
                        name.endsWith(record)
                            ? content.replaceAll(pattern, replacement)
                            : content)))
        .withMessageContaining(cause);
  }

  /** Floats that count from 0, in row-major order. */
  private Tensor counting(long... shape) {
    long[] values =
        LongStream.range(0, LongStream.of(shape).reduce(1, Math::multiplyExact)).toArray();
    return scope.tensor(values, shape).to(scope, DType.FLOAT32);
  }
}
