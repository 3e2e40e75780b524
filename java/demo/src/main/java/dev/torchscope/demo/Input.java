package dev.torchscope.demo;

import dev.torchscope.DType;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Random;

/** An input as the command line describes it: {@code 1x3x224x224}, or {@code 1-8x16-128:int64}. */
record Input(List<Range> sizes, DType dtype) {
  record Range(long least, long most) {}

  static Input parse(String text) {
    String[] parts = text.split(":", 2);
    try {
      DType dtype =
          parts.length == 1 ? DType.FLOAT32 : DType.valueOf(parts[1].toUpperCase(Locale.ROOT));
      return new Input(
          Arrays.stream(parts[0].split("[x,×]", -1)).map(Input::range).toList(), dtype);
    } catch (IllegalArgumentException malformed) {
      throw new IllegalArgumentException(
          "\""
              + text
              + "\" is not a shape. Write 1x3x224x224, or with ranges and a dtype"
              + " 1-8x16-128:int64.",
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

  /** Floats are random. Integers are ones, which serve as token ids and as masks. */
  Tensor make(TensorScope scope, Random random) {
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
