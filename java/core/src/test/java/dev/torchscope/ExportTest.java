package dev.torchscope;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Threads;
import java.io.InputStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Archives from {@code torch.export.save}, as programs.py writes them. */
class ExportTest extends Balanced {
  private static final String EVERYTHING = "programs/everything-exported.pt2";

  @ParameterizedTest
  @ValueSource(
      strings = {
        "everything-exported",
        "everything-decomposed",
        "everything-torch211",
        "hidden_writes-exported",
        "hidden_writes-decomposed",
        "autocast-exported"
      })
  void givesPyTorchsResults(String name) {
    Path file = Fixtures.path("programs/" + name + ".pt2");
    for (Optimization optimization : Optimization.values()) {
      TorchModel model = own(Fixtures.load(file, optimization));
      Case.of(file).forEach(each -> each.verify(model, Case.TOLERANCE));
    }
  }

  /**
   * Its first record's name has 30 bytes, and a zip reader that guesses where a file starts then
   * errs.
   */
  @Test
  void loadsWhateverItWasNamed() {
    TorchModel model = load("programs/resnet18.pt2");
    assertThat(model.forward(scope, ones(2)).asTensor().toFloatArray()).containsExactly(3, 3);
  }

  @Test
  void hasItsWeightsAndExtraFiles() {
    TorchModel model = load(EVERYTHING);
    assertThat(model.attribute(scope, "column").asTensor().toFloatArray()).containsExactly(1, 5, 9);
    assertThat(model.attribute(scope, "passing").asTensor().toFloatArray()).containsExactly(1, 2);
    assertThat(model.attribute(scope, "layers.1.weight").asTensor().toFloatArray())
        .hasSize(16)
        .isEqualTo(model.attribute(scope, "layers.0.weight").asTensor().toFloatArray());
    assertThat(new String(model.extraFile("labels.txt"), UTF_8)).isEqualTo("café\n");
    // Floats: one tied weight, a bias, the table, a buffer and a constant. Then 4 bools and 3
    // longs.
    assertThat(own(Fixtures.load(Fixtures.path(EVERYTHING), Optimization.NONE)).bytes())
        .isEqualTo((16 + 4 + 12 + 2 + 4) * 4 + 4 + 3 * 8);
  }

  @Test
  void takesAndReturnsNestedValuesByTheirNames() {
    TorchModel model = load("programs/nested.pt2");
    assertThat(model.methods().get(0))
        .hasToString(
            "forward(parts: {\"sizes\": [Tensor, Tensor]}, pair: (\"first\": Tensor, \"second\":"
                + " Tensor), fixed: int = 2, free: int, mask: Tensor) -> {\"pair\": (\"first\":"
                + " Tensor, \"second\": Tensor), \"rest\": [NoneType, int, int, float]}");
    Args args =
        Args.of(Map.of("sizes", List.of(ones(5), ones(10))))
            .with("mask", ones(4, 2))
            .with("free", 7)
            .with("pair", Map.of("second", ones(4), "first", ones(4, 2)));
    TorchValue result = model.forward(scope, args);
    assertThat(result.get("pair").get("first").asTensor().toFloatArray())
        .hasSize(8)
        .containsOnly(3);
    assertThat(result.get("pair").get(1).asTensor().toFloatArray()).hasSize(5).containsOnly(2);
    TorchValue rest = result.get("rest");
    assertThat(rest.get(0).isNone()).isTrue();
    assertThat(List.of(rest.get(1).asLong(), rest.get(2).asLong())).containsExactly(2L, 35L);
    assertThat(rest.get(3).asDouble()).isEqualTo(2.5);
  }

