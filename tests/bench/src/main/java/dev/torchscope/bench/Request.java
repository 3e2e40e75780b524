package dev.torchscope.bench;

import dev.torchscope.TensorScope;
import java.util.Arrays;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/** The arrays of one request: one of floats, or token ids that also serve as their mask. */
final class Request {
  final long[] shape;
  final float @Nullable [] floats;
  final long[] tokens;

  private Request(long[] shape, float @Nullable [] floats, long[] tokens) {
    this.shape = shape;
    this.floats = floats;
    this.tokens = tokens;
  }

  Object[] arguments(TensorScope scope) {
    return floats != null
        ? new Object[] {scope.tensor(floats, shape)}
        : new Object[] {scope.tensor(tokens, shape), scope.tensor(tokens, shape)};
  }

  static Request of(boolean isTokens, long[] shape) {
    int count = Math.toIntExact(LongStream.of(shape).reduce(1, Math::multiplyExact));
    if (isTokens) {
      return new Request(shape, null, LongStream.generate(() -> 1).limit(count).toArray());
    }
    float[] floats = new float[count];
    Arrays.fill(floats, 0.5f);
    return new Request(shape, floats, new long[0]);
  }
}
