package dev.torchscope;

import java.lang.management.ManagementFactory;
import java.util.function.Consumer;
import javax.management.InstanceNotFoundException;
import javax.management.JMException;
import javax.management.ObjectName;

/**
 * Figures and limits for the native memory of the whole process, across all class loaders. Those
 * that take no device are of host memory.
 */
public final class NativeMemory {
  /** Undoes a registration. */
  public interface Registration extends AutoCloseable {
    @Override
    void close();
  }

  private NativeMemory() {}

  /**
   * Returns the bytes that have been requested for tensor storage and not freed: weights, inputs,
   * results and the working memory of running calls. It is exactly 0 when nothing is open.
   */
  public static long outstandingBytes() {
    return Figure.OUTSTANDING.read();
  }

  /** Returns {@link #outstandingBytes()} for one device. */
  public static long outstandingBytes(Device device) {
    return Figure.OUTSTANDING.read(device);
  }

  /** Returns the part of {@link #outstandingBytes} that scopes hold and models do not. */
  public static long scopedBytes() {
    return Figure.SCOPED.read();
  }

  /** Returns the part of {@link #outstandingBytes} that open models hold. */
  public static long modelBytes() {
    return Figure.MODEL.read();
  }

  /** Returns the highest {@link #outstandingBytes} since the start or {@link #resetPeak}. */
  public static long peakBytes() {
    return Figure.PEAK.read();
  }

  /** Returns {@link #peakBytes()} for one device. */
  public static long peakBytes(Device device) {
    return Figure.PEAK.read(device);
  }

  /** Sets {@link #peakBytes} to what is outstanding now, as before measuring a call. */
  public static void resetPeak() {
    Native.load();
    Native.resetPeak();
  }

  /** Returns the bytes of freed memory that are kept for reuse. */
  public static long pooledBytes() {
    return Figure.POOLED.read();
  }

  /** Returns {@link #pooledBytes()} for one device. */
  public static long pooledBytes(Device device) {
    return Figure.POOLED.read(device);
  }

  /** Returns the process's resident size, which is what the kernel judges it by. */
  public static long residentBytes() {
    return Figure.RESIDENT.read();
  }

  /** Returns the bytes that malloc has handed out, to libtorch, the JVM or anyone else. */
  public static long mallocBytes() {
    return Figure.MALLOC.read();
  }

  /** Returns how many scopes, tensors, results, models and pending calls are open. */
  public static long openHandles() {
    return Figure.OPEN_HANDLES.read();
  }

  /**
   * Returns the process limit. By default it is what the container has left beside the Java heap.
   */
  public static long limit() {
    return Figure.LIMIT.read();
  }

  /** Returns {@link #limit()} for one device. */
  public static long limit(Device device) {
    return Figure.LIMIT.read(device);
  }

  /**
   * Bounds the real memory of tensors and the pool together. An operation that would pass it fails
   * with {@link MemoryLimitException}. What is held already stays.
   *
   * @throws IllegalArgumentException if {@code bytes} is negative
   */
  public static void setLimit(long bytes) {
    setLimit(Device.cpu(), bytes);
  }

  /**
   * Sets the limit of one device. A GPU has none by default, and its limit is checked between
   * operators, so one operator can pass it before the call fails.
   *
   * @throws IllegalArgumentException if {@code bytes} is negative or the device is not available
   */
  public static void setLimit(Device device, long bytes) {
    Native.load();
    Native.setLimit(device.code, requireLimit(bytes));
  }

  /** Gives back the pool, malloc's free pages and the caches of the GPUs now. */
  public static void trim() {
    Native.load();
    Native.trim();
  }

  /** Returns every figure and every holder. Its {@code toString()} is a table for people. */
  public static MemoryReport report() {
    Native.load();
    return new MemoryReport(new Decoder(Native.report()));
  }

  /**
   * Records the line that makes every scope, tensor and result, at a few microseconds each. By
   * default that is done for models, large tensors, the first handles, and a sample of the rest.
   * The {@code torchscope.trackAllSites} property turns it on from the start.
   */
  public static void trackAllSites(boolean enabled) {
    Sites.trackAll = enabled;
  }

  /**
   * Shows {@code observer} each scope and model that this class loader opens, on the thread that
   * opens it. All sites are tracked meanwhile. This is for leak checks in tests.
   */
  public static Registration observe(Consumer<NativeResource> observer) {
    Sites.OBSERVERS.add(observer);
    return () -> Sites.OBSERVERS.remove(observer);
  }

  /**
   * Publishes a {@link NativeMemoryMXBean} as {@code dev.torchscope:type=NativeMemory}. An
   * application that is undeployed must close the registration, or its class loader stays
   * reachable.
   *
   * @throws IllegalStateException if one is registered already
   */
  public static Registration registerMXBean() {
    Native.load();
    try {
      ObjectName name = new ObjectName("dev.torchscope:type=NativeMemory");
      ManagementFactory.getPlatformMBeanServer().registerMBean(new MemoryBean(), name);
      return () -> unregister(name);
    } catch (JMException failure) {
      throw new IllegalStateException("Cannot register the MXBean: " + failure, failure);
    }
  }

  private static void unregister(ObjectName name) {
    try {
      ManagementFactory.getPlatformMBeanServer().unregisterMBean(name);
    } catch (InstanceNotFoundException closedBefore) {
      // A second close does nothing.
    } catch (JMException failure) {
      throw new IllegalStateException("Cannot unregister the MXBean: " + failure, failure);
    }
  }

  static long requireLimit(long bytes) {
    if (bytes < 0) {
      throw new IllegalArgumentException("A limit cannot be negative: " + bytes + ".");
    }
    return bytes;
  }
}
