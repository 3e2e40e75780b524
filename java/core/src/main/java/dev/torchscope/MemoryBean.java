package dev.torchscope;

import java.util.List;

final class MemoryBean implements NativeMemoryMXBean {
  @Override
  public long getOutstandingBytes() {
    return NativeMemory.outstandingBytes();
  }

  @Override
  public long getScopedBytes() {
    return NativeMemory.scopedBytes();
  }

  @Override
  public long getModelBytes() {
    return NativeMemory.modelBytes();
  }

  @Override
  public long getPeakBytes() {
    return NativeMemory.peakBytes();
  }

  @Override
  public long getPooledBytes() {
    return NativeMemory.pooledBytes();
  }

  @Override
  public long getResidentBytes() {
    return NativeMemory.residentBytes();
  }

  @Override
  public long getMallocBytes() {
    return NativeMemory.mallocBytes();
  }

  @Override
  public long getOpenHandles() {
    return NativeMemory.openHandles();
  }

  @Override
  public long getLimit() {
    return NativeMemory.limit();
  }

  @Override
  public List<CallMetrics> getCalls() {
    return CallMetrics.all();
  }

  @Override
  public String report() {
    return NativeMemory.report().toString();
  }

  @Override
  public void trim() {
    NativeMemory.trim();
  }

  @Override
  public void trackAllSites(boolean enabled) {
    NativeMemory.trackAllSites(enabled);
  }
}