  /** PyTorch's own {@code load(...).module()} refuses each of these too. */
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '`',
      textBlock =
          """
          2  | 4   | 4 | 4 | 2 | 'parts["sizes"][0]' expects shape [3 to 50], got [2]
          51 | 102 | 4 | 4 | 2 | 'parts["sizes"][0]' expects shape [3 to 50], got [51]
          5  | 9   | 4 | 4 | 2 | the size 9 in 'parts["sizes"][1]', which is a Tensor of shape [9], does not go with the size 5
          5  | 10  | 5 | 5 | 2 | 'pair["first"]' is a Tensor of shape [5, 2]
          5  | 10  | 4 | 6 | 2 | 'mask' is a Tensor of shape [6, 2]
          5  | 10  | 4 | 4 | 3 | 'fixed' was fixed to 2 at export, got 3
          """)
  void refusesWhatItWasNotExportedFor(
      int half, int whole, int rows, int maskRows, int fixed, String message) {
    TorchModel model = load("programs/nested.pt2");
    Object parts = Map.of("sizes", List.of(ones(half), ones(whole)));
    Object pair = List.of(ones(rows, 2), ones(4));
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.forward(scope, parts, pair, fixed, 1, ones(maskRows, 2)))
        .withMessageContaining(message);
  }

  @Test
  void refusesAnotherRankOrKindOfValue() {
    TorchModel model = load(EVERYTHING);
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.forward(scope, ones(4), turns(1L)))
        .withMessageContaining("'x' expects shape [at most 8, 4], got [4]");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.forward(scope, ones(2, 4), 1))
        .withMessageContaining("'turns' expects Tensor, got 1");
  }

  @Test
  void aFailedCheckOnDataIsAnException() {
    TorchModel model = load(EVERYTHING);
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, ones(2, 4), turns(-1L)))
        .withMessageStartingWith("Runtime assertion failed");
  }

  @Test
  void aTimeoutStopsALoopAndALimitASize() {
    TorchModel model = load(EVERYTHING);
    TensorScope brief = scope.child(ScopeOptions.defaults().withTimeout(Duration.ofMillis(100)));
    assertThatExceptionOfType(DeadlineExceededException.class)
        .isThrownBy(() -> model.forward(brief, ones(2, 4), turns(Long.MAX_VALUE)));
    TensorScope small = scope.child(ScopeOptions.defaults().withLimit(10_000));
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(() -> model.forward(small, ones(2, 4), turns(5000L)));
  }

  @Test
  void aFailureNamesItsLineOfPythonAndEndsAutocast() {
    Path file = Fixtures.path("programs/autocast-exported.pt2");
    TorchModel model = own(TorchModel.load(file));
    for (int call = 0; call < 10; call++) {
      assertThatExceptionOfType(ModelExecutionException.class)
          .isThrownBy(() -> model.forward(scope, ones(3, 4), scope.tensor(new long[] {0, 3})))
          .withMessageStartingWith("index 3 is out of bounds")
          .withMessageContaining("rounded = self.layer(x)[ids]");
      Case.of(file).get(0).verify(model, Case.TOLERANCE);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"exported", "decomposed"})
  void writesToBuffersAndInputsOneCallAtATime(String form) throws Exception {
    TorchModel model = load("programs/counter-" + form + ".pt2");
    Tensor input = ones(2);
    Tensor first = model.forward(scope, input).asTensor();
    Threads.run(
        8,
        thread -> {
          for (int call = 0; call < 500; call++) {
            try (TensorScope request = TensorScope.open()) {
              model.forward(request, request.tensor(new float[] {1, 1}));
            }
          }
        });
    assertThat(input.toFloatArray()).containsExactly(2, 2);
    assertThat(first.toFloatArray()).containsExactly(1, 1);
    assertThat(model.attribute(scope, "total").asTensor().toFloatArray())
        .containsExactly(4001, 4001);
  }

  @Test
  void anArchiveFromAGpuRunsOnTheCpu() {
    TorchModel model =
        own(
            TorchModel.load(
                editedJson(json -> json.replace("\"type\": \"cpu\"", "\"type\": \"cuda\""))));
    Case.of(Fixtures.path(EVERYTHING)).forEach(each -> each.verify(model, Case.TOLERANCE));
  }

  @ParameterizedTest
  @CsvSource({
    "unknown_operator, exportops.never_loaded, TorchModel.loadOperators",
    "unknown_construct, higher_order.map_impl, not supported"
  })
  void whatIsNotKnownIsNamed(String name, String what, String advice) {
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> Fixtures.load("programs/" + name + ".pt2"))
        .withMessageContainingAll(what, advice);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '`',
      textBlock =
          """
          "major": 8                      | "major": 9                      | export schema 9.
          "as_scalar_type"                | "as_something_new"              | as_something_new
          "use_pickle": false             | "use_pickle": true              | is pickled
          "storage_offset": {"as_int": 1} | "storage_offset": {"as_int": 9} | "column" does not fit its data
          "guards_code": [                | "guards_code": ["os.exit(1)"], "was": [ | guard os.exit(1)
          "name": "dim"                   | "name": "axis"                  | no argument "axis"
          "type": "cpu"                   | "type": "mps"                   | device "mps"
          """)
  void aChangedArchiveIsRefusedWithTheCause(String original, String edited, String cause) {
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> TorchModel.load(editedJson(json -> json.replace(original, edited))))
        .withMessageContaining(cause);
  }

  @Test
  void nestingPastTheLimitsIsRefused() {
    String guard = "\"guards_code\": [\"" + "(".repeat(100_000) + "\"], \"was\": [";
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(
            () -> TorchModel.load(editedJson(json -> json.replace("\"guards_code\": [", guard))))
        .withMessageContaining("nests more than 200 deep");
    String deep = "{\"as_sym_int\": ".repeat(100_000);
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() ->
            TorchModel.load(editedJson(json -> json.replaceFirst("\"arg\": ", "\"arg\": " + deep))))
        .withMessageContaining("cannot be read");
  }

  private static InputStream editedJson(UnaryOperator<String> edit) {
    return Fixtures.edited(
        Fixtures.path(EVERYTHING),
        (name, content) -> name.endsWith(".json") ? edit.apply(content) : content);
  }

  private Tensor turns(long count) {
    return scope.tensor(new long[] {count});
  }

  private Tensor ones(long... shape) {
    float[] values = new float[(int) Arrays.stream(shape).reduce(1, Math::multiplyExact)];
    Arrays.fill(values, 1);
    return scope.tensor(values, shape);
  }
}
