package dev.torchscope;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadFactory;
import org.jspecify.annotations.Nullable;

/**
 * The future of a call that has been started. Completing it from outside stops the call before any
 * callback runs, since a callback may wait for that call.
 */
final class FutureResult extends CompletableFuture<TorchValue> {
  private static final ThreadFactory THREADS =
      Thread.ofVirtual().name("torchscope-async").factory();

  private final long handle;
  private volatile boolean isAbandoned;

  private FutureResult(long handle) {
    this.handle = handle;
  }

  /**
   * A virtual thread waits for the call as a blocking caller would, and runs the callbacks. It does
   * so even for a call that has ended, or a loop that is written with {@code thenCompose} would
   * overflow the stack.
   */
  static FutureResult of(Call call, byte[] reply, TensorScope scope, Recording recording) {
    FutureResult future = new FutureResult(Call.handleIn(reply));
    THREADS.newThread(() -> future.follow(call, reply, scope, recording)).start();
    return future;
  }

  private void follow(Call call, byte[] reply, TensorScope scope, Recording recording) {
    try {
      TorchValue result = Decoder.result(call.await(reply), scope);
      recording.end(null);
      if (isAbandoned || !super.complete(result)) {
        result.close();
      }
    } catch (RuntimeException | Error failure) {
      recording.end(failure);
      if (!isAbandoned) {
        super.completeExceptionally(failure);
      }
    }
  }

  @Override
  public boolean cancel(boolean mayInterruptIfRunning) {
    abandon();
    return super.cancel(mayInterruptIfRunning);
  }

  @Override
  public boolean complete(@Nullable TorchValue value) {
    abandon();
    return super.complete(value);
  }

  @Override
  public boolean completeExceptionally(Throwable failure) {
    Objects.requireNonNull(failure);
    abandon();
    return super.completeExceptionally(failure);
  }

  private void abandon() {
    isAbandoned = true;
    Native.close(handle);
  }
}
