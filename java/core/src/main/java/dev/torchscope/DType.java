package dev.torchscope;

import java.util.Arrays;

/** The type of a tensor's elements. */
public enum DType {
  FLOAT32(6, 4, Family.FLOAT, 24),
  FLOAT64(7, 8, Family.FLOAT, 53),
  FLOAT16(5, 2, Family.FLOAT, 11),
  BFLOAT16(15, 2, Family.FLOAT, 8),
  INT8(1, 1, Family.INTEGER, 7),
  UINT8(0, 1, Family.INTEGER, 8),
  INT16(2, 2, Family.INTEGER, 15),
  UINT16(27, 2, Family.INTEGER, 16),
  INT32(3, 4, Family.INTEGER, 31),
  UINT32(28, 4, Family.INTEGER, 32),
  INT64(4, 8, Family.INTEGER, 63),
  UINT64(29, 8, Family.INTEGER, 64),
  BOOL(11, 1, Family.INTEGER, 1),
  COMPLEX32(8, 4, Family.COMPLEX, 11),
  COMPLEX64(9, 8, Family.COMPLEX, 24),
  COMPLEX128(10, 16, Family.COMPLEX, 53),
  FLOAT8_E4M3FN(24, 1, Family.FLOAT, 4),
  FLOAT8_E4M3FNUZ(26, 1, Family.FLOAT, 4),
  FLOAT8_E5M2(23, 1, Family.FLOAT, 3),
  FLOAT8_E5M2FNUZ(25, 1, Family.FLOAT, 3),
  FLOAT8_E8M0FNU(44, 1, Family.FLOAT, 1),
  /** Quantized. Such a tensor can be passed from model to model, but not made or read. */
  QINT8(12, 1, Family.OPAQUE, 0),
  /** Quantized, as {@link #QINT8} is. */
  QUINT8(13, 1, Family.OPAQUE, 0),
  /** Quantized, as {@link #QINT8} is. */
  QINT32(14, 4, Family.OPAQUE, 0),
  /**
   * Any other of libtorch's types, such as the packed and sub-byte ones. It can only be passed on.
   */
  OTHER(-1, 1, Family.OPAQUE, 0);

  private enum Family {
    INTEGER,
    FLOAT,
    COMPLEX,
    OPAQUE
  }

  private static final DType[] BY_CODE = new DType[256];

  static {
    Arrays.fill(BY_CODE, OTHER);
    for (DType dtype : values()) {
      BY_CODE[Byte.toUnsignedInt(dtype.code)] = dtype;
    }
  }

  /** libtorch's {@code ScalarType}. */
  final byte code;

  private final int size;
  private final Family family;

  /** The binary digits that a value can have, without its sign. */
  private final int digits;

  DType(int code, int size, Family family, int digits) {
    this.code = (byte) code;
    this.size = size;
    this.family = family;
    this.digits = digits;
  }

  static DType ofCode(byte code) {
    return BY_CODE[Byte.toUnsignedInt(code)];
  }

  /** Returns the bytes that one element takes. */
  public int byteSize() {
    return size;
  }

  /** The bytes that byte order applies to: a complex number is two floats. */
  int wordSize() {
    return family == Family.COMPLEX ? size / 2 : size;
  }

  boolean isFloat() {
    return family == Family.FLOAT;
  }

  boolean isOpaque() {
    return family == Family.OPAQUE;
  }

  /** Whether this type, which is one of Java's primitives, holds every value of {@code other}. */
  boolean holds(DType other) {
    return other.digits <= digits && (other.family == family || other.family == Family.INTEGER);
  }
}
