package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import dev.torchscope.Args;
import dev.torchscope.DType;
import dev.torchscope.DeadlineExceededException;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.ModelLoadException;
import dev.torchscope.ModelOptions;
import dev.torchscope.NativeMemory;
import dev.torchscope.ScopeOptions;
import dev.torchscope.Tensor;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import dev.torchscope.support.Threads;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * AOTInductor packages, compiled on this machine. Row r of the small one's table is 4r to 4r + 3.
 */
class PackageTest extends Balanced {
  private static final Path NESTED = Fixtures.exported("packages/nested.pt2");
  private static final ModelOptions TRUSTED = ModelOptions.defaults().withTrustedInputs(true);

  private Args arguments(Tensor ids, Tensor mask) {
    return arguments(ids, mask, scope.tensor(new float[] {10, 0, 20, 0}));
  }

  private Args arguments(Tensor ids, Tensor mask, Tensor whole) {
    return Args.of(ids, Map.of("pair", List.of(scope.tensor(new float[] {1, 2}), whole)), null)
        .with("mask", mask);
  }

  private Args valid() {
    return arguments(scope.tensor(new long[] {0, 3}, 1, 2), scope.tensor(new float[] {0, 1}, 1, 2));
  }

  @Tag("real")
  @Test
  void takesAndReturnsNestedValuesThatOutliveIt() {
    TorchModel model = own(TorchModel.load(NESTED, TRUSTED));
    assertThat(model.bytes())
        .isBetween(400_004L, 400_100L)
        .isEqualTo(NativeMemory.outstandingBytes());
    TorchValue result = model.forward(scope, valid());
    model.close();

    assertThat(result.keys()).containsExactly("rows", "rest");
    assertThat(result.get("rows").asTensor().toFloatArray())
        .containsExactly(0, 0, 0, 0, 24, 26, 28, 30);
    assertThat(result.get("rest").get(0).asTensor().toFloatArray()).containsExactly(11, 22);
    assertThat(result.get("rest").get(1).isNone()).isTrue();
    assertThat(result.get("rest").get(3).asTensor().toFloatArray()).endsWith(99_999);
  }

  @Tag("real")
  @Test
  void anInputInAnotherLayoutGivesTheRightValues() {
    Tensor ids =
        compile("def forward(self): return torch.tensor([[0, 1], [2, 3]]).t()")
            .forward(scope)
            .asTensor();
    TorchValue result =
        own(TorchModel.load(NESTED, TRUSTED))
            .forward(scope, arguments(ids, scope.tensor(new float[] {0, 1, 0, 0}, 2, 2)));
    assertThat(result.get("rows").asTensor().copyTo(4, FloatBuffer.allocate(2)).array())
        .containsExactly(16, 18);
  }

  @Tag("real")
  @Test
  void aWrongInputIsAnException() {
    TorchModel model = own(TorchModel.load(NESTED, TRUSTED));
    Tensor ids = scope.zeros(DType.INT64, 2, 5);
    Tensor mask = scope.zeros(DType.FLOAT32, 2, 5);
    Map.of(
            "'arg1' expects a dense tensor of INT64", arguments(mask, mask),
            "expects shape [1 to 4096, 1 to 128], got [10]",
                arguments(scope.zeros(DType.INT64, 10), mask),
            "got [2, 129]", arguments(scope.zeros(DType.INT64, 2, 129), mask),
            "'mask' has shape [2, 4], but the other sizes call for 5",
                arguments(ids, scope.zeros(DType.FLOAT32, 2, 4)),
            "call for 4 in dimension 0", arguments(ids, mask, scope.zeros(DType.FLOAT32, 6)),
            "'arg2' expects {\"pair\": [Tensor, Tensor]}", Args.of(ids, mask, null, mask),
            "fixed when the package was exported",
                Args.of(ids, Map.of("pair", List.of(mask, mask)), 3, mask),
            "'mask' is missing", Args.of(ids, mask, null))
        .forEach((problem, args) ->
            assertThatIllegalArgumentException()
                .isThrownBy(() -> model.forward(scope, args))
                .withMessageContainingAll(problem, "Signature: forward("));
  }

