package dev.torchscope.demo;

import dev.torchscope.DType;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.OptionalInt;
import java.util.Random;

/**
 * An input as the command line describes it: {@code 1x3x224x224}, {@code 1-8x16-128:int64}, or for
 * a list of twelve tensors {@code 12*1x64}.
 */
record Input(OptionalInt listLength, List<Range> sizes, DType dtype) {
  record Range(long least, long most) {}

  static Input parse(String text) {
    int star = text.indexOf('*');
    String[] parts = text.substring(star + 1).split(":", 2);
    try {
      DType dtype =
          parts.length == 1 ? DType.FLOAT32 : DType.valueOf(parts[1].toUpperCase(Locale.ROOT));
      return new Input(
          star < 0
              ? OptionalInt.empty()
              : OptionalInt.of(Integer.parseUnsignedInt(text, 0, star, 10)),
          Arrays.stream(parts[0].split("[x,×]", -1)).map(Input::range).toList(),
          dtype);
    } catch (IllegalArgumentException malformed) {
      throw new IllegalArgumentException(
          "\""
              + text
              + "\" is not a shape. Write 1x3x224x224, with ranges and a dtype"
              + " 1-8x16-128:int64, or for a list of twelve 12*1x64.",
          malformed);
    }
  }

  private static Range range(String text) {
    String[] ends = text.trim().split("-", 2);
    Range range = new Range(Long.parseLong(ends[0]), Long.parseLong(ends[ends.length - 1]));
    if (range.least > range.most) {
      throw new IllegalArgumentException("an empty range");
    }
    return range;
  }

  Object make(TensorScope scope, Random random) {
    Tensor tensor = tensor(scope, random);
    return listLength.isPresent() ? Collections.nCopies(listLength.getAsInt(), tensor) : tensor;
  }

  /** Floats are random. Integers are ones, which serve as token ids and as masks. */
  private Tensor tensor(TensorScope scope, Random random) {
    long[] shape =
        sizes.stream().mapToLong(size -> random.nextLong(size.least, size.most + 1)).toArray();
    float[] block = new float[4096];
    for (int i = 0; i < block.length; i++) {
      block[i] = dtype.name().contains("FLOAT") ? random.nextFloat() : 1;
    }
    try (Tensor floats = scope.zeros(DType.FLOAT32, shape)) {
      for (long done = 0; done < floats.elementCount(); done += block.length) {
        floats.copyFrom(
            done,
            FloatBuffer.wrap(block, 0, (int) Math.min(block.length, floats.elementCount() - done)));
      }
      return floats.to(scope, dtype);
    }
  }
}
