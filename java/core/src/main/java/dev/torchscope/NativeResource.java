package dev.torchscope;

/** A scope or a model: something that holds native memory until it is closed. */
public sealed interface NativeResource extends AutoCloseable permits TensorScope, TorchModel {
  /**
   * Returns the bytes of the distinct storages that this keeps alive. Two views of one storage
   * count once, and a view of one element counts all of its storage.
   *
   * @throws IllegalStateException if this is closed
   */
  long bytes();

  /** Returns whether this can still be used. */
  boolean isOpen();

  /** Frees what this holds. It never blocks, and does nothing the second time. */
  @Override
  void close();
}
