package dev.torchscope;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.torchscope.loader.Loader;
import dev.torchscope.loader.LoaderException;
import java.lang.System.Logger.Level;
import java.lang.foreign.MemorySegment;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * The Rust library's entry points. Call {@link #load} before the first use of any.
 *
 * <p>A handle is generation-checked and never zero, and a stale one is an {@link
 * IllegalStateException}. Text crosses as UTF-8.
 */
final class Native {
  static final long NO_HANDLE = 0;

  private static volatile boolean loaded;

  private Native() {}

  /** Not in a static initialiser, so that every attempt reports the cause of a failure. */
  static void load() {
    if (!loaded) {
      loadOnce();
    }
  }

  private static synchronized void loadOnce() {
    if (!loaded) {
      try {
        Loader.load();
      } catch (LoaderException failure) {
        throw new TorchScopeException(
            "Cannot start torchscope: " + failure.getMessage(), failure.getCause());
      }
      start(Runtime.getRuntime().maxMemory(), Runtime.getRuntime().availableProcessors());
      loaded = true;
    }
  }

  private static native void start(long maxHeap, int processors);

  static native void close(long handle);

  /** The bytes that a scope or model keeps alive. */
  static native long bytesOf(long handle);

  static native void setSite(long handle, byte[] site);

  /** The site of a handle or of something that it owns. Empty if none is known. */
  static native byte[] siteOf(long handle);

  /** A negative limit or timeout is none. */
  static native long openScope(long parent, byte @Nullable [] name, long limit, long timeoutNanos);

  /** {@code text} is source or a path. */
  static native long openModel(
      byte[] name,
      byte[] text,
      boolean isSource,
      byte device,
      boolean optimize,
      int precision,
      boolean trustsInputs,
      int maxQueued);

  static native void loadOperators(byte[] library);

  static native long keepModel(long scope, long model);

  /** The methods' signatures, then the extra files' names. */
  static native byte[] describe(long model);

  static native byte[] extraFile(long model, byte[] name);

  /**
   * Replies with a value, then the handle of its leaves. The reply may come later, so pass it
   * through {@link Call#await}.
   */
  static native byte[] call(long model, long scope, byte[] request, Call call, int callerKind);

  /** Replies as {@link #call} does. */
  static native byte[] attribute(long model, long scope, byte[] path, Call call);

  /**
   * Replies with an object's fields as a named tuple, whose leaves join {@code handle}. That too
   * may come later.
   */
  static native byte[] fields(long handle, int leaf, Call call);

  /** The figures of the models with this name, or of all for null. */
  static native byte[] callMetrics(byte @Nullable [] name);

  /** A new handle in {@code scope} to some leaves, which keep their numbers. */
  static native long keep(long scope, long handle, int[] leaves);

  static native void release(long handle, int[] leaves);

  static native long create(
      long scope, long[] shape, byte dtype, Object data, int carrier, byte dataDtype);

  static native long zeros(long scope, long[] shape, byte dtype);

  /** Shares the buffer's whole capacity. */
  static native long wrap(long scope, long[] shape, byte dtype, ByteBuffer buffer);

  static native long convert(long scope, long handle, int leaf, byte dtype, byte device);

  /** Copies {@code count} elements between a tensor and the start of {@code data}. */
  static native void transfer(
      long handle,
      int leaf,
      long first,
      long count,
      Object data,
      int carrier,
      byte dataDtype,
      boolean toTensor);

  static native long figure(int which, byte device);

  static native byte[] report();

  static native void setLimit(byte device, long bytes);

  static native void resetPeak();

  static native void trim();

  static native int threadsPerCall();

  static native void setThreadsPerCall(int threads);

  /** Called from Rust. */
  @SuppressWarnings("EnumOrdinal") // The engine's kinds are defined as these ordinals.
  static RuntimeException exception(int kind, byte[] message) {
    return Failure.values()[kind].exception(new String(message, UTF_8));
  }

  /** Called from Rust, with the {@code log} crate's level. */
  static void log(int level, byte[] message) {
    Level[] levels = {Level.ERROR, Level.WARNING, Level.INFO, Level.DEBUG};
    Text.log(levels[level - 1], new String(message, UTF_8));
  }

  /** Called from Rust. {@code window} is valid only during this call. */
  static void copy(ByteBuffer window, Object data, long offset, byte dtype, boolean toTensor) {
    if (data instanceof MemorySegment segment) {
      Buffers.copy(
          MemorySegment.ofBuffer(window), segment.asSlice(offset, window.capacity()), toTensor);
    } else {
      Buffers.copy(window, (Buffer) data, offset, DType.ofCode(dtype), toTensor);
    }
  }
}
