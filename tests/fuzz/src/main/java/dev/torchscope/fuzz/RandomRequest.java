package dev.torchscope.fuzz;

import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;

/** Arguments for a {@link RandomGraph}. A graph writes to its inputs, so each call gets its own. */
record RandomRequest(Image x, Image y, float s, int n) {
  private static final List<Float> EXTREMES =
      List.of(
          Float.NaN, Float.POSITIVE_INFINITY, Float.NEGATIVE_INFINITY, 1e37f, -1e20f, 1e20f, 1e14f);

  /** Each method gives the same values other strides. */
  static final String LAYOUTS =
      """
      def contiguous(self, x): return x
      def channels_last(self, x): return x.movedim(-3, -1).contiguous().movedim(-1, -3)
      def column_major(self, x): return x.mT.contiguous().mT
      def with_gaps(self, x): return torch.stack([x, x], -1)[..., 0]
      """;

  /** Random values, of which {@code extremeCount} are {@code extreme}. */
  record Image(List<Long> shape, String layout, long seed, float extreme, int extremeCount) {
    static Image of(List<Long> shape, SplittableRandom random) {
      String layout =
          pick(
              random,
              65,
              "contiguous",
              "channels_last",
              "channels_last",
              "column_major",
              "with_gaps");
      float extreme = EXTREMES.get(random.nextInt(EXTREMES.size()));
      return new Image(shape, layout, random.nextLong(), extreme, pick(random, 75, 0, 1, 1 << 30));
    }

    Image shapedLike(Image other) {
      return new Image(other.shape, "contiguous", seed, extreme, extremeCount);
    }

    Tensor create(TensorScope scope, TorchModel layouts) {
      long[] sizes = shape.stream().mapToLong(Long::longValue).toArray();
      float[] values = new float[(int) Arrays.stream(sizes).reduce(1, Math::multiplyExact)];
      SplittableRandom random = new SplittableRandom(seed);
      for (int i = 0; i < values.length; i++) {
        values[i] = extremeCount >= values.length ? extreme : random.nextFloat(-1, 1);
      }
      if (extremeCount == 1 && values.length > 0) {
        values[random.nextInt(values.length)] = extreme;
      }
      return layouts.call(scope, layout, scope.tensor(values, sizes)).asTensor();
    }
  }

  static RandomRequest of(SplittableRandom random) {
    long batch = pick(random, 60, 1L, 2L, 2L, 3L, 0L);
    long height = pick(random, 40, 16L, 1L, 2L, 16L, 24L, 64L);
    List<Long> shape =
        pick(
            random,
            90,
            List.of(batch, 16L, height, 16L),
            List.of(16L, height, 16L),
            List.of(16L, 16L, 16L),
            List.of(batch, 16L, 1L, 1L),
            List.of(batch, 15L, height, 16L),
            List.of(1L, batch, 16L, height, 16L));
    List<Long> otherShape =
        pick(random, 92, shape, List.of(1L, 16L, 1L, 16L), List.of(16L, 1L, 1L));
    float s = pick(random, 70, 0.75f, Float.NaN, EXTREMES.get(random.nextInt(EXTREMES.size())));
    return new RandomRequest(
        Image.of(shape, random), Image.of(otherShape, random), s, random.nextInt(4));
  }

  /** The same kinds of values in contiguous images of the other's shapes, with its integer. */
  RandomRequest shapedLike(RandomRequest other) {
    return new RandomRequest(x.shapedLike(other.x), y.shapedLike(other.y), s, other.n);
  }

  Object[] create(TensorScope scope, TorchModel layouts) {
    return new Object[] {x.create(scope, layouts), y.create(scope, layouts), scope.scalar(s), n};
  }

  @SafeVarargs
  private static <T> T pick(SplittableRandom random, int usualPercent, T usual, T... others) {
    return random.nextInt(100) < usualPercent ? usual : others[random.nextInt(others.length)];
  }
}
