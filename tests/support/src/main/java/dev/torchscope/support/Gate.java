package dev.torchscope.support;

import dev.torchscope.CallMetrics;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import java.nio.FloatBuffer;

/** A tensor that keeps calls running until a test opens it. */
public record Gate(Tensor tensor) {
  /** Returns {@code value} once its gate is open. It changes nothing, so it can be restarted. */
  public static final String WAITER =
      """
      def forward(self, gate, value: float):
          while float(gate) == 0.0:
              pass
          return gate * value
      """;

  /** More calls than ever run at once. */
  public static final int CROWD = 3 * Math.max(2, Runtime.getRuntime().availableProcessors()) + 1;

  public static Gate shut(TensorScope scope) {
    return new Gate(scope.scalar(0f));
  }

  public static Gate opened(TensorScope scope) {
    return new Gate(scope.scalar(1f));
  }

  public void open() {
    tensor.copyFrom(0, FloatBuffer.wrap(new float[] {1}));
  }

  /** Waits until a model has exactly this many calls in each state. */
  public static void awaitCalls(TorchModel model, int running, int queued)
      throws InterruptedException {
    Balanced.await(() -> {
      CallMetrics calls = model.metrics();
      return calls.running() == running && calls.queued() == queued;
    });
  }
}
