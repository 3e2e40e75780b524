package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.CallCancelledException;
import dev.torchscope.CallMetrics;
import dev.torchscope.DType;
import dev.torchscope.NativeMemory;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Threads;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Eight threads use, keep and close each other's scopes, tensors, models and futures at random. */
class ChaosTest {
  private static final int SLOTS = 8;
  private static final String SOURCE =
      """
      def forward(self, x):
          return x.abs(), [x]
      def slow(self, x):
          for _ in range(200):
              x = x.abs()
          return x, [x]
      """;

  private final AtomicReferenceArray<TensorScope> scopes = new AtomicReferenceArray<>(SLOTS);
  private final AtomicReferenceArray<Tensor> tensors = new AtomicReferenceArray<>(SLOTS);
  private final AtomicReferenceArray<TorchModel> models = new AtomicReferenceArray<>(SLOTS);
  private final AtomicReferenceArray<Future<?>> latest = new AtomicReferenceArray<>(SLOTS);
  private final AtomicInteger incomplete = new AtomicInteger();
  private final Map<String, LongAdder> outcomes = new ConcurrentHashMap<>();

  @Test
  void aMillionOperationsThrowOnlyWhatIsDocumented() throws Exception {
    try (TorchModel stateless = TorchModel.compile(SOURCE)) {
      for (int slot = 0; slot < SLOTS; slot++) {
        scopes.set(slot, TensorScope.open());
        tensors.set(slot, scopes.get(slot).scalar(7f));
        models.set(slot, scopes.get(slot).keep(stateless));
        latest.set(slot, new CompletableFuture<>());
      }
      Threads.run(
          8,
          thread -> {
            Random random = new Random(thread);
            IntStream.range(0, 125_000).forEach(i -> attempt(random, stateless));
          });
    }
    for (int slot = 0; slot < SLOTS; slot++) {
      scopes.get(slot).close();
      models.get(slot).close();
    }
    Balanced.await(() -> incomplete.get() == 0);
    // A call outlives its cancelled future until its next check.
    Balanced.await(() -> CallMetrics.all().isEmpty());
    Balanced.assertEmpty();
    assertThat(outcomes)
        .containsOnlyKeys(
            "done",
            "completed",
            "IllegalStateException",
            "CallCancelledException",
            "CancellationException");
    assertThat(outcomes.get("done").sum()).isGreaterThan(300_000);
  }

  private void attempt(Random random, TorchModel shared) {
    String outcome = "done";
    try {
      act(random, shared);
    } catch (IllegalStateException | CallCancelledException documented) {
      outcome = documented.getClass().getSimpleName();
    }
    count(outcome);
  }

  private void count(String outcome) {
    outcomes.computeIfAbsent(outcome, _ -> new LongAdder()).increment();
  }

  private Future<?> watch(CompletableFuture<TorchValue> call) {
    incomplete.incrementAndGet();
    var _ =
        call.thenAccept(
                result -> assertThat(result.get(0).asTensor().toFloatArray()).containsOnly(7))
            .whenComplete((_, failure) -> {
              count(failure == null ? "completed" : failure.getCause().getClass().getSimpleName());
              incomplete.decrementAndGet();
            });
    return call;
  }

  private void act(Random random, TorchModel shared) {
    TensorScope scope = scopes.get(random.nextInt(SLOTS));
    Tensor tensor = tensors.get(random.nextInt(SLOTS));
    TorchModel model = models.get(random.nextInt(SLOTS));
    int slot = random.nextInt(SLOTS);
    switch (random.nextInt(23)) {
      case 0 ->
          scopes
              .getAndSet(slot, random.nextInt(4) == 0 ? scope.child() : TensorScope.open())
              .close();
      case 1 ->
          List.<Runnable>of(scope::close, tensor::close, model::close).get(random.nextInt(3)).run();
      case 2, 3, 4 -> tensors.set(slot, scope.tensor(new float[] {7, 7}));
      case 5 -> tensors.set(slot, scope.keep(tensor));
      case 6 -> tensors.set(slot, tensor.to(scope, DType.FLOAT16));
      case 7, 8 ->
          models
              .getAndSet(
                  slot, random.nextInt(200) == 0 ? TorchModel.compile(SOURCE) : scope.keep(shared))
              .close();
      case 9, 10, 11, 12 -> {
        TorchValue result = model.call(scope, random.nextInt(20) == 0 ? "slow" : "forward", tensor);
        tensors.set(slot, scopes.get(slot).keep(result.get(1)).get(0).asTensor());
        assertThat(result.get(0).asTensor().toFloatArray()).containsOnly(7);
      }
      case 13 -> assertThat(scope.bytes() + model.bytes()).isNotNegative();
      case 14 ->
          assertThat(
                  random.nextInt(50) == 0
                      ? NativeMemory.report().scopedBytes()
                      : NativeMemory.openHandles())
              .isNotNegative();
      case 15, 16 ->
          latest.set(
              slot,
              watch(model.callAsync(scope, random.nextInt(20) == 0 ? "slow" : "forward", tensor)));
      case 17 -> latest.get(slot).cancel(true);
      default -> assertThat(tensor.toFloatArray()).containsOnly(7);
    }
  }
}
