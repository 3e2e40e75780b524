package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.support.Balanced;
import java.time.Duration;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class LimitTest extends Balanced {
  private static final String SCRATCH = "def forward(self, n: int): return torch.ones(n).sum()";

  private TensorScope limited(long bytes) {
    return scope.child(ScopeOptions.defaults().withName("resize").withLimit(bytes));
  }

  @Test
  void aScopeLimitCoversWhatIsHeldAndWorkingMemory() {
    TorchModel model = compile(SCRATCH);
    TensorScope limited = limited(3 << 20);
    Tensor held = limited.child().zeros(DType.UINT8, 2 << 20);
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(() -> model.forward(limited, 1 << 19))
        .withMessageStartingWith(
            "Scope \"resize\" needs 2.0 MiB more, but holds 2.0 MiB of its 3.0 MiB limit")
        .withMessageContaining("LimitTest.java:");
    assertThat(model.forward(scope, 1 << 19).asTensor().toFloatArray()).containsExactly(1 << 19);
    held.close();
    assertThat(model.forward(limited, 1 << 19).asTensor().toFloatArray()).containsExactly(1 << 19);
  }

  @Test
  void aKeptStorageIsChargedOnce() {
    TensorScope limited = limited(1000);
    Tensor tensor = scope.zeros(DType.UINT8, 1000);
    limited.keep(tensor);
    limited.keep(tensor);
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(() -> limited.keep(scope.scalar(true)));
  }

  @Test
  void anObjectIsChargedAsItGrows() {
    TorchModel model = load("values.pt");
    TensorScope limited = limited(1500);
    TorchValue state = model.call(limited, "start", scope.scalar(0f));
    model.call(limited, "add", state, scope.tensor(new float[250]));
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(() -> limited.tensor(new float[250]));
    state.close();
    assertThat(limited.tensor(new float[375]).elementCount()).isEqualTo(375);
  }

  @Test
  void packedWeightsAreTheModels() {
    // The layer's weights take 2 MiB, and packing them happens in this call.
    TensorScope limited = limited(200_000);
    Tensor result =
        load("pitfalls.pt")
            .call(limited, "linear", limited.zeros(DType.FLOAT32, 1, 16, 16, 32))
            .asTensor();
    assertThat(result.shape()).containsExactly(4096);
  }

  @Test
  void theProcessLimitNamesTheLargestHolders() {
    TorchModel model = compile(SCRATCH);
    long before = NativeMemory.limit();
    scope.zeros(DType.UINT8, 6 << 20);
    NativeMemory.setLimit(8 << 20);
    try {
      assertThatExceptionOfType(MemoryLimitException.class)
          .isThrownBy(() -> model.forward(scope, 1 << 20))
          .withMessageContainingAll(
              "needs 4.0 MiB more", "8.0 MiB limit", "Largest holders: Scope \"test\", 6.0 MiB");
      assertThat(model.forward(scope, 1000).asTensor().toFloatArray()).containsExactly(1000);
    } finally {
      NativeMemory.setLimit(before);
    }
  }

  @Test
  void byDefaultAnOversizedRequestIsAnException() {
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(() -> compile(SCRATCH).forward(scope, 1L << 42))
        .withMessageContaining("NativeMemory.setLimit");
  }

  @Test
  void aResultOfSharedListsIsChargedAsItIsWrittenOut() {
    TorchModel model = compile("def forward(self, n: int): return [[[0] * n] * n] * n");
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(() -> model.forward(limited(1 << 20), 500));
  }

  @Test
  void listsAndStringsThatAreDroppedStopCounting() {
    TorchModel model =
        compile(
            """
            def forward(self, n: int):
              queue: List[str] = []
              for i in range(n):
                queue.append(str([i] * 100))
                if len(queue) > 50:
                  queue.pop(0)
                scratch = [torch.ones(1 << 14) for _ in range(20)]
              return len(queue)
            """);
    assertThat(model.forward(limited(3 << 20), 10_000).asLong()).isEqualTo(50);
  }

  @Test
  void deadContainersDoNotKeepTheirTensors() {
    TorchModel model =
        compile(
            """
            def forward(self, n: int):
              alive = [[i] * 20 for i in range(300)]
              for _ in range(n):
                views = torch.ones(16, 1 << 14).unbind(0)
                entry: Dict[str, Any] = {'views': views}
                entries = [entry]
              return len(alive)
            """);
    assertThat(model.forward(limited(4 << 20), 200).asLong()).isEqualTo(300);
  }

  /** Copying the list in each turn would outlast the timeout on every test. */
  @Test
  void concatenationStillReusesItsFirstList() {
    TorchModel model =
        compile(
            """
            def forward(self, n: int):
              l = [0]
              for i in range(n):
                l = l + [i]
              return len(l)
            """);
    assertThat(model.forward(limited(64 << 20), 1_000_000).asLong()).isEqualTo(1_000_001);
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(() -> model.forward(limited(8 << 20), 1_000_000));
  }

  @Test
  void anObjectsStringsAreChargedAsTheyGrow() {
    TorchModel model = load("objects.pt");
    TensorScope limited = limited(4 << 20);
    TorchValue cache = model.call(limited, "cache", 0);
    String note = "x".repeat(1000);
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(
            () -> IntStream.range(0, 5000).forEach(i -> model.call(limited, "note", cache, note)));
    cache.close();
    assertThat(limited.zeros(DType.UINT8, 4 << 20).elementCount()).isEqualTo(4 << 20);
  }

  @Test
  void aTimeoutStopsARecurrentLayerOnAnEmptyBatch() {
    TorchModel model =
        compile(
            "def forward(self, x): return torch.gru(x, torch.zeros(100, 0, 2), [torch.ones(6, 2)] *"
                + " 200, False, 100, 0., False, False, True)[0]");
    Tensor input = scope.zeros(DType.FLOAT32, 0, 500_000, 2);
    TensorScope hurried = scope.child(ScopeOptions.defaults().withTimeout(Duration.ofMillis(200)));
    assertThatExceptionOfType(DeadlineExceededException.class)
        .isThrownBy(() -> model.forward(hurried, input));
  }

  @Test
  void trimEmptiesThePool() {
    scope.zeros(DType.UINT8, 8 << 20).close();
    assertThat(NativeMemory.pooledBytes()).isGreaterThanOrEqualTo(8 << 20);
    NativeMemory.trim();
    assertThat(NativeMemory.pooledBytes()).isZero();
  }
}
