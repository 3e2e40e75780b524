package dev.torchscope;

import java.util.List;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import org.jspecify.annotations.Nullable;

/**
 * The calls of the open models that have one name. The totals start when the first of them is
 * loaded, so they carry on across a hot swap.
 *
 * @param model the name from {@link ModelOptions#withName}, or else the file's path
 * @param queued the calls that are waiting now, for a worker or for the model's state
 * @param running the calls that are running now
 * @param succeeded the calls that have returned a result
 * @param failed the calls that have thrown or been cancelled, without those that were refused
 * @param refused the calls that a full queue or a deadline turned away before they ran
 * @param waitingNanos the time that calls have waited, added up as each wait ends
 * @param runs how many runs have ended, with the trials of calls that then started again
 * @param runningNanos the time that those runs took
 * @param batches how many times two or more calls have run as one batch
 * @param batchedCalls the calls in those batches
 */
public record CallMetrics(
    String model,
    long queued,
    long running,
    long succeeded,
    long failed,
    long refused,
    long waitingNanos,
    long runs,
    long runningNanos,
    long batches,
    long batchedCalls) {
  private static final List<Runnable> LOAD_LISTENERS = new CopyOnWriteArrayList<>();

  /** Returns the figures for each name that an open model has, across all class loaders. */
  public static List<CallMetrics> all() {
    return read(null);
  }

  /** Returns the figures for one name, if an open model has it. */
  public static Optional<CallMetrics> of(String model) {
    return read(Text.utf8(model)).stream().findFirst();
  }

  /**
   * Runs {@code listener} after each load in this class loader, on the thread that loads. That is
   * when {@link #all} can gain a name. If it throws, the model is closed and the load fails.
   */
  public static NativeMemory.Registration onLoad(Runnable listener) {
    LOAD_LISTENERS.add(listener);
    return () -> LOAD_LISTENERS.remove(listener);
  }

  static void announceLoad() {
    LOAD_LISTENERS.forEach(Runnable::run);
  }

  private static List<CallMetrics> read(byte @Nullable [] name) {
    Native.load();
    Decoder in = new Decoder(Native.callMetrics(name));
    return in.each(() ->
        new CallMetrics(
            in.text(),
            in.number(),
            in.number(),
            in.number(),
            in.number(),
            in.number(),
            in.number(),
            in.number(),
            in.number(),
            in.number(),
            in.number()));
  }
}
