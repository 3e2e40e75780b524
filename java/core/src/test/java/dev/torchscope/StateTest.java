package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Threads;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** State that a model changes in ways that are easy to miss. */
class StateTest extends Balanced {
  private static final int THREADS = 8;
  private static final int CALLS = 2000;

  private static void fromManyThreads(Consumer<TensorScope> request) throws Exception {
    Threads.run(
        THREADS,
        thread -> {
          for (int call = 0; call < CALLS; call++) {
            try (TensorScope scope = TensorScope.open()) {
              request.accept(scope);
            }
          }
        });
  }

  @Test
  void eachCallHasItsOwnDefaults() throws Exception {
    TorchModel model =
        compile("def forward(self, xs: List[int] = [0]):\n  xs.append(1)\n  return len(xs)");
    fromManyThreads(request -> assertThat(model.forward(request).asLong()).isEqualTo(2));
  }

  @Test
  void aWithBlockChangesStateUnderTheLock() throws Exception {
    TorchModel model = load("objects.pt");
    fromManyThreads(request -> model.call(request, "enter"));
    assertThat(model.call(scope, "exits").asLong()).isEqualTo(THREADS * CALLS);
    assertThat(model.call(scope, "enter").asLong()).isEqualTo(THREADS * CALLS + 1);
  }

  @Test
  void sortingChangesStateUnderTheLock() throws Exception {
    TorchModel model = load("objects.pt");
    long each = model.call(scope, "comparisons").asLong();
    fromManyThreads(request -> model.call(request, "comparisons"));
    assertThat(model.call(scope, "comparisons").asLong()).isEqualTo(each * (THREADS * CALLS + 2));
  }

  /** A result is a copy only if the write was seen, so the first one shows whether it was. */
  @ParameterizedTest
  @ValueSource(
      strings = {
        "torch.to_dense(t)",
        "torch.dequantize(t)",
        "torch.conj_physical(t)",
        "torch.cartesian_prod([t])",
        "torch.flatten_dense_tensors([t])",
        "torch.lift(t)",
        "torch.get({'other': torch.zeros([1])}, 'key', t)",
        "torch.einsum('i->i', [t])",
        "torch._unsafe_view(t, [16])",
        "torch.set_(torch.zeros([1]), t)",
        "torch.wait(fork(self.own))",
        "{'key': (t, 1)}['key'][0]"
      })
  void aWriteThroughAnUndeclaredAliasIsSeen(String alias) {
    String methods =
        """
          def own(self) -> Tensor:
            return self.bias0
          def forward(self) -> Tensor:
            t = self.bias0
            torch.add_(%s, 1)
            return t
        """
            .formatted(alias);
    TorchModel model = own(TorchModel.load(Fixtures.withMethods(methods)));
    Tensor first = model.forward(scope).asTensor();
    float[] before = first.toFloatArray();
    model.forward(scope);
    assertThat(first.toFloatArray()).isEqualTo(before);
  }

  /** A result shares the model's storage only if no method is taken to write to that. */
  @ParameterizedTest
  @ValueSource(
      strings = {
        "torch.linear(x, self.matrix0)",
        "torch.einsum('i,ij->j', [x, self.matrix0])",
        "torch.type_as(torch.neg(x), self.matrix0)",
        "torch.exp(self.bias1)"
      })
  void aWriteToANewTensorIsNoWriteToTheModel(String fresh) {
    TorchModel model =
        own(
            TorchModel.load(
                Fixtures.withForward("return torch.add_(" + fresh + ", 1), self.bias0")));
    model.forward(scope, scope.zeros(DType.FLOAT32, 16));
    assertThat(NativeMemory.scopedBytes()).isEqualTo(2 * 16 * Float.BYTES);
  }

  @Test
  void readingAFieldDoesNotKeepItFromBeingResized() {
    TorchModel model = load("objects.pt");
    TorchValue cache = model.call(scope, "cache", 1);
    Tensor field = cache.get("items").get(0).asTensor();
    Tensor result = model.call(scope, "first", cache).asTensor();
    assertThat(cache.get("notes").size()).isZero();
    model.call(scope, "resize", cache, 3);
    assertThat(List.of(field, result))
        .allSatisfy(old -> assertThat(old.toFloatArray()).containsExactly(1));
    assertThat(cache.get("items").get(0).asTensor().toFloatArray()).containsExactly(3, 3, 3);
  }

  /** In quadratic time this would outlast the timeout on every test. */
  @Test
  void anObjectWithManyTensorsIsRead() {
    TorchValue cache = load("objects.pt").call(scope, "cache", 200_000);
    for (int read = 0; read < 2; read++) {
      assertThat(cache.get("items").size()).isEqualTo(200_000);
    }
  }

  @Test
  void figuresHoldWhileAModelReplacesItsState() throws Exception {
    TorchModel model = load("objects.pt");
    AtomicBoolean isDone = new AtomicBoolean();
    Threads.run(
        2,
        thread -> {
          for (int call = 0; thread == 0 && call < 300; call++) {
            model.call(scope, "replace", 1 << 18).close();
          }
          isDone.compareAndSet(false, thread == 0);
          while (!isDone.get()) {
            try (TensorScope request = TensorScope.open()) {
              request.zeros(DType.UINT8, 100);
              assertThat(NativeMemory.scopedBytes()).isEqualTo(100);
            }
          }
        });
  }

  @Test
  void hooksOnTheRootRunAroundForwardAlone() {
    TorchModel model = load("hooks.pt");
    Tensor input = scope.tensor(new float[] {255, 510});
    // The inputs become [1, 4], whose double is added to them.
    TorchValue result = model.forward(scope, input);
    assertThat(result.get(0).asTensor().toFloatArray()).containsExactly(3, 12);
    assertThat(result.get(1).asTensor().toFloatArray()).containsExactly(15);
    assertThat(model.call(scope, "unhooked", input).asTensor().toFloatArray())
        .containsExactly(510, 1020);
    assertThat(model.attribute(scope, "calls").asLong()).isEqualTo(11);
    assertThat(model.methods())
        .map(MethodSignature::toString)
        .containsExactlyInAnyOrder(
            "forward(x: Tensor) -> Tuple[Tensor, Tensor]", "unhooked(x: Tensor) -> Tensor");
  }

  @Test
  void aHookThatReturnsNoneLeavesTheResult() {
    TorchModel model = load("hooks_on_two_arguments.pt");
    assertThat(model.forward(scope, scope.tensor(new float[] {1, 2}), 2).asTensor().toFloatArray())
        .containsExactly(-3, -6);
    assertThat(model.forward(scope, scope.scalar(5f), 2).asTensor().toFloatArray())
        .containsExactly(15);
  }
}
