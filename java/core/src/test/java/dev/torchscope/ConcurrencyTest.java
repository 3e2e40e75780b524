package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Threads;
import java.nio.FloatBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ConcurrencyTest extends Balanced {
  /** Signals through element 0, then spins until element 1 is set. */
  private static final String WAITER =
      """
      def forward(self, flags):
          flags[0] = 1.0
          while float(flags[1]) == 0.0:
              pass
          return flags + 1
      """;

  private final ExecutorService threads = Executors.newCachedThreadPool();

  @AfterEach
  void stopThreads() {
    threads.shutdown();
  }

  private Future<TorchValue> start(TorchModel model, TensorScope owner, Tensor flags)
      throws InterruptedException {
    Future<TorchValue> call = threads.submit(() -> model.forward(owner, flags));
    await(() -> flags.toFloatArray()[0] == 1);
    return call;
  }

  private Tensor flags() {
    return scope.tensor(new float[2]);
  }

  private static void release(Tensor flags) {
    flags.copyFrom(1, FloatBuffer.wrap(new float[] {1}));
  }

  /** Once such calls have proved brief, their kernels run on this stack. */
  @ParameterizedTest
  @ValueSource(strings = {"depthwise", "unet", "decoder", "recurrent"})
  void theSmallestStackIsEnough(String name) throws Exception {
    String file = "architectures/" + name + "-traced.pt";
    TorchModel model = load(file);
    Case example = Case.of(Fixtures.path(file)).getFirst();
    example.verify(model, Case.TOLERANCE);
    Object[] arguments = example.arguments(scope);
    FutureTask<Void> calls =
        new FutureTask<>(
            () -> IntStream.range(0, 50).forEach(call -> model.forward(scope, arguments).close()),
            null);
    Thread.ofPlatform().stackSize(1).start(calls);
    calls.get();
    assertThat(model.metrics().succeeded()).isGreaterThan(50);
  }

  @Test
  void closingTheScopeCancelsItsCall() throws InterruptedException {
    TensorScope request = scope.child(ScopeOptions.defaults().withName("request"));
    Future<TorchValue> call = start(compile(WAITER), request.child(), flags());
    request.close();
    assertThatThrownBy(call::get).hasCauseInstanceOf(CallCancelledException.class);
  }

  @Test
  void aTimeoutStopsTheCallAndCoversChildren() {
    TorchModel model = compile(WAITER);
    TensorScope timed = scope.child(ScopeOptions.defaults().withTimeout(Duration.ofMillis(500)));
    Tensor early = timed.scalar(5L);
    TensorScope child = timed.child(ScopeOptions.defaults().withTimeout(Duration.ofDays(365_000)));
    assertThatExceptionOfType(DeadlineExceededException.class)
        .isThrownBy(() -> model.forward(child, flags()));
    assertThatExceptionOfType(DeadlineExceededException.class).isThrownBy(() -> timed.scalar(1));
    assertThat(early.toLongArray()).containsExactly(5);
  }

  @Test
  void aLoopInAForkedTaskCanBeStopped() throws InterruptedException {
    TorchModel model =
        compile(
            WAITER.replace("forward", "wait")
                + "def forward(self, x): return torch.jit.fork(self.wait, x)");
    TensorScope request = scope.child();
    Future<TorchValue> call = start(model, request, flags());
    request.close();
    assertThatThrownBy(call::get).hasCauseInstanceOf(CallCancelledException.class);
  }

  @Test
  void aCallWithNoLoopStopsAtItsNextAllocation() {
    // Many minutes of work.
    TorchModel model =
        compile("def forward(self, x):\n" + "  x = x @ x\n".repeat(2000) + "  return x");
    TensorScope timed = scope.child(ScopeOptions.defaults().withTimeout(Duration.ofMillis(200)));
    assertThatExceptionOfType(DeadlineExceededException.class)
        .isThrownBy(() -> model.forward(timed, scope.zeros(DType.FLOAT32, 3000, 3000)));
  }

  @Test
  void closingTheModelOrAnInputLetsTheCallFinish() throws Exception {
    TorchModel model = TorchModel.compile(WAITER);
    Tensor input = flags();
    Tensor control = scope.keep(input);
    Future<TorchValue> call = start(model, scope, input);
    model.close();
    input.close();
    release(control);
    assertThat(call.get().asTensor().toFloatArray()).containsExactly(2, 2);
  }

  @Test
  void aModelThatKeepsNoStateRunsConcurrentlyAndASmallCallPassesLongOnes() throws Exception {
    TorchModel model = compile(WAITER);
    List<Tensor> flags = List.of(flags(), flags());
    List<Future<TorchValue>> calls =
        List.of(start(model, scope, flags.get(0)), start(model, scope, flags.get(1)));
    assertThat(compile("def forward(self): return 1").forward(scope).asLong()).isOne();
    flags.forEach(ConcurrencyTest::release);
    for (Future<TorchValue> call : calls) {
      assertThat(call.get().asTensor().toFloatArray()).containsExactly(2, 2);
    }
  }

  @Test
  void aCallThatWaitsForAWorkerCanBeCancelledOrTimeOut() throws Exception {
    TorchModel model = compile(WAITER);
    TensorScope crowd = scope.child();
    List<Future<TorchValue>> calls =
        Stream.generate(this::flags)
            .limit(4L * Runtime.getRuntime().availableProcessors() + 8)
            .map(flags -> threads.submit(() -> model.forward(crowd, flags)))
            .toList();
    TensorScope timed = scope.child(ScopeOptions.defaults().withTimeout(Duration.ofMillis(500)));
    assertThatExceptionOfType(DeadlineExceededException.class)
        .isThrownBy(() -> model.forward(timed, flags()));
    crowd.close();
    calls.forEach(
        call -> assertThatThrownBy(call::get).hasCauseInstanceOf(CallCancelledException.class));
  }

  @Test
  void aModelThatChangesItselfIsSafeFromManyThreads() throws Exception {
    TorchModel model = load("stateful.pt");
    Set<Long> counts = ConcurrentHashMap.newKeySet();
    Threads.run(
        8,
        thread -> {
          for (int i = 0; i < 1000; i++) {
            try (TensorScope request = TensorScope.open()) {
              TorchValue result = model.forward(request, request.scalar(1f));
              long count = result.get(0).asLong();
              counts.add(count);
              assertThat(result.get(1).asTensor().toFloatArray()[999]).isEqualTo((float) count);
              assertThat(result.get(2).get(result.get(2).size() - 1).asLong()).isEqualTo(count);
            }
          }
        });
    assertThat(counts).hasSize(8000);
    assertThat(model.attribute(scope, "count").asLong()).isEqualTo(8000);
  }

  @Test
  void everyThreadRunsInEvalAndInferenceMode() throws Exception {
    TorchModel model =
        compile(
            """
            def forward(self, x):
                before = torch.is_grad_enabled()
                torch.set_grad_enabled(True)
                return before or self.training or not (x + 1).is_inference()
            """);
    Threads.run(
        4,
        thread ->
            IntStream.range(0, 20)
                .forEach(
                    i -> assertThat(model.forward(scope, scope.scalar(1f)).asBoolean()).isFalse()));
  }

  @Test
  void aSwappedModelIsFreedWithItsLastPin() {
    try (ModelHolder holder = new ModelHolder(Fixtures.load("values.pt"))) {
      TensorScope request = scope.child();
      TorchModel pinned = holder.pin(request);
      holder.swap(TorchModel.compile("def forward(self): return 2"));
      assertThat(holder.pin(scope).forward(scope).asLong()).isEqualTo(2);
      assertThat(pinned.attribute(request, "threshold").asDouble()).isEqualTo(0.25);
      assertThat(NativeMemory.modelBytes()).isEqualTo(16);
      request.close();
      assertThat(NativeMemory.outstandingBytes()).isZero();
      assertThatIllegalStateException().isThrownBy(() -> holder.pin(request));
    }
  }
}
