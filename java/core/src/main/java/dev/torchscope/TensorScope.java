package dev.torchscope;

import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import org.jspecify.annotations.Nullable;

/**
 * The owner of tensors and results. Closing it frees them all, without the collector's help.
 *
 * <pre>{@code
 * try (TensorScope scope = TensorScope.open()) {
 *   Tensor image = scope.tensor(pixels, 1, 3, 224, 224);
 *   float[] logits = model.forward(scope, image).asTensor().toFloatArray();
 * }
 * }</pre>
 *
 * <p>A scope is bound to no thread. The {@code tensor} methods copy their data, which is in
 * row-major order; an omitted shape means one dimension. They take what remains of a buffer and
 * leave its position alone. All methods that make something throw:
 *
 * <ul>
 *   <li>{@link IllegalArgumentException} if the shape is invalid or disagrees with the data;
 *   <li>{@link IllegalStateException} if the scope is closed;
 *   <li>{@link MemoryLimitException} or {@link DeadlineExceededException} if a limit has been
 *       reached.
 * </ul>
 */
public final class TensorScope implements NativeResource {
  private static final long[] SCALAR = {};

  private final Lifetime lifetime;

  /** Keeps the collector from reclaiming the parent, and this scope with it. */
  @SuppressWarnings("UnusedVariable")
  private final @Nullable TensorScope parent;

  private TensorScope(@Nullable TensorScope parent, ScopeOptions options) {
    Native.load();
    long handle =
        Native.openScope(
            parent == null ? Native.NO_HANDLE : parent.requireOpen(),
            options.name == null ? null : Text.utf8(options.name),
            options.limit,
            options.timeoutNanos);
    this.parent = parent;
    this.lifetime =
        new Lifetime(this, handle, "Scope", options.name, parent == null ? null : parent.lifetime);
    Sites.sample(handle, 0);
  }

  /** Opens a scope. */
  public static TensorScope open() {
    return open(ScopeOptions.defaults());
  }

  /** Opens a scope that reports and errors call {@code name}. */
  public static TensorScope open(String name) {
    return open(ScopeOptions.defaults().withName(name));
  }

  /** Opens a scope with a name, limit or timeout. */
  public static TensorScope open(ScopeOptions options) {
    return Sites.announce(new TensorScope(null, options));
  }

  /** Opens a scope that is closed with this one, and is bound by this one's limit and timeout. */
  public TensorScope child() {
    return child(ScopeOptions.defaults());
  }

  /** Opens a {@link #child()} with a name, limit or timeout of its own as well. */
  public TensorScope child(ScopeOptions options) {
    return Sites.announce(new TensorScope(this, options));
  }

  /** Returns a {@code FLOAT32} tensor. */
  public Tensor tensor(float[] data, long... shape) {
    return copy(Data.of(data), shape);
  }

  /** Returns a {@code FLOAT64} tensor. */
  public Tensor tensor(double[] data, long... shape) {
    return copy(Data.of(data), shape);
  }

  /** Returns an {@code INT64} tensor. */
  public Tensor tensor(long[] data, long... shape) {
    return copy(Data.of(data), shape);
  }

  /** Returns an {@code INT32} tensor. */
  public Tensor tensor(int[] data, long... shape) {
    return copy(Data.of(data), shape);
  }

  /** Returns an {@code INT16} tensor. */
  public Tensor tensor(short[] data, long... shape) {
    return copy(Data.of(data), shape);
  }

  /** Returns a {@code BOOL} tensor. */
  public Tensor tensor(boolean[] data, long... shape) {
    return copy(Data.of(data), shape);
  }

  /** Returns a tensor from its elements' own bytes, which are little-endian. */
  public Tensor tensor(byte[] data, DType dtype, long... shape) {
    return copy(Data.of(data, dtype), shape);
  }

  /**
   * Returns a tensor of the values cast to {@code dtype}, such as {@code FLOAT16}, as PyTorch
   * casts.
   */
  public Tensor tensor(float[] data, DType dtype, long... shape) {
    Data floats = Data.of(data);
    return create(floats, dtype, floats.fit(shape));
  }

  /**
   * Returns a tensor from its elements' own bytes, in the buffer's byte order. That is big-endian
   * unless it was set, so set it for bytes that come from a file or from PyTorch.
   */
  public Tensor tensor(ByteBuffer data, DType dtype, long... shape) {
    return copy(Data.of(data, dtype), shape);
  }

  /**
   * Returns a tensor from a copy of its elements' own bytes, in native byte order.
   *
   * @throws IllegalStateException if the segment's arena is closed
   * @throws WrongThreadException if the segment is confined to another thread
   */
  public Tensor tensor(MemorySegment data, DType dtype, long... shape) {
    return copy(Data.of(data, dtype), shape);
  }

  /** Returns a {@code FLOAT32} tensor. */
  public Tensor tensor(FloatBuffer data, long... shape) {
    return copy(Data.of(data, DType.FLOAT32), shape);
  }

  /** Returns a {@code FLOAT64} tensor. */
  public Tensor tensor(DoubleBuffer data, long... shape) {
    return copy(Data.of(data, DType.FLOAT64), shape);
  }

