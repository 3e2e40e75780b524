package dev.torchscope;

import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.within;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Holds {@code compile} against what the generator's python_names.py recorded in Python. */
class PythonNamesTest extends Balanced {
  record Row(String source, String outcome) {
    @Override
    public String toString() {
      return source;
    }
  }

  private static Stream<Row> rows() throws IOException {
    return Files.readAllLines(Fixtures.path("python_names.tsv")).stream()
        .map(line -> line.split("\t"))
        .map(fields -> new Row(fields[0], fields[1]));
  }

  private static Stream<String> sourcesThat(String outcome) throws IOException {
    return rows().filter(row -> row.outcome().equals(outcome)).map(Row::source);
  }

  static Stream<Row> samples() throws IOException {
    return rows().filter(row -> !List.of("defines", "unsampled").contains(row.outcome()));
  }

  @ParameterizedTest
  @MethodSource("samples")
  void givesPythonsResult(Row sample) throws IOException {
    String source =
        Stream.concat(sourcesThat("defines"), Stream.of("return " + sample.source()))
            .collect(joining("\n  ", "def forward(self):\n  ", "\n"));
    switch (sample.outcome()) {
      case "refused" ->
          assertThatExceptionOfType(ModelLoadException.class)
              .isThrownBy(() -> compile(source))
              .withMessageContaining(sample.source().replaceFirst(".*?(\\w+)\\(.*", "$1"));
      case "raises" ->
          assertThatExceptionOfType(ModelExecutionException.class)
              .isThrownBy(() -> compile(source).forward(scope));
      default -> {
        List<TorchValue> leaves = new ArrayList<>();
        addLeaves(compile(source).forward(scope), leaves);
        String[] expected = sample.outcome().split("\\|", -1);
        assertThat(leaves).hasSameSizeAs(expected);
        for (int i = 0; i < expected.length; i++) {
          assertIs(leaves.get(i), expected[i].split(" ", -1), "result " + i);
        }
      }
    }
  }

  @Test
  void aNameThatIsNotComparedIsNotAccepted() throws IOException {
    List<String> names = sourcesThat("unsampled").toList();
    assertThat(names).contains("F.gumbel_softmax", "torch.unique", "math.hypot");
    assertThat(names)
        .allSatisfy(name ->
            assertThatExceptionOfType(ModelLoadException.class)
                .isThrownBy(() -> compile("def forward(self, x): return " + name + "(x)"))
                .withMessageMatching(
                    "(?s).*(is not available in compile|Unknown builtin op|expected ident).*")
                .withMessageContaining(name));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "import torchvision.transforms.functional as F",
        "from torchvision.transforms import functional as F",
        "import os, numpy as math"
      })
  void anImportCannotGiveANameAnotherMeaning(String line) {
    String method = "\ndef forward(self, x): return F.pad(x, [1, 1])";
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> compile(line + method))
        .withMessageContaining("always means");
    String usual = "import math, torch.nn.functional as F\nfrom torch.nn import functional as F";
    assertThat(
            compile(usual + method).forward(scope, scope.tensor(new float[1])).asTensor().shape())
        .containsExactly(3);
  }

  private static void addLeaves(TorchValue value, List<TorchValue> leaves) {
    if (value.kind() == TorchValue.Kind.TUPLE || value.kind() == TorchValue.Kind.LIST) {
      value.asList().forEach(part -> addLeaves(part, leaves));
    } else {
      leaves.add(value);
    }
  }

  /** {@code expected} is a type, then numbers. */
  private void assertIs(TorchValue leaf, String[] expected, String what) {
    double[] numbers =
        Stream.of(expected)
            .skip(1)
            .mapToDouble(
                text -> Double.parseDouble(text.replace("inf", "Infinity").replace("nan", "NaN")))
            .toArray();
    switch (expected[0]) {
      case "int" -> assertThat((double) leaf.asLong()).as(what).isEqualTo(numbers[0]);
      case "bool" -> assertThat(leaf.asBoolean()).as(what).isEqualTo(numbers[0] == 1);
      case "float" -> assertThat(leaf.asDouble()).as(what).isCloseTo(numbers[0], within(1e-12));
      default -> {
        Tensor tensor = leaf.asTensor();
        assertThat(tensor.dtype() + Arrays.toString(tensor.shape()).replace(" ", ""))
            .as(what)
            .isEqualTo(expected[0]);
        assertThat(tensor.to(scope, DType.FLOAT64).toDoubleArray())
            .as(what)
            .containsExactly(numbers, within(1e-4));
      }
    }
  }
}