  @Tag("real")
  @Test
  void limitsAndTimeoutsApply() {
    TorchModel model = own(TorchModel.load(NESTED, TRUSTED));
    Args large =
        arguments(scope.zeros(DType.INT64, 4096, 128), scope.zeros(DType.FLOAT32, 4096, 128));
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(
            () -> model.forward(scope.child(ScopeOptions.defaults().withLimit(1 << 20)), large));
    assertThatExceptionOfType(DeadlineExceededException.class)
        .isThrownBy(() ->
            model.forward(scope.child(ScopeOptions.defaults().withTimeout(Duration.ZERO)), large));
  }

  @Tag("real")
  @Test
  void oneThatWritesItsBufferIsSafeFromManyThreads() throws Exception {
    TorchModel model = own(TorchModel.load(NESTED, TRUSTED));
    Set<Float> counts = ConcurrentHashMap.newKeySet();
    Args args = valid();
    Threads.run(
        4,
        thread ->
            Scenarios.requests(
                100,
                request ->
                    counts.add(
                        model
                            .forward(request, args)
                            .get("rest")
                            .get(2)
                            .asTensor()
                            .toFloatArray()[0])));
    assertThat(counts).hasSize(400);
  }

  @Tag("real")
  @ParameterizedTest
  @CsvSource({
    "x86_64, aarch64, another processor",
    "AVX, AVX9000 AVX, it needs avx9000",
    "AOTI_CPU_ISA, OTHER, incompatible PyTorch",
    "aoti_torch_empty_strided, aoti_torch_empty_strideX, incompatible PyTorch",
    "\"cpu\", \"cuda\", compiled for cuda"
  })
  void oneThatCannotRunHereSaysWhy(String original, String edited, String cause) {
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() ->
            TorchModel.load(
                Fixtures.edited(
                    NESTED,
                    (name, content) ->
                        name.endsWith(original.startsWith("aoti_") ? ".so" : ".json")
                            ? content.replace(original, edited)
                            : content),
                TRUSTED))
        .withMessageContaining(cause);
  }

  @Tag("real")
  @Test
  void loadingAndClosingIsFlat() throws IOException {
    Args args = valid();
    assertCyclesAreFlat(NESTED, model -> model.forward(scope, args).close());
  }

  @Tag("realPackages")
  @ParameterizedTest
  @ValueSource(strings = {"resnet50-package.pt2", "minilm-package.pt2"})
  void realModelsMatchPyTorchFromSeveralThreadsAndLeaveNothingBehind(String name) throws Exception {
    Path file = Fixtures.exported("real_packages/" + name);
    List<Case> cases = Case.of(file);
    // Only MiniLM looks anything up.
    try (TorchModel model =
        TorchModel.load(file, TRUSTED.withTrustedInputs(name.startsWith("minilm")))) {
      Threads.run(3, thread -> cases.forEach(each -> each.verify(model, Case.TOLERANCE)));
    }
    Object[] arguments = cases.get(1).arguments(scope);
    assertCyclesAreFlat(file, model -> model.forward(scope, arguments).close());
  }

  private static void assertCyclesAreFlat(Path file, Consumer<TorchModel> use) throws IOException {
    IntConsumer cycle =
        number -> {
          try (TorchModel model = TorchModel.load(file, TRUSTED)) {
            use.accept(model);
          }
          NativeMemory.trim();
        };
    IntStream.range(0, 10).forEach(cycle);
    long mappings = libraryMappings();
    long temporaryFiles = temporaryFiles();
    Gauges.assertFlat(
        "200 cycles of " + file.getFileName(),
        40 * Gauges.MIB,
        () -> IntStream.range(0, 200).forEach(cycle));
    assertThat(libraryMappings()).isEqualTo(mappings);
    assertThat(temporaryFiles()).isEqualTo(temporaryFiles);
  }

  private static long libraryMappings() throws IOException {
    return Files.readAllLines(Path.of("/proc/self/maps")).stream()
        .filter(line -> line.contains("aotinductor"))
        .count();
  }

  /** libtorch unpacks each package into a folder of its own. */
  private static long temporaryFiles() throws IOException {
    try (Stream<Path> folders = Files.list(Path.of("/tmp"))) {
      return folders
          .filter(folder ->
              Stream.of("nested", "resnet50-package", "minilm-package")
                  .map(folder::resolve)
                  .anyMatch(Files::exists))
          .count();
    }
  }
}