  /** Returns an {@code INT64} tensor. */
  public Tensor tensor(LongBuffer data, long... shape) {
    return copy(Data.of(data, DType.INT64), shape);
  }

  /** Returns an {@code INT32} tensor. */
  public Tensor tensor(IntBuffer data, long... shape) {
    return copy(Data.of(data, DType.INT32), shape);
  }

  /** Returns an {@code INT16} tensor. */
  public Tensor tensor(ShortBuffer data, long... shape) {
    return copy(Data.of(data, DType.INT16), shape);
  }

  /**
   * Returns a tensor that shares the remaining bytes of {@code data}, without a copy.
   *
   * <p>A model may write to the buffer, and may return or store a view of it. The buffer stays
   * reachable for as long as libtorch refers to it. Do not free, unmap or recycle it until this
   * tensor, every result that it went into and any model that stored it are closed, and their calls
   * have returned. {@link MemoryReport#wrappedBytes} shows what is still held. These bytes are the
   * JVM's, so they count against no limit and are not outstanding.
   *
   * @throws IllegalArgumentException unless the buffer is direct, writable, in native byte order
   *     and aligned to its elements
   * @throws IllegalStateException if the buffer's {@code Arena} is closed
   */
  public Tensor wrap(ByteBuffer data, DType dtype, long... shape) {
    ByteBuffer shared = Buffers.shareable(data, requirePlain(dtype));
    long[] sizes = Data.of(shared, dtype).fit(shape);
    return own(Native.wrap(requireOpen(), sizes, dtype.code, shared), dtype, Device.cpu(), sizes);
  }

  /**
   * Returns a tensor of zeros, for {@link Tensor#copyFrom} to fill. With no shape it is a scalar.
   */
  public Tensor zeros(DType dtype, long... shape) {
    long[] sizes = shape.clone();
    Data.elementsIn(sizes);
    return own(
        Native.zeros(requireOpen(), sizes, requirePlain(dtype).code), dtype, Device.cpu(), sizes);
  }

  /** Returns a {@code FLOAT32} tensor of no dimensions. */
  public Tensor scalar(float value) {
    return create(Data.of(new float[] {value}), DType.FLOAT32, SCALAR);
  }

  /** Returns a {@code FLOAT64} tensor of no dimensions. */
  public Tensor scalar(double value) {
    return create(Data.of(new double[] {value}), DType.FLOAT64, SCALAR);
  }

  /** Returns an {@code INT64} tensor of no dimensions. */
  public Tensor scalar(long value) {
    return create(Data.of(new long[] {value}), DType.INT64, SCALAR);
  }

  /** Returns a {@code BOOL} tensor of no dimensions. */
  public Tensor scalar(boolean value) {
    return create(Data.of(new boolean[] {value}), DType.BOOL, SCALAR);
  }

  /** Returns this scope's own handle to the tensor's storage, without a copy. */
  public Tensor keep(Tensor tensor) {
    return new Tensor(tensor.holding.share(tensor.node, this), tensor.node);
  }

  /**
   * Returns this scope's own handle to a value, without a copy. Keeping a part keeps only that
   * part.
   */
  public TorchValue keep(TorchValue value) {
    return new TorchValue(value.holding.share(value.node, this), value.node);
  }

  /**
   * Returns this scope's own handle to a model, which then stays loaded until this scope closes.
   */
  public TorchModel keep(TorchModel model) {
    return model.share(this);
  }

  /** {@inheritDoc} That includes its children, and leaves out kept models and wrapped buffers. */
  @Override
  public long bytes() {
    return lifetime.bytes(this);
  }

  @Override
  public boolean isOpen() {
    return lifetime.isOpen();
  }

  /**
   * Frees everything that this scope and its children own. A call that is running in it stops at
   * its next allocation with {@link CallCancelledException}, and that call's memory goes when it
   * has ended. This never blocks, and does nothing the second time.
   */
  @Override
  public void close() {
    lifetime.close();
  }

  @Override
  public String toString() {
    return lifetime.toString();
  }

  Lifetime lifetime() {
    return lifetime;
  }

  long requireOpen() {
    return lifetime.requireOpen();
  }

  static DType requirePlain(DType dtype) {
    if (dtype.isOpaque()) {
      throw new IllegalArgumentException("Only a model can make a tensor of " + dtype + ".");
    }
    return dtype;
  }

  /** The view of a new handle that holds one tensor. */
  Tensor own(long handle, DType dtype, Device device, long[] shape) {
    Node.TensorLeaf leaf = new Node.TensorLeaf(0, dtype, device, shape);
    long bytes = dtype.byteSize();
    for (long size : shape) {
      bytes *= size;
    }
    return new Tensor(new Holding(this, handle, leaf, bytes), leaf);
  }

  private Tensor copy(Data data, long[] shape) {
    return create(data, data.dtype(), data.fit(shape));
  }

  private Tensor create(Data data, DType dtype, long[] shape) {
    long handle =
        Native.create(
            requireOpen(),
            shape,
            requirePlain(dtype).code,
            data.source(),
            data.carrier(),
            data.dtype().code);
    return own(handle, dtype, Device.cpu(), shape);
  }
}
