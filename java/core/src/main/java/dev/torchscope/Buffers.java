package dev.torchscope;

import java.lang.foreign.MemorySegment;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;

/** Copies between a tensor's memory and any buffer. The JDK's bulk puts swap bytes as needed. */
final class Buffers {
  private Buffers() {}

  static DType dtypeOf(Buffer buffer) {
    return switch (buffer) {
      case FloatBuffer _ -> DType.FLOAT32;
      case DoubleBuffer _ -> DType.FLOAT64;
      case LongBuffer _ -> DType.INT64;
      case IntBuffer _ -> DType.INT32;
      case ShortBuffer _ -> DType.INT16;
      default ->
          throw new IllegalArgumentException("A CharBuffer holds no numbers. Use a ShortBuffer.");
    };
  }

  /** Copies all of {@code window}, which stands for {@code data} from {@code offset} bytes on. */
  static void copy(ByteBuffer window, Buffer data, long offset, DType dtype, boolean toTensor) {
    window.order(ByteOrder.nativeOrder());
    Buffer tensorSide;
    Buffer javaSide;
    if (data instanceof ByteBuffer bytes) {
      tensorSide = words(window, dtype.wordSize());
      javaSide =
          words(
              bytes.slice((int) offset, window.capacity()).order(bytes.order()), dtype.wordSize());
    } else {
      tensorSide =
          switch (dtype) {
            case FLOAT32 -> window.asFloatBuffer();
            case FLOAT64 -> window.asDoubleBuffer();
            default -> words(window, dtype.byteSize());
          };
      javaSide = data.slice((int) (offset / dtype.byteSize()), tensorSide.capacity());
    }
    put(toTensor ? tensorSide : javaSide, toTensor ? javaSide : tensorSide);
  }

  /**
   * The JDK refuses a segment whose arena is closed, and keeps an open one from closing meanwhile.
   */
  static void copy(MemorySegment window, MemorySegment data, boolean toTensor) {
    (toTensor ? window : data).copyFrom(toTensor ? data : window);
  }

  private static Buffer words(ByteBuffer bytes, int size) {
    return switch (size) {
      case Short.BYTES -> bytes.asShortBuffer();
      case Integer.BYTES -> bytes.asIntBuffer();
      case Long.BYTES -> bytes.asLongBuffer();
      default -> bytes;
    };
  }

  private static void put(Buffer to, Buffer from) {
    switch (to) {
      case FloatBuffer floats -> floats.put((FloatBuffer) from);
      case DoubleBuffer doubles -> doubles.put((DoubleBuffer) from);
      case LongBuffer longs -> longs.put((LongBuffer) from);
      case IntBuffer ints -> ints.put((IntBuffer) from);
      case ShortBuffer shorts -> shorts.put((ShortBuffer) from);
      default -> ((ByteBuffer) to).put((ByteBuffer) from);
    }
  }

  /** The remaining bytes of a buffer that a tensor can share. */
  static ByteBuffer shareable(ByteBuffer buffer, DType dtype) {
    String problem;
    if (!buffer.isDirect()) {
      problem = "is on the Java heap, where the collector moves it. Use ByteBuffer.allocateDirect";
    } else if (buffer.isReadOnly()) {
      problem = "is read-only, and a model may write to its inputs. Use a writable buffer";
    } else if (dtype.wordSize() > 1 && !buffer.order().equals(ByteOrder.nativeOrder())) {
      problem =
          "is big-endian, as Java's are by default. Fill it after order(ByteOrder.nativeOrder())";
    } else {
      // Reading fails if the buffer's arena has been closed, which nothing else would show.
      buffer.slice().get(new byte[Math.min(1, buffer.remaining())]);
      return buffer.slice();
    }
    throw new IllegalArgumentException(
        "The buffer cannot be wrapped: it " + problem + ", or copy it with scope.tensor.");
  }
}
