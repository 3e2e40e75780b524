package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gate;
import dev.torchscope.support.Host;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** A call in a batch has the outcome that it would have alone. */
class BatchTest extends Balanced {
  private static final int WIDTH = 16;
  private static final int LAYERS = 16;

  private enum Fate {
    PLAIN(null),
    NOT_A_NUMBER(null),
    BAD_INDEX(ModelExecutionException.class),
    LIMIT(MemoryLimitException.class),
    DEADLINE(DeadlineExceededException.class),
    CANCELLED(CancellationException.class),
    CLOSED(CallCancelledException.class);

    final Class<?> failure;

    Fate(Class<?> failure) {
      this.failure = failure;
    }

    /** Whether the call may end before its fate reaches it. */
    boolean isARace() {
      return this == DEADLINE || this == CANCELLED || this == CLOSED;
    }
  }

  private record Request(
      Fate fate, Tensor rows, TensorScope scope, CompletableFuture<TorchValue> result) {}

  /** Layers with each kind of epilogue, a step that mixes a call's rows, and a lookup half way. */
  private TorchModel model(Precision precision) {
    StringBuilder source = new StringBuilder("  def forward(self, x: Tensor, index: Tensor):\n");
    for (int layer = 0; layer < LAYERS; layer++) {
      source.append(
          """
              h = torch.%s(torch.linear(x, self.widening))
              x = torch.add(torch.linear(h, self.narrowing, self.bias0), x)
              x = torch.sub(torch.layer_norm(x, [16]), torch.mean(x, [0]), alpha=0.1)
          """
              .formatted(layer % 2 == 0 ? "relu" : "gelu"));
      if (layer == LAYERS / 2) {
        source.append("    x = torch.add(x, torch.index_select(self.matrix0, 0, index))\n");
      }
    }
    ModelOptions options = ModelOptions.defaults().withPrecision(precision);
    return own(TorchModel.load(Fixtures.withMethods(source + "    return (x, index)\n"), options));
  }

  @ParameterizedTest
  @EnumSource
  void noCallIsTouchedByAnothersFate(Precision precision) throws InterruptedException {
    TorchModel model = model(precision);
    Random random = new Random(1);
    Tensor index = scope.tensor(new long[] {3});
    for (int round = 0; round < 20 / Host.SLOWDOWN; round++) {
      List<Request> requests = new ArrayList<>();
      IntStream.range(0, 40).forEach(_ -> requests.add(send(model, random, index)));
      for (Request request : requests) {
        switch (request.fate) {
          case CANCELLED -> request.result.cancel(true);
          case CLOSED -> request.scope.close();
          default -> {}
        }
      }
      List<Throwable> failures =
          requests.stream()
              .map(request -> request.result.handle((_, failure) -> failure).join())
              .toList();
      await(() -> model.metrics().running() + model.metrics().queued() == 0);
      IntStream.range(0, requests.size())
          .forEach(at -> check(model, requests.get(at), failures.get(at), index));
    }
    assertThat(model.metrics().batchedCalls()).isGreaterThan(2 * model.metrics().batches());
  }

  @Test
  void callsThatFitTheirScopeOneAfterAnotherDoNotFailTogether() {
    TorchModel model = model(Precision.FULL);
    // A call's widest layer takes 224 KiB.
    TensorScope shared = scope.child(ScopeOptions.defaults().withLimit(Gate.CROWD * (256L << 10)));
    Object[] arguments = {scope.zeros(DType.FLOAT32, 7, WIDTH), scope.tensor(new long[] {3})};
    IntStream.range(0, 10).forEach(_ -> model.forward(shared, arguments));
    List<CompletableFuture<TorchValue>> calls =
        IntStream.range(0, 100).mapToObj(_ -> model.forwardAsync(shared, arguments)).toList();
    assertThat(calls).allSatisfy(call -> assertThat(call.join().size()).isEqualTo(2));
  }

  private Request send(TorchModel model, Random random, Tensor index) {
    Fate fate =
        random.nextBoolean() ? Fate.PLAIN : Fate.values()[random.nextInt(Fate.values().length)];
    int rows = 1 + random.nextInt(7);
    float[] values = new float[rows * WIDTH];
    for (int at = 0; at < values.length; at++) {
      values[at] = fate == Fate.NOT_A_NUMBER && at == 5 ? Float.NaN : (float) random.nextGaussian();
    }
    Tensor input = scope.tensor(values, rows, WIDTH);
    TensorScope own =
        scope.child(
            switch (fate) {
              case LIMIT -> ScopeOptions.defaults().withLimit(10_000);
              case DEADLINE ->
                  ScopeOptions.defaults().withTimeout(Duration.ofMillis(1 + random.nextInt(60)));
              default -> ScopeOptions.defaults().withLimit(1 << 20);
            });
    Tensor wanted = fate == Fate.BAD_INDEX ? scope.tensor(new long[] {WIDTH}) : index;
    return new Request(fate, input, own, model.forwardAsync(own, input, wanted));
  }

  private void check(TorchModel model, Request request, Throwable failure, Tensor index) {
    try (TensorScope own = request.scope;
        TensorScope alone = scope.child()) {
      if (failure != null || !request.fate.isARace()) {
        assertThat(failure == null ? null : failure.getClass())
            .as(request.fate.name())
            .isEqualTo(request.fate.failure);
      }
      if (failure == null && own.isOpen()) {
        byte[] bits = request.result.join().get(0).asTensor().toByteArray();
        assertThat(bits)
            .isEqualTo(model.forward(alone, request.rows, index).get(0).asTensor().toByteArray());
        // Its result's storage, and that of the index.
        assertThat(own.bytes()).isEqualTo(bits.length + Long.BYTES);
      }
    }
  }
}
