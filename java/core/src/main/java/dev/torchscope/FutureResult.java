package dev.torchscope;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadFactory;

/** Turns a call that has been started into a future. */
final class FutureResult {
  private static final ThreadFactory THREADS =
      Thread.ofVirtual().name("torchscope-async").factory();

  private FutureResult() {}

  /**
   * A virtual thread waits for the call as a blocking caller would, and runs the callbacks. It does
   * so even for a call that has ended, or a loop that is written with {@code thenCompose} would
   * overflow the stack.
   */
  @SuppressWarnings("FutureReturnValueIgnored") // The stage only cancels.
  static CompletableFuture<TorchValue> of(
      Call call, byte[] reply, TensorScope scope, Recording recording) {
    CompletableFuture<TorchValue> future = new CompletableFuture<>();
    long handle = Call.handleIn(reply);
    future.whenComplete((_, _) -> {
      if (handle != Native.NO_HANDLE && !call.hasEnded()) {
        Native.close(handle);
      }
    });
    Runnable complete =
        () -> {
          try {
            TorchValue result = Decoder.result(call.await(reply), scope);
            recording.end(null);
            if (!future.complete(result)) {
              result.close();
            }
          } catch (RuntimeException | Error failure) {
            recording.end(failure);
            future.completeExceptionally(failure);
          }
        };
    THREADS.newThread(complete).start();
    return future;
  }
}
