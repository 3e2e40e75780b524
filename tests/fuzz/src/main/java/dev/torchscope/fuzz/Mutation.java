package dev.torchscope.fuzz;

import dev.torchscope.DType;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.BiFunction;
import java.util.stream.IntStream;

/**
 * One way to spoil one argument of a {@link ValidCall}.
 *
 * @param name the same for the same change to different arguments
 */
record Mutation(int position, String name, BiFunction<TensorScope, TorchValue, Object> change) {
  private static final List<Long> INTEGERS =
      List.of(
          0L,
          1L,
          -1L,
          -7L,
          1000L,
          10_000_000L,
          (long) Integer.MAX_VALUE,
          (long) Integer.MIN_VALUE,
          1L << 32,
          1L << 40,
          -1L << 40,
          1L << 62,
          Long.MAX_VALUE,
          Long.MIN_VALUE);
  private static final List<Double> FLOATS =
      List.of(
          0.0, -1.0, 1e-40, 3e38, Double.NaN, Double.POSITIVE_INFINITY, Double.NEGATIVE_INFINITY);
  private static final List<String> TEXTS = List.of("", "\0", "é\ud83d\ude00", "\t \n".repeat(999));

  private static final TorchModel TENSORS =
      TorchModel.compile(
          """
          def resize(self, t, dim: int, size: int):
            return t.index_select(dim, torch.arange(size) % t.size(dim))
          def hollow(self, t, dim: int, long_dim: int):
            sizes = t.size()
            sizes[long_dim] = 2000000000
            sizes[dim] = 0
            return t.new_empty(sizes)
          def rank(self, t, change: int):
            return t[None] if change > 0 else t[0] if change < 0 else t.flatten()[0]
          def put(self, t, at: int, value: number):
            copy = t.flatten().clone()
            copy[at:at + 1 if at == 0 else copy.numel()] = torch.full([], value, dtype=7 if t.is_floating_point() or t.is_complex() else 4)
            return copy.view(t.size())
          def reverse(self, t):
            return t.flip(-1)
          def strided(self, t):
            return torch.stack([t, t], -1)[..., 0]
          """);

  static List<Mutation> of(int position, TorchValue valid) {
    List<Mutation> all = new ArrayList<>();
    switch (valid.kind()) {
      case TENSOR -> addTensors(position, valid.asTensor(), all);
      case LONG -> INTEGERS.forEach(value -> all.add(constant(position, value)));
      case DOUBLE -> FLOATS.forEach(value -> all.add(constant(position, value)));
      case STRING -> TEXTS.forEach(value -> all.add(constant(position, value)));
      default -> {
        List<Long> list = valid.asList().stream().map(TorchValue::asLong).toList();
        all.add(constant(position, List.of()));
        all.add(constant(position, Collections.nCopies(30_000, 0L)));
        all.add(constant(position, Collections.nCopies(30_000, 1L)));
        for (long value : INTEGERS) {
          all.add(constant(position, list.stream().map(any -> value).toList()));
          List<Long> edited = new ArrayList<>(list);
          edited.set(list.size() - 1, value);
          all.add(constant(position, edited));
        }
      }
    }
    return all;
  }

  private static void addTensors(int position, Tensor valid, List<Mutation> all) {
    int rank = valid.shape().length;
    for (int dim = 0; dim < rank; dim++) {
      for (long size : new long[] {0, 1, valid.shape()[dim] + 1, 300}) {
        all.add(method(position, "resize", dim, size));
      }
      all.add(method(position, "hollow", dim, (dim + 1) % rank));
    }
    IntStream.of(1, 0, -1)
        .filter(change -> rank > 0)
        .forEach(change -> all.add(method(position, "rank", change)));
    boolean isIntegers = List.of(DType.INT64, DType.INT32, DType.BOOL).contains(valid.dtype());
    for (Object value : isIntegers ? INTEGERS : FLOATS) {
      // The first element, the last, and all but the first.
      IntStream.of(0, -1, 1).forEach(at -> all.add(method(position, "put", at, value)));
    }
    all.addAll(List.of(method(position, "reverse"), method(position, "strided")));
    for (DType dtype : List.of(DType.FLOAT32, DType.FLOAT64, DType.INT64, DType.UINT8)) {
      all.add(
          new Mutation(
              position, "as " + dtype, (scope, value) -> value.asTensor().to(scope, dtype)));
    }
  }

  private static Mutation constant(int position, Object value) {
    return new Mutation(position, String.format("%.44s", value), (scope, valid) -> value);
  }

  private static Mutation method(int position, String method, Object... more) {
    return new Mutation(
        position,
        method + List.of(more),
        (scope, valid) -> {
          List<Object> arguments = new ArrayList<>(List.of(valid));
          arguments.addAll(List.of(more));
          return TENSORS.call(scope, method, arguments.toArray());
        });
  }

  @Override
  public String toString() {
    return "argument " + position + ": " + name;
  }
}
