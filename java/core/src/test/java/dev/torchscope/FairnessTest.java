package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Gate;
import dev.torchscope.support.Threads;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.LongToDoubleFunction;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Who waits for whom. The long calls here never end by themselves, so no test needs a clock. */
class FairnessTest extends Balanced {
  private final Gate shut = Gate.shut(scope);
  private final Gate open = Gate.opened(scope);

  /** With 50 earlier calls, the long ones are taken for tiny and start on this thread. */
  @ParameterizedTest
  @ValueSource(ints = {0, 50})
  void aShortCallPassesLongOnesThatDifferOnlyInTheirValues(int earlierCalls) {
    TorchModel model = compile(Gate.WAITER);
    for (int call = 0; call < earlierCalls; call++) {
      model.forward(scope, open.tensor(), 1);
    }
    List<CompletableFuture<TorchValue>> calls =
        Stream.generate(() -> model.forwardAsync(scope, shut.tensor(), 3))
            .limit(4L * Gate.CROWD)
            .toList();
    for (int call = 0; call < 50; call++) {
      assertThat(model.forward(scope, open.tensor(), 2).asTensor().toFloatArray())
          .containsExactly(2);
    }
    assertThat(model.metrics().running()).isLessThan(Gate.CROWD);
    assertThat(calls).noneMatch(Future::isDone);
    shut.open();
    assertThat(calls)
        .allSatisfy(call -> assertThat(call.join().asTensor().toFloatArray()).containsExactly(3));
  }

