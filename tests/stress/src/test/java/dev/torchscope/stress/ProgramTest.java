package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.Args;
import dev.torchscope.ModelExecutionException;
import dev.torchscope.Optimization;
import dev.torchscope.Tensor;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Archives from {@code torch.export.save} of published architectures, and with custom operators.
 */
class ProgramTest extends Balanced {
  static List<Path> architectures() throws IOException {
    try (Stream<Path> files = Files.list(Fixtures.exported("real_programs"))) {
      List<Path> archives =
          files.filter(file -> file.toString().endsWith(".pt2")).sorted().toList();
      assertThat(archives).hasSizeGreaterThanOrEqualTo(20);
      return archives;
    }
  }

  @Tag("real")
  @ParameterizedTest
  @MethodSource("architectures")
  void givesPyTorchsResultsAtThreeSizes(Path file) {
    for (Optimization optimization : Optimization.values()) {
      try (TorchModel model = Fixtures.load(file, optimization)) {
        assertThat(Case.of(file)).hasSize(3).allSatisfy(each -> each.verify(model, Case.TOLERANCE));
      }
    }
  }

  @Tag("real")
  @Test
  void aHuggingFaceModelKeepsItsNamesAndRefusesATokenPastItsVocabulary() {
    TorchModel model = own(TorchModel.load(Fixtures.exported("real_programs/bert-exported.pt2")));
    Args mask = Args.of().with("attention_mask", scope.tensor(new long[] {1, 1}, 1, 2));
    TorchValue result =
        model.forward(scope, mask.with("input_ids", scope.tensor(new long[] {0, 199}, 1, 2)));
    assertThat(result.get("last_hidden_state").asTensor().shape()).containsExactly(1, 2, 64);
    Tensor tooLarge = scope.tensor(new long[] {0, 200}, 1, 2);
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, mask.with("input_ids", tooLarge)))
        .withMessageStartingWith("index out of range");
  }

  @Test
  void callsACustomOperator() {
    TorchModel.loadOperators(Path.of(System.getProperty("project.operators")));
    TorchModel model =
        own(
            TorchModel.load(
                Fixtures.edited(
                    Fixtures.path("programs/unknown_operator.pt2"),
                    (name, content) ->
                        content.replace("exportops.never_loaded", "testops.double_in_parallel"))));
    assertThat(model.forward(scope, scope.tensor(new float[] {1, 2})).asTensor().toFloatArray())
        .containsExactly(2, 4);
  }
}
