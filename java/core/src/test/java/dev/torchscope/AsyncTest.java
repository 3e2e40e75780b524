package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gate;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Futures, and how a caller waits. */
class AsyncTest extends Balanced {
  private final Gate gate = Gate.shut(scope);
  private final TorchModel model = compile(Gate.WAITER);

  private CompletableFuture<TorchValue> start(TensorScope owner, double value) {
    return model.forwardAsync(owner, gate.tensor(), value);
  }

  private static float number(TorchValue result) {
    return result.asTensor().toFloatArray()[0];
  }

  @Test
  void eachFutureGetsItsOwnResultThoughTheModelAndTheInputAreClosed() {
    Tensor input = scope.keep(gate.tensor());
    List<CompletableFuture<Float>> results =
        IntStream.range(0, 100)
            .mapToObj(value -> model.forwardAsync(scope, input, value).thenApply(AsyncTest::number))
            .toList();
    model.close();
    input.close();
    assertThat(results).noneMatch(Future::isDone);
    gate.open();
    assertThat(results.stream().map(CompletableFuture::join))
        .isEqualTo(IntStream.range(0, 100).mapToObj(value -> (float) value).toList());
  }

  @Test
  void everyFailureIsTheFutures() {
    assertThat(model.callAsync(scope, "missing").exceptionNow())
        .isInstanceOf(IllegalArgumentException.class);
    assertThatThrownBy(model.forwardAsync(scope, scope.zeros(DType.FLOAT32, 2), 1)::join)
        .hasCauseInstanceOf(ModelExecutionException.class);
    TensorScope timed = scope.child(ScopeOptions.defaults().withTimeout(Duration.ofMillis(50)));
    assertThatThrownBy(start(timed, 1)::join).hasCauseInstanceOf(DeadlineExceededException.class);
  }

  @Test
  void cancellingOrTimingOutTheFutureStopsTheCall() throws InterruptedException {
    List<CompletableFuture<TorchValue>> calls =
        Stream.generate(() -> start(scope, 1)).limit(Gate.CROWD).toList();
    assertThatThrownBy(calls.getFirst().orTimeout(20, TimeUnit.MILLISECONDS)::join)
        .hasCauseInstanceOf(TimeoutException.class);
    calls.forEach(call -> call.cancel(false));
    await(() -> model.metrics().failed() == Gate.CROWD);
    await(() -> NativeMemory.openHandles() == 3);
    assertThat(NativeMemory.outstandingBytes()).isEqualTo(Float.BYTES);
  }

  @Test
  void theCallStopsBeforeACallbackOfItsCancellationRuns() {
    TorchModel sessions = load("sessions.pt");
    TorchValue session = sessions.forward(scope);
    CompletableFuture<TorchValue> endless =
        sessions.callAsync(scope, "step", session, gate.tensor());
    CompletableFuture<TorchValue> fallback =
        endless.exceptionally(
            _ -> sessions.call(scope, "step", session, Gate.opened(scope).tensor()));
    assertThat(endless.cancel(true)).isTrue();
    assertThat(fallback.join().asLong()).isEqualTo(2);
  }

  @Test
  void closingTheScopeFailsItsFutures() {
    TensorScope request = scope.child();
    List<CompletableFuture<TorchValue>> calls =
        Stream.generate(() -> start(request, 1)).limit(1000).toList();
    request.close();
    assertThat(calls)
        .allSatisfy(call ->
            assertThatThrownBy(call::join).hasCauseInstanceOf(CallCancelledException.class));
  }

  @Test
  void aResultThatNobodyTakesIsFreedWithItsScope() throws InterruptedException {
    TensorScope request = scope.child();
    CompletableFuture<TorchValue> ignored = start(request, 1);
    gate.open();
    await(ignored::isDone);
    assertThat(request.bytes()).isEqualTo(Float.BYTES);
    request.close();
    assertThat(NativeMemory.outstandingBytes()).isEqualTo(Float.BYTES);
  }