  /** Only the caller's processor time shows where a call began, so it tries until that was here. */
  @Test
  void aCallThatWasTakenForABriefOneMovesToAWorkerAndCanBeInterrupted() throws Exception {
    TorchModel model =
        compile("def forward(self, a, b, ballast):\n  y = a @ b\n  return y" + " @ y".repeat(40));
    Tensor row = scope.zeros(DType.FLOAT32, 1, 4096);
    Tensor column = scope.zeros(DType.FLOAT32, 4096, 1);
    // With this, no call is tiny.
    Tensor ballast = scope.zeros(DType.FLOAT32, 40_000);
    ThreadMXBean threads = ManagementFactory.getThreadMXBean();
    Thread caller = Thread.currentThread();
    Duration spentHere = Duration.ZERO;
    for (int attempt = 0; attempt < 100 && spentHere.toMillis() < 20; attempt++) {
      Thread.sleep(100);
      for (int call = 0; call < 100; call++) {
        model.forward(scope, row, column, ballast).close();
      }
      AtomicBoolean isOver = new AtomicBoolean();
      Thread interrupter =
          Thread.ofPlatform()
              .daemon()
              .start(() -> {
                while (caller.getState() != Thread.State.WAITING && !isOver.get()) {
                  Thread.onSpinWait();
                }
                caller.interrupt();
              });
      long start = threads.getCurrentThreadCpuTime();
      Throwable failure = catchThrowable(() -> model.forward(scope, column, row, ballast));
      spentHere = Duration.ofNanos(threads.getCurrentThreadCpuTime() - start);
      boolean wasInterrupted = Thread.interrupted();
      isOver.set(true);
      assertThat(failure).isInstanceOf(CallCancelledException.class);
      assertThat(wasInterrupted).isTrue();
      interrupter.join();
    }
    assertThat(spentHere).isGreaterThanOrEqualTo(Duration.ofMillis(20));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"count.add_(1)", "torch.add(count, 1, out=count)", "[count][0].view(1).add_(1)"})
  void aCallThatWritesToItsInputRunsOnlyOnce(String write) {
    TorchModel model =
        compile(
            """
            def forward(self, count, turns):
                %s
                for _ in range(int(turns)):
                    pass
            """
                .formatted(write));
    for (int call = 0; call < 50; call++) {
      model.forward(scope, scope.scalar(0f), scope.scalar(1L));
    }
    List<Tensor> counts = Stream.generate(() -> scope.scalar(0f)).limit(Gate.CROWD).toList();
    counts.stream()
        .map(count -> model.forwardAsync(scope, count, scope.scalar(200_000L)))
        .toList()
        .forEach(CompletableFuture::join);
    assertThat(counts).allSatisfy(count -> assertThat(count.toFloatArray()).containsExactly(1));
  }

  @Test
  void aCallThatDrawsRandomNumbersRunsOnlyOnce() {
    TorchModel model =
        compile(
            """
            def seed(self):
                torch.manual_seed(7)
            def forward(self, turns):
                drawn = float(torch.rand(1))
                for _ in range(int(turns)):
                    pass
                return drawn
            """);
    LongToDoubleFunction draw =
        turns -> {
          model.call(scope, "seed");
          return model.forward(scope, scope.scalar(turns)).asDouble();
        };
    assertThat(
            LongStream.range(0, 51)
                .mapToDouble(call -> draw.applyAsDouble(call / 50 * 200_000))
                .distinct())
        .hasSize(1);
  }

  @Test
  void aWaitingCallThatCannotEndInTimeNeverRuns() throws Exception {
    TorchModel model = load("sessions.pt");
    TorchValue session = model.forward(scope);
    // This call takes over a second, and so the next ones are expected to.
    Gate slow = Gate.shut(scope);
    CompletableFuture<TorchValue> first = model.callAsync(scope, "step", session, slow.tensor());
    Gate.awaitCalls(model, 1, 0);
    Thread.sleep(1000);
    slow.open();
    first.join();

    CompletableFuture<TorchValue> second = model.callAsync(scope, "step", session, shut.tensor());
    TensorScope timed = scope.child(ScopeOptions.defaults().withTimeout(Duration.ofSeconds(1)));
    assertThatExceptionOfType(DeadlineExceededException.class)
        .isThrownBy(() -> model.call(timed, "step", session, open.tensor()))
        .withMessageContaining("was not started");
    shut.open();
    assertThat(second.join().asLong()).isEqualTo(3);
    assertThat(model.metrics().refused()).isOne();
  }

  @Test
  void aStatefulModelServesItsCallsInOrder() {
    TorchModel model = load("stateful.pt");
    List<CompletableFuture<TorchValue>> calls = new ArrayList<>();
    for (int call = 0; call < 1000; call++) {
      // Sizes that cost more or less, and have a history or none.
      calls.add(model.forwardAsync(scope, scope.zeros(DType.FLOAT32, call % 7 == 0 ? 1000 : 1)));
    }
    assertThat(calls.stream().map(call -> call.join().get(0).asLong()))
        .isEqualTo(LongStream.rangeClosed(1, 1000).boxed().toList());
  }

  @Test
  void callsOnDifferentObjectsRunSideBySide() throws InterruptedException {
    TorchModel model = load("sessions.pt");
    TorchValue busy = model.forward(scope);
    CompletableFuture<TorchValue> call = model.callAsync(scope, "step", busy, shut.tensor());
    Gate.awaitCalls(model, 1, 0);
    CompletableFuture<Integer> read = CompletableFuture.supplyAsync(() -> busy.get("steps").size());
    TorchValue other = model.forward(scope);
    assertThat(model.call(scope, "step", other, open.tensor()).asLong()).isEqualTo(2);
    assertThat(other.get("steps").size()).isEqualTo(2);
    shut.open();
    assertThat(List.of(call.join().asLong(), (long) read.join())).containsOnly(2L);
  }

  @ParameterizedTest
  @ValueSource(strings = {"twin", "wrap", "link", "keep", "attached"})
  void objectsThatShareAnythingTakeTurns(String way) throws InterruptedException {
    TorchModel model = load("sessions.pt");
    TorchValue first = way.equals("attached") ? model.call(scope, way) : model.forward(scope);
    TorchValue second =
        switch (way) {
          case "twin" -> model.call(scope, way, first);
          case "wrap" -> model.call(scope, "twin", model.call(scope, way, first).get("session"));
          case "link" -> {
            TorchValue other = model.forward(scope);
            model.call(scope, way, first, other);
            yield other;
          }
          case "keep" -> {
            model.call(scope, way, first);
            yield model.call(scope, "attached");
          }
          default -> model.call(scope, "own");
        };
    CompletableFuture<TorchValue> earlier = model.callAsync(scope, "step", first, shut.tensor());
    CompletableFuture<TorchValue> later = model.callAsync(scope, "step", second, open.tensor());
    Gate.awaitCalls(model, 1, 1);
    shut.open();
    assertThat(List.of(earlier, later)).map(call -> call.join().asLong()).containsExactly(2L, 3L);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"torch.ones(262144) for _ in range(5000)", "text + str(n) for n in range(50000)"})
  void atTheProcessLimitOnlyTheLargestCallFails(String hoard) throws Exception {
    TorchModel model =
        compile(
            """
            def oversized(self):
                text = "".ljust(50000)
                return len([%s])
            def small(self, x):
                return (x + 1) * 2
            """
                .formatted(hoard));
    long limit = NativeMemory.limit();
    NativeMemory.setLimit(128 << 20);
    AtomicBoolean isDone = new AtomicBoolean();
    try {
      Threads.run(
          3,
          thread -> {
            while (thread == 0 && !isDone.get()) {
              try (TensorScope request = TensorScope.open()) {
                model.call(request, "small", request.zeros(DType.FLOAT32, 3, 224, 224));
              }
            }
            for (int call = 0; thread > 0 && call < 30; call++) {
              assertThatThrownBy(() -> model.call(scope, "oversized"))
                  .isInstanceOf(MemoryLimitException.class);
            }
            isDone.set(true);
          });
    } finally {
      NativeMemory.setLimit(limit);
    }
  }
}
