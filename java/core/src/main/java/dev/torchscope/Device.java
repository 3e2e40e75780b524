package dev.torchscope;

import org.jspecify.annotations.Nullable;

/** Where a tensor or model lives. */
public final class Device {
  private static final Device CPU = new Device((byte) -1);

  /** A CUDA index, -1 for the CPU, or -2 for anything else. */
  final byte code;

  private Device(byte code) {
    this.code = code;
  }

  /** Returns the host's processors and memory. */
  public static Device cpu() {
    return CPU;
  }

  /**
   * Returns a GPU. Whether it exists is checked when it is used.
   *
   * @throws IllegalArgumentException if {@code index} is not from 0 to 127
   */
  public static Device cuda(int index) {
    if (index < 0 || index > Byte.MAX_VALUE) {
      throw new IllegalArgumentException("A CUDA index is from 0 to 127, not " + index + ".");
    }
    return new Device((byte) index);
  }

  static Device ofCode(byte code) {
    return code == CPU.code ? CPU : new Device(code);
  }

  /** Returns whether this is a GPU. */
  public boolean isCuda() {
    return code >= 0;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Device device && device.code == code;
  }

  @Override
  public int hashCode() {
    return code;
  }

  /**
   * Returns {@code cpu}, {@code cuda:0} and so on, or {@code other} for one such as PyTorch's meta
   * device.
   */
  @Override
  public String toString() {
    return isCuda() ? "cuda:" + code : code == CPU.code ? "cpu" : "other";
  }
}
