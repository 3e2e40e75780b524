package dev.torchscope;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.within;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Host;
import dev.torchscope.support.Threads;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

class ModelTest extends Balanced {
  @Test
  void weightsAreCountedExactly() {
    long weights = 4L * (64 * 128 + 128 + 128 * 64 + 64 + 64 + 1);
    assertThat(load("mlp-scripted.pt").bytes()).isEqualTo(weights);
    assertThat(NativeMemory.outstandingBytes()).isEqualTo(weights);
    assertThat(NativeMemory.modelBytes()).isEqualTo(weights);
    assertThat(NativeMemory.scopedBytes()).isZero();
  }

  @Test
  void quantizedWeightsAreBooked() {
    TorchModel model = load("architectures/quantized-scripted.pt");
    // Two 64 by 64 layers of bytes, with float biases. On Arm, libtorch holds the bytes twice.
    long weights = (Host.IS_ARM ? 2 : 1) * 2L * 64 * 64;
    assertThat(model.bytes())
        .isBetween(weights, weights + 64 * 64)
        .isEqualTo(NativeMemory.outstandingBytes());
  }

  /** On Arm, libtorch shares a layer's buffers among all its callers. */
  @Test
  void concurrentCallsOfAQuantizedModelGetTheirOwnAnswers() throws Exception {
    Path file = Fixtures.path("architectures/quantized-scripted.pt");
    TorchModel model = own(TorchModel.load(file));
    Threads.run(
        4,
        caller -> {
          try (TensorScope own = TensorScope.open()) {
            Case each = Case.of(file).get(caller % 2);
            Tensor zeros = own.zeros(DType.FLOAT32, ((Tensor) each.arguments(own)[0]).shape());
            for (int call = 0; call < 100; call++) {
              model.forward(own, zeros);
              each.verify(model, Case.TOLERANCE);
            }
          }
        });
  }

  /** On Arm without SVE, oneDNN fails on a batch of one. Each gate is 0.5, and the candidate 0. */
  @ParameterizedTest
  @EnumSource
  void anLstmTakesOneStepOfOneSequence(Optimization optimization) {
    String source =
        """
        def forward(self, x, batch_first: bool):
            state, weight = torch.ones(1, 1, 16), torch.zeros(64, 16)
            return torch.lstm(x, [state, state], [weight, weight], False, 1, 0., False, False, batch_first)
        """;
    TorchModel model =
        own(TorchModel.compile(source, ModelOptions.defaults().withOptimization(optimization)));
    for (boolean isBatchFirst : new boolean[] {false, true}) {
      TorchValue results = model.forward(scope, scope.zeros(DType.FLOAT32, 1, 1, 16), isBatchFirst);
      assertThat(results.get(0).asTensor().shape()).containsExactly(1, 1, 16);
      assertThat(results.get(0).asTensor().toFloatArray()[15])
          .isCloseTo((float) Math.tanh(0.5) / 2, within(1e-6f));
      assertThat(results.get(2).asTensor().toFloatArray()).containsOnly(0.5f);
    }
  }

  /** The same for packed sequences. Each step halves the cell of those that have not ended. */
  @ParameterizedTest
  @CsvSource({"'[1, 1, 1]', 1", "'[2, 1, 1]', 2", "'[2, 2, 2]', 2"})
  void anLstmTakesPackedSequences(String batchSizes, int sequences) {
    String source =
        """
        def forward(self, sequences: int):
            sizes = torch.tensor(%s)
            state, weight = torch.ones(1, sequences, 100), torch.zeros(400, 100)
            data = torch.zeros(int(sizes.sum()), 100)
            output, _, cell = torch.lstm(data, sizes, [state, state], [weight, weight], False, 1, 0., False, False)
            return output.size() == data.size(), output[-1], cell[0, 0]
        """
            .formatted(batchSizes);
    TorchValue results = own(TorchModel.compile(source)).forward(scope, sequences);
    assertThat(results.get(0).asBoolean()).isTrue();
    assertThat(results.get(1).asTensor().toFloatArray()[99])
        .isCloseTo((float) Math.tanh(0.125) / 2, within(1e-6f));
    assertThat(results.get(2).asTensor().toFloatArray()).containsOnly(0.125f);
  }

