package dev.torchscope;

import java.util.List;

/**
 * {@link NativeMemory} and {@link CallMetrics} over JMX. {@link NativeMemory#registerMXBean}
 * publishes it.
 */
public interface NativeMemoryMXBean {
  /** See {@link NativeMemory#outstandingBytes}. */
  long getOutstandingBytes();

  /** See {@link NativeMemory#scopedBytes}. */
  long getScopedBytes();

  /** See {@link NativeMemory#modelBytes}. */
  long getModelBytes();

  /** See {@link NativeMemory#peakBytes}. */
  long getPeakBytes();

  /** See {@link NativeMemory#pooledBytes}. */
  long getPooledBytes();

  /** See {@link NativeMemory#residentBytes}. */
  long getResidentBytes();

  /** See {@link NativeMemory#mallocBytes}. */
  long getMallocBytes();

  /** See {@link NativeMemory#openHandles}. */
  long getOpenHandles();

  /** See {@link NativeMemory#limit}. */
  long getLimit();

  /** See {@link CallMetrics#all}. */
  List<CallMetrics> getCalls();

  /** Returns {@link NativeMemory#report} as a table. */
  String report();

  /** See {@link NativeMemory#trim}. */
  void trim();

  /** See {@link NativeMemory#trackAllSites}. */
  void trackAllSites(boolean enabled);
}
