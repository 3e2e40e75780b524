package dev.torchscope;

/**
 * How many threads libtorch uses within one call.
 *
 * <p>By default a call that runs alone gets the processors that the container allows, and
 * concurrent calls share them. {@code OMP_NUM_THREADS} has the effect of {@link #setPerCall}.
 */
public final class TorchThreads {
  private static final int MOST = 1024;

  private TorchThreads() {}

  /** Returns the threads that a call gets when it runs alone. */
  public static int perCall() {
    Native.load();
    return Native.threadsPerCall();
  }

  /**
   * Gives every call from now on this many threads, however many calls there are. Results then do
   * not depend on the load even in their last bits.
   *
   * @throws IllegalArgumentException if {@code threads} is not from 1 to 1024
   */
  public static void setPerCall(int threads) {
    if (threads < 1 || threads > MOST) {
      throw new IllegalArgumentException(
          "Threads per call are from 1 to " + MOST + ", not " + threads + ".");
    }
    Native.load();
    Native.setThreadsPerCall(threads);
  }
}
