package dev.torchscope;

import java.lang.foreign.MemorySegment;
import java.lang.reflect.Array;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * An array, buffer or memory segment on Java's side of a copy.
 *
 * @param source the array or segment, or a private view of the buffer's remaining elements
 * @param carrier which JNI function reaches it, as {@code host.rs} numbers them
 * @param dtype what its elements are taken for
 * @param count how many of those it has
 */
record Data(Object source, int carrier, DType dtype, long count) {
  private static final int BUFFER = 7;
  private static final int MAX_RANK = 64;

  static Data of(boolean[] array) {
    return new Data(array, 0, DType.BOOL, array.length);
  }

  static Data of(byte[] array, DType dtype) {
    return new Data(array, 1, dtype, array.length / dtype.byteSize());
  }

  static Data of(short[] array) {
    return new Data(array, 2, DType.INT16, array.length);
  }

  static Data of(int[] array) {
    return new Data(array, 3, DType.INT32, array.length);
  }

  static Data of(long[] array) {
    return new Data(array, 4, DType.INT64, array.length);
  }

  static Data of(float[] array) {
    return new Data(array, 5, DType.FLOAT32, array.length);
  }

  static Data of(double[] array) {
    return new Data(array, 6, DType.FLOAT64, array.length);
  }

  /** A {@code ByteBuffer} holds elements of {@code raw}, and any other buffer its own. */
  static Data of(Buffer buffer, DType raw) {
    if (buffer instanceof ByteBuffer bytes) {
      ByteBuffer view = bytes.slice().order(bytes.order());
      return new Data(view, BUFFER, raw, view.remaining() / raw.byteSize());
    }
    Buffer view = buffer.slice();
    return new Data(view, BUFFER, Buffers.dtypeOf(view), view.remaining());
  }

  static Data of(MemorySegment segment, DType raw) {
    return new Data(segment, BUFFER, raw, segment.byteSize() / raw.byteSize());
  }

  boolean isRaw() {
    return source instanceof byte[]
        || source instanceof ByteBuffer
        || source instanceof MemorySegment;
  }

  /** Refuses bytes that end in the middle of an element. */
  Data requireWhole() {
    long length =
        switch (source) {
          case Buffer buffer -> buffer.remaining();
          case MemorySegment segment -> segment.byteSize();
          default -> Array.getLength(source);
        };
    if (isRaw() && length % dtype.byteSize() != 0) {
      throw new IllegalArgumentException(
          length
              + " bytes are not a whole number of "
              + dtype
              + " elements, which take "
              + dtype.byteSize()
              + " each.");
    }
    return this;
  }

  /**
   * A private copy of {@code shape}, checked against this data. An empty one means one dimension.
   */
  long[] fit(long[] shape) {
    requireWhole();
    long[] sizes = shape.length == 0 ? new long[] {count} : shape.clone();
    long needed = elementsIn(sizes);
    if (needed != count) {
      String what =
          switch (source) {
            case Buffer _ -> "the buffer has %d between its position and limit";
            case MemorySegment _ -> "the segment has %d";
            default -> "the array has %d";
          };
      throw new IllegalArgumentException(
          "Shape "
              + Arrays.toString(sizes)
              + " takes "
              + needed
              + " "
              + dtype
              + " elements, but "
              + what.formatted(count)
              + ".");
    }
    return sizes;
  }

  /** The product of the sizes, which must be valid for a new tensor. */
  static long elementsIn(long[] shape) {
    if (shape.length > MAX_RANK) {
      throw new IllegalArgumentException(
          "A shape has at most " + MAX_RANK + " dimensions, not " + shape.length + ".");
    }
    long elements = 1;
    // Strides are products of the other sizes, so they can overflow even if one size is zero.
    long bound = Long.MAX_VALUE / DType.COMPLEX128.byteSize();
    for (long size : shape) {
      if (size < 0) {
        throw new IllegalArgumentException(
            "Shape " + Arrays.toString(shape) + " has a negative size.");
      }
      bound /= Math.max(size, 1);
      elements *= size;
    }
    if (bound == 0) {
      throw new IllegalArgumentException(
          "Shape " + Arrays.toString(shape) + " overflows a 64-bit size.");
    }
    return elements;
  }
}
