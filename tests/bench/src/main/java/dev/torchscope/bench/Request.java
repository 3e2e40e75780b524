package dev.torchscope.bench;

import dev.torchscope.TensorScope;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/** The arrays of one request. As text it is like {@code tokens 1 32,floats 1 3 224 224}. */
record Request(List<Input> inputs) {
  /** One of its arrays is empty. Tokens are all 1, so they also serve as a mask. */
  static final class Input {
    final long[] shape;
    final float[] floats;
    final long[] tokens;

    private Input(String text) {
      String[] words = text.split(" ", -1);
      shape = Arrays.stream(words).skip(1).mapToLong(Long::parseLong).toArray();
      int count = Math.toIntExact(LongStream.of(shape).reduce(1, Math::multiplyExact));
      tokens = new long[words[0].equals("tokens") ? count : 0];
      floats = new float[count - tokens.length];
      Arrays.fill(tokens, 1);
      for (int i = 0; i < floats.length; i++) {
        floats[i] = i % 17 / 16f;
      }
    }

    boolean isTokens() {
      return tokens.length > 0;
    }
  }

  static Request parse(String text) {
    return new Request(Arrays.stream(text.split(",", -1)).map(Input::new).toList());
  }

  static String describe(boolean isTokens, long... shape) {
    return LongStream.of(shape)
        .mapToObj(Long::toString)
        .collect(Collectors.joining(" ", isTokens ? "tokens " : "floats ", ""));
  }

  Object[] arguments(TensorScope scope) {
    Object[] arguments = new Object[inputs.size()];
    for (int i = 0; i < arguments.length; i++) {
      Input input = inputs.get(i);
      arguments[i] =
          input.isTokens()
              ? scope.tensor(input.tokens, input.shape)
              : scope.tensor(input.floats, input.shape);
    }
    return arguments;
  }
}