  @Test
  void aCallbackRunsOnAVirtualThreadAndMayCallTheModel() {
    CompletableFuture<Float> doubled =
        start(scope, 3)
            .thenApply(first -> {
              assertThat(Thread.currentThread().isVirtual()).isTrue();
              return number(model.forward(scope, first, 2));
            });
    gate.open();
    assertThat(doubled.join()).isEqualTo(6);
  }

  @Test
  void aLongChainOfTinyCallsNeedsNoDeepStack() {
    assertThat(countUp(compile("def forward(self, n: float): return n + 1"), 0).join())
        .isEqualTo(20_000);
  }

  private CompletableFuture<Double> countUp(TorchModel counter, double from) {
    return from == 20_000
        ? CompletableFuture.completedFuture(from)
        : counter.forwardAsync(scope, from).thenCompose(next -> countUp(counter, next.asDouble()));
  }

  @Test
  void aFullQueueRefusesAsynchronousCallsAtOnceAndBlockingOnesNever() throws Exception {
    TorchModel sessions =
        own(
            TorchModel.load(
                Fixtures.path("sessions.pt"), ModelOptions.defaults().withMaxQueued(2)));
    TorchValue session = sessions.forward(scope);
    List<CompletableFuture<TorchValue>> calls = new ArrayList<>();
    for (int queued = 0; queued <= 2; queued++) {
      calls.add(sessions.callAsync(scope, "step", session, gate.tensor()));
      Gate.awaitCalls(sessions, 1, queued);
    }
    assertThat(sessions.callAsync(scope, "step", session, gate.tensor()).exceptionNow())
        .isInstanceOf(OverloadedException.class)
        .hasMessageContainingAll("sessions.pt", "2 asynchronous", "withMaxQueued");
    calls.add(
        CompletableFuture.supplyAsync(() -> sessions.call(scope, "step", session, gate.tensor())));
    Gate.awaitCalls(sessions, 1, 3);
    gate.open();
    assertThat(calls).map(call -> call.join().asLong()).containsExactly(2L, 3L, 4L, 5L);
    assertThat(sessions.callAsync(scope, "step", session, gate.tensor()).join().asLong())
        .isEqualTo(6);
    assertThatIllegalArgumentException().isThrownBy(() -> ModelOptions.defaults().withMaxQueued(0));
  }

  @Test
  void waitingVirtualThreadsLeaveTheirCarriersFree() throws Exception {
    try (ExecutorService threads = Executors.newVirtualThreadPerTaskExecutor()) {
      List<Future<Float>> calls =
          Stream.generate(
                  () -> threads.submit(() -> number(model.forward(scope, gate.tensor(), 7))))
              .limit(500)
              .toList();
      threads.submit(gate::open).get();
      assertThat(calls).allSatisfy(call -> assertThat(call.get()).isEqualTo(7));
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void anInterruptCancelsRunningAndWaitingCallsAndKeepsTheFlag(boolean isVirtual) throws Exception {
    Thread.Builder kind = isVirtual ? Thread.ofVirtual() : Thread.ofPlatform();
    try (ExecutorService threads = Executors.newThreadPerTaskExecutor(kind.factory())) {
      Runnable call =
          () -> {
            assertThatExceptionOfType(CallCancelledException.class)
                .isThrownBy(() -> model.forward(scope, gate.tensor(), 1))
                .withMessageContaining("interrupted");
            assertThat(Thread.currentThread().isInterrupted()).isTrue();
          };
      List<Future<?>> calls =
          Stream.<Future<?>>generate(() -> threads.submit(call)).limit(Gate.CROWD).toList();
      await(() -> NativeMemory.openHandles() == 3 + Gate.CROWD);
      threads.shutdownNow();
      for (Future<?> each : calls) {
        each.get();
      }
    }
  }

  @Test
  void anInterruptedThreadStartsNoCall() {
    TorchModel stateful = load("stateful.pt");
    Thread.currentThread().interrupt();
    assertThatExceptionOfType(CallCancelledException.class)
        .isThrownBy(() -> stateful.forward(scope, scope.scalar(1f)));
    assertThat(Thread.interrupted()).isTrue();
    assertThat(stateful.attribute(scope, "count").asLong()).isZero();
  }
}