  @Test
  void signaturesAttributesAndExtraFiles() {
    TorchModel model = load("values.pt");
    assertThat(model.methods())
        .map(MethodSignature::toString)
        .contains("forward(x: Tensor, scale: float = 2., bias: Optional[Tensor] = None) -> Tensor");
    assertThat(model.attribute(scope, "labels")).hasToString("LIST[cat, dog]");
    assertThat(model.attribute(scope, "inner.0.weight").asTensor().toFloatArray())
        .containsExactly(1, 2, 3, 4);
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.attribute(scope, "inner.0.weigth"))
        .withMessageContaining("weight");
    assertThat(model.extraFiles()).containsExactly("labels.txt", "table.bin");
    assertThat(model.extraFile("labels.txt")).asString(UTF_8).isEqualTo("café\n");
    assertThat(model.extraFile("table.bin")).hasSize(256).startsWith(0, 1).endsWith(-1);
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.extraFile("vocabulary"))
        .withMessageContaining("labels.txt");
  }

  @Test
  void aFileFromPyTorch1KeepsItsMeaning() {
    TorchValue result =
        load("pytorch_1_5.pt")
            .forward(scope, scope.tensor(new long[] {7, 9}), scope.tensor(new long[] {2, 2}));
    assertThat(result.asTensor().toFloatArray()).containsExactly(6, 12);
  }

  @Test
  void aModelSavedOnAGpuRunsOnTheCpu() {
    assertThat(
            load("saved_on_gpu.pt")
                .forward(scope, scope.tensor(new float[] {1, 2}))
                .asTensor()
                .toFloatArray())
        .containsExactly(12, 23);
  }

  @Test
  void loadsFromAStreamAJarAndAnOddPath(@TempDir Path folder) throws IOException {
    Path file = Fixtures.path("mlp-scripted.pt");
    try (InputStream stream = Files.newInputStream(file);
        FileSystem jar =
            FileSystems.newFileSystem(folder.resolve("models.jar"), Map.of("create", "true"))) {
      List<TorchModel> models =
          List.of(
              own(TorchModel.load(stream)),
              own(TorchModel.load(Files.copy(file, jar.getPath("mlp.pt")))),
              own(TorchModel.load(Files.copy(file, folder.resolve("a \"b\" $c")))));
      models.forEach(model -> Case.of(file).get(0).verify(model, Case.TOLERANCE));
    }
  }

  @ParameterizedTest
  @CsvSource({
    "missing.pt, No such file",
    "architectures, Is a directory",
    "state_dict.pt, state_dict",
    "old_state_dict.pt, state_dict",
    "safetensors.pt, safetensors file",
    "unknown_operator.pt, TorchModel.loadOperators",
  })
  void aWrongFileSaysWhatItIs(String name, String cause) {
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> Fixtures.load(name))
        .withMessageContainingAll(name, cause);
  }

  @Test
  void wrongBytesSayWhatTheyAre() throws IOException {
    byte[] model = Files.readAllBytes(Fixtures.path("mlp-scripted.pt"));
    assertUnloadable(new byte[0], "empty");
    assertUnloadable(Arrays.copyOf(model, model.length / 2), "truncated");
    assertUnloadable(Arrays.copyOf(model, 10), "truncated");
    assertUnloadable(
        "version https://git-lfs.github.com/spec/v1\n".getBytes(UTF_8), "git lfs pull");
    assertUnloadable("\b\b\u0012\u0007pytorch".getBytes(UTF_8), "ONNX");
    assertUnloadable(
        "<html>".getBytes(UTF_8), "not a torch.export, TorchScript or AOTInductor file");
  }

  private static void assertUnloadable(byte[] content, String cause) {
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> TorchModel.load(new ByteArrayInputStream(content)))
        .withMessageContaining(cause);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "def forward(self, x): return x + 1",
        "\r\n    def forward(self, x):\r\n        # café\r\n\r\n        return x + 1\r\n  ",
        """
        \ufeffimport torch
        from torch import Tensor

        def forward(self, x: Tensor) -> Tensor:
        \treturn x + 1
        """,
        """
        def one(self): return math.sqrt(1.0)
        def forward(self, x: torch.Tensor):
          '''Adds.'''
          return F.relu(x).to(torch.float32) + self.one()
        """,
      })
  void compilesSourceAsPeopleTypeIt(String source) {
    assertThat(compile(source).forward(scope, scope.scalar(1f)).asTensor().toFloatArray())
        .containsExactly(2);
  }

  @Test
  void aSyntaxErrorPointsAtItsLine() {
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() ->
            TorchModel.compile("\r\n  def forward(self, x):\r\n    y = x +* 2\r\n    return y"))
        .withMessageContainingAll("line 3", "y = x +* 2", "<--- HERE");
  }

  @Test
  void deepSourceDoesNotOverflowTheStack() {
    assertThat(
            compile("def forward(self, x: int): return x" + " + x".repeat(2999))
                .forward(scope, 2)
                .asLong())
        .isEqualTo(6000);
    assertThat(
            compile("def forward(self): return " + "(".repeat(100_000) + "1" + ")".repeat(100_000))
                .forward(scope)
                .asLong())
        .isOne();
    assertThatIllegalArgumentException()
        .isThrownBy(() -> TorchModel.compile(" ".repeat(300_000)))
        .withMessageContaining("limit");
  }
}
