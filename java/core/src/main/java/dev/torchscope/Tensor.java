package dev.torchscope;

import java.lang.foreign.MemorySegment;
import java.lang.ref.Reference;
import java.nio.Buffer;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * A tensor in native memory, owned by a {@link TensorScope}.
 *
 * <p>Elements are read and written in logical, row-major order, whatever the layout in memory.
 * Reading widens where that is exact, as from {@code FLOAT16} to {@code float}, and never narrows:
 * it throws {@link IllegalArgumentException}, and {@link #to(TensorScope, DType)} converts on
 * request. No method moves a buffer's position.
 *
 * <p>Once the tensor or its scope is closed, its methods throw {@link IllegalStateException}.
 */
public final class Tensor implements AutoCloseable {
  /** A few below {@code Integer.MAX_VALUE}, as in the JDK's own collections. */
  private static final int MAX_ARRAY = Integer.MAX_VALUE - 8;

  final Holding holding;
  final Node.TensorLeaf node;

  Tensor(Holding holding, Node.TensorLeaf node) {
    this.holding = holding;
    this.node = node;
  }

  /** Returns the size of each dimension, and none for a scalar. */
  public long[] shape() {
    return sizes().clone();
  }

  /** Returns the number of elements. */
  public long elementCount() {
    long count = 1;
    for (long size : sizes()) {
      count *= size;
    }
    return count;
  }

  /** Returns the type of the elements. */
  public DType dtype() {
    holding.requireOpen(node);
    return node.dtype();
  }

  /** Returns where the elements are. */
  public Device device() {
    holding.requireOpen(node);
    return node.device();
  }

  /**
   * Returns the values cast to {@code dtype} as PyTorch casts, owned by {@code scope}. If the dtype
   * is this tensor's own, the storage is shared.
   */
  public Tensor to(TensorScope scope, DType dtype) {
    return convert(scope, dtype == dtype() ? dtype : TensorScope.requirePlain(dtype), device());
  }

  /**
   * Returns the values on {@code device}, owned by {@code scope}. If they are there already, the
   * storage is shared.
   *
   * @throws IllegalArgumentException if the device is not available
   */
  public Tensor to(TensorScope scope, Device device) {
    return convert(scope, dtype(), device);
  }

  private Tensor convert(TensorScope scope, DType dtype, Device device) {
    try {
      long[] shape = sizes();
      long handle =
          Native.convert(
              scope.requireOpen(), holding.handle, node.number(), dtype.code, device.code);
      return scope.own(handle, dtype, device, shape);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /** Returns the elements of a tensor of up to 32-bit floats or 16-bit integers. */
  public float[] toFloatArray() {
    return copyTo(new float[arrayLength(1)]);
  }

  /** Returns the elements of a tensor of floats or of up to 32-bit integers. */
  public double[] toDoubleArray() {
    return copyTo(new double[arrayLength(1)]);
  }

  /** Returns the elements of a tensor of any integers but {@code UINT64}. */
  public long[] toLongArray() {
    return copyTo(new long[arrayLength(1)]);
  }

  /** Returns the elements of a tensor of integers that {@code int} holds. */
  public int[] toIntArray() {
    return copyTo(new int[arrayLength(1)]);
  }

  /** Returns the elements of a tensor of integers that {@code short} holds. */
  public short[] toShortArray() {
    return copyTo(new short[arrayLength(1)]);
  }

  /** Returns the elements of a {@code BOOL} tensor. */
  public boolean[] toBooleanArray() {
    return copyTo(new boolean[arrayLength(1)]);
  }

  /** Returns the elements' own bytes, little-endian, whatever the dtype. */
  public byte[] toByteArray() {
    return copyTo(new byte[arrayLength(dtype().byteSize())]);
  }

  /** Copies the elements to the start of {@code target}, which it returns. */
  public float[] copyTo(float[] target) {
    return readAll(Data.of(target), target);
  }

  /** Copies the elements to the start of {@code target}, which it returns. */
  public double[] copyTo(double[] target) {
    return readAll(Data.of(target), target);
  }

  /** Copies the elements to the start of {@code target}, which it returns. */
  public long[] copyTo(long[] target) {
    return readAll(Data.of(target), target);
  }

  /** Copies the elements to the start of {@code target}, which it returns. */
  public int[] copyTo(int[] target) {
    return readAll(Data.of(target), target);
  }

  /** Copies the elements to the start of {@code target}, which it returns. */
  public short[] copyTo(short[] target) {
    return readAll(Data.of(target), target);
  }

  /** Copies the elements to the start of {@code target}, which it returns. */
  public boolean[] copyTo(boolean[] target) {
    return readAll(Data.of(target), target);
  }

  /**
   * Copies the elements' own bytes, little-endian, to the start of {@code target}, which it
   * returns.
   */
  public byte[] copyTo(byte[] target) {
    return readAll(Data.of(target, dtype()), target);
  }

  /**
   * Copies the elements to {@code target} from its position on, and returns it. A {@code
   * ByteBuffer} gets the elements' own bytes, in its byte order.
   *
   * @throws IllegalArgumentException if the buffer is read-only or has too little room
   */
  public <B extends Buffer> B copyTo(B target) {
    return readAll(writable(target), target);
  }

  /**
   * Copies the elements' own bytes, in native byte order, to the start of {@code target}, which it
   * returns.
   *
   * @throws IllegalArgumentException if the segment is read-only or has too little room
   * @throws IllegalStateException if its arena is closed
   * @throws WrongThreadException if it is confined to another thread
   */
  public MemorySegment copyTo(MemorySegment target) {
    return readAll(Data.of(target, dtype()), target);
  }

  /**
   * Fills what remains of {@code target} with the elements from index {@code first} on, and returns
   * it. This reads tensors too large for one array.
   *
   * @throws IllegalArgumentException if the buffer is read-only, or the tensor ends before it is
   *     full
   */
  public <B extends Buffer> B copyTo(long first, B target) {
    Data data = writable(target).requireWhole();
    read(first, data.count(), data);
    return target;
  }

  /**
   * Overwrites the elements from index {@code first} on with what remains of {@code source}. With
   * {@link TensorScope#zeros} this builds tensors too large for one array. Floats are rounded to
   * the tensor's own type of float. Every view of the storage sees the change.
   *
   * @throws IllegalArgumentException if the tensor ends first, or its dtype does not suit the
   *     source
   */
  public void copyFrom(long first, Buffer source) {
    Data data = Data.of(source, dtype()).requireWhole();
    if (data.dtype() != dtype() && !(data.dtype().isFloat() && dtype().isFloat())) {
      throw new IllegalArgumentException(
          "A buffer of " + data.dtype() + " cannot be written into a tensor of " + dtype() + ".");
    }
    transfer(first, data.count(), data, true);
  }

  /**
   * Frees this tensor now, ahead of its scope. The storage lives on while another handle, a running
   * call or a model refers to it.
   */
  @Override
  public void close() {
    holding.close(node);
  }

  /** Returns whether {@code other} stands for the same handle. Values are not compared. */
  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Tensor tensor
        && tensor.holding.equals(holding)
        && tensor.node.number() == node.number();
  }

  @Override
  public int hashCode() {
    return 31 * holding.hashCode() + node.number();
  }

  @Override
  public String toString() {
    String shape = node.shape() == null ? "[nested]" : Arrays.toString(node.shape());
    return "Tensor("
        + node.dtype()
        + shape
        + ", "
        + node.device()
        + (holding.isOpen(node) ? ")" : ", closed)");
  }

  private long[] sizes() {
    holding.requireOpen(node);
    long[] shape = node.shape();
    if (shape == null) {
      throw new IllegalStateException(
          "A nested tensor has no one shape. Have the model return to_padded_tensor() of it.");
    }
    return shape;
  }

  private int arrayLength(int perElement) {
    long count = elementCount();
    if (count > MAX_ARRAY / perElement) {
      throw new IllegalStateException(
          this + " is too large for an array. Read it in parts with copyTo(long, Buffer).");
    }
    return (int) count * perElement;
  }

  private Data writable(Buffer target) {
    if (target.isReadOnly()) {
      throw new IllegalArgumentException("The buffer is read-only.");
    }
    return Data.of(target, dtype());
  }

  private <T> T readAll(Data data, T target) {
    long count = elementCount();
    if (data.count() < count) {
      throw new IllegalArgumentException(
          this + " has " + count + " elements, but there is room for " + data.count() + ".");
    }
    read(0, count, data);
    return target;
  }

  private void read(long first, long count, Data data) {
    if (!data.isRaw() && !node.dtype().isOpaque() && !data.dtype().holds(node.dtype())) {
      throw new IllegalArgumentException(
          "Reading %s as %s could lose values. Read it as what it is, or convert it with to(scope, DType.%s)."
              .formatted(node.dtype(), data.dtype(), data.dtype()));
    }
    transfer(first, count, data, false);
  }

  private void transfer(long first, long count, Data data, boolean toTensor) {
    if (node.dtype().isOpaque()) {
      throw new IllegalStateException(
          this + " can only be passed to a model. Have the model return dequantize() of it.");
    }
    if (first < 0) {
      throw new IllegalArgumentException("The first element's index is negative: " + first + ".");
    }
    try {
      Native.transfer(
          holding.requireOpen(node),
          node.number(),
          first,
          count,
          data.source(),
          data.carrier(),
          data.dtype().code,
          toTensor);
    } finally {
      Reference.reachabilityFence(this);
    }
  }
}
