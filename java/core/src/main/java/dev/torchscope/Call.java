package dev.torchscope;

import static java.util.Objects.requireNonNull;

import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * Waits in Java for a reply that native code could not give at once. A virtual thread that waits
 * here frees its carrier.
 */
final class Call {
  /** Who makes a call, in the order of the engine's {@code CallerKind}. */
  enum Kind {
    PLATFORM_THREAD,
    VIRTUAL_THREAD,
    ASYNC,
    PROFILER;

    static Kind ofCurrentThread() {
      return Thread.currentThread().isVirtual() ? VIRTUAL_THREAD : PLATFORM_THREAD;
    }
  }

  /** The same as in the engine's {@code wire.rs} and {@code completion.rs}. */
  private static final byte PENDING = -1;

  private static final int NO_ERROR = -1;

  private volatile @Nullable Thread waiter;

  /** Once the call has ended: its reply, or the message of its error. */
  private volatile byte @Nullable [] outcome;

  private int errorKind;

  /** The handle that cancels the call, or none if {@code reply} is already the final one. */
  static long handleIn(byte[] reply) {
    return reply[0] == PENDING ? new Decoder(reply, 1).number() : Native.NO_HANDLE;
  }

  static CallCancelledException interrupted() {
    return new CallCancelledException("The call's thread was interrupted.");
  }

  /**
   * Returns the final reply, given the first. An interrupt cancels the call, which still has to
   * stop before this returns.
   */
  byte[] await(byte[] reply) {
    long handle = handleIn(reply);
    if (handle == Native.NO_HANDLE) {
      return reply;
    }
    boolean wasInterrupted = false;
    waiter = Thread.currentThread();
    try {
      while (outcome == null) {
        LockSupport.park(this);
        if (Thread.interrupted()) {
          wasInterrupted = true;
          Native.close(handle);
        }
      }
    } finally {
      if (wasInterrupted) {
        Thread.currentThread().interrupt();
      }
      // This also brings over what the call has logged.
      Native.close(handle);
    }
    byte[] bytes = requireNonNull(outcome);
    if (errorKind == NO_ERROR) {
      return bytes;
    }
    RuntimeException failure = Native.exception(errorKind, bytes);
    throw wasInterrupted && failure instanceof CallCancelledException ? interrupted() : failure;
  }

  /** Called from Rust, on any thread. It must run none of the application's code. */
  void complete(byte[] bytes, int kind) {
    // It is called again if it throws, as on a full stack.
    if (outcome == null) {
      errorKind = kind;
      outcome = bytes;
    }
    LockSupport.unpark(waiter);
  }
}
