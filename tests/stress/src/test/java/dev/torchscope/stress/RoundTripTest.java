package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.DType;
import dev.torchscope.Tensor;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Balanced;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Seeded property tests. A failure names its seed. */
class RoundTripTest extends Balanced {
  /** A TorchScript type, and a source of values in the form that {@link #plain} gives back. */
  private record Kind(String annotation, Supplier<Object> value) {}

  static IntStream seeds() {
    return IntStream.range(0, 100);
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void nestedValues(int seed) {
    Kind kind = kind(new Random(seed), 4);
    TorchModel echo = compile("def forward(self, x: " + kind.annotation + "): return x");
    for (int i = 0; i < 10; i++) {
      Object sent = kind.value.get();
      TorchValue once = echo.forward(scope, new Object[] {sent});
      assertThat(plain(echo.forward(scope, once))).as(kind.annotation).isEqualTo(plain(sent));
    }
  }

  private Kind kind(Random random, int depth) {
    Supplier<Kind> inner = () -> kind(random, depth - 1);
    return switch (depth == 0 ? random.nextInt(5) : 2 + random.nextInt(8)) {
      case 0 -> new Kind("int", random::nextLong);
      case 1 -> new Kind("float", () -> Double.longBitsToDouble(random.nextLong()));
      case 2 -> new Kind("str", () -> text(random));
      case 3 -> new Kind("bool", random::nextBoolean);
      case 4 -> new Kind("Tensor", () -> scope.tensor(random.longs(random.nextInt(4)).toArray()));
      case 5 ->
          new Kind(
              "Union[int, str]", () -> random.nextBoolean() ? random.nextLong() : text(random));
      case 6 -> {
        Kind present = inner.get();
        yield new Kind(
            "Optional[" + present.annotation + "]",
            () -> random.nextBoolean() ? null : present.value.get());
      }
      case 7 -> {
        Kind element = inner.get();
        yield new Kind(
            "List[" + element.annotation + "]",
            () -> Stream.generate(element.value).limit(random.nextInt(4)).toList());
      }
      case 8 -> {
        Kind first = inner.get();
        Kind second = inner.get();
        yield new Kind(
            "Tuple[%s, %s]".formatted(first.annotation, second.annotation),
            () -> Arrays.asList(first.value.get(), second.value.get()));
      }
      default -> dict(kind(random, 0), inner.get(), random);
    };
  }

  private static Kind dict(Kind key, Kind value, Random random) {
    return new Kind(
        "Dict[%s, %s]".formatted(key.annotation, value.annotation),
        () -> {
          Map<Object, Object> map = new LinkedHashMap<>();
          IntStream.range(0, random.nextInt(4))
              .forEach(i -> map.put(key.value.get(), value.value.get()));
          return map;
        });
  }

  private static String text(Random random) {
    StringBuilder text = new StringBuilder();
    IntStream.generate(() -> random.nextInt(1 << (1 + random.nextInt(20))))
        .filter(point -> Character.getType(point) != Character.SURROGATE)
        .limit(random.nextInt(6))
        .forEach(text::appendCodePoint);
    return text.toString();
  }

  /** Nested lists of scalars, in which order counts. */
  private static Object plain(Object value) {
    return switch (value) {
      case Tensor tensor -> "tensor " + Arrays.toString(tensor.toLongArray());
      case List<?> list -> list.stream().map(RoundTripTest::plain).toList();
      case Map<?, ?> map ->
          plain(List.of(new ArrayList<>(map.keySet()), new ArrayList<>(map.values())));
      case TorchValue result ->
          switch (result.kind()) {
            case NONE -> null;
            case LONG -> result.asLong();
            case DOUBLE -> result.asDouble();
            case BOOLEAN -> result.asBoolean();
            case STRING -> result.asString();
            case TENSOR -> plain(result.asTensor());
            case DICT -> plain(List.of(result.keys(), result.asList()));
            default -> plain(result.asList());
          };
      case null, default -> value;
    };
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void dtypesAndLayouts(int seed) {
    Random random = new Random(seed);
    List<DType> plain = List.copyOf(EnumSet.range(DType.FLOAT32, DType.FLOAT8_E8M0FNU));
    DType dtype = plain.get(seed % plain.size());
    int size = dtype.byteSize();
    // One view in five is too large to be gathered in one step.
    long[] shape =
        seed % 5 == 0
            ? random.longs(3, 65, 80).toArray()
            : random.longs(random.nextInt(5), 0, 6).toArray();
    long[] strides = random.longs(shape.length, 0, 50).toArray();
    byte[] storage = new byte[20_000 * size];
    // Bytes below 0x40 are never NaN, whose bits a copy may change.
    IntStream.range(0, storage.length)
        .forEach(i -> storage[i] = (byte) random.nextInt(dtype == DType.BOOL ? 2 : 0x40));
    Tensor view =
        compile(
                "def forward(self, x, shape: List[int], strides: List[int]): return"
                    + " x.as_strided(shape, strides, 3)")
            .forward(scope, scope.tensor(storage, dtype), shape, strides)
            .asTensor();

    int count = (int) view.elementCount();
    byte[] expected = new byte[count * size];
    for (int element = 0; element < count; element++) {
      long offset = 3;
      long rest = element;
      for (int axis = shape.length - 1; axis >= 0; rest /= shape[axis--]) {
        offset += rest % shape[axis] * strides[axis];
      }
      System.arraycopy(storage, (int) offset * size, expected, element * size, size);
    }
    assertThat(view.toByteArray()).isEqualTo(expected);

    int first = random.nextInt(count + 1);
    byte[] part = new byte[random.nextInt(count - first + 1) * size];
    view.copyTo(first, ByteBuffer.wrap(part).order(ByteOrder.LITTLE_ENDIAN));
    assertThat(part)
        .isEqualTo(Arrays.copyOfRange(expected, first * size, first * size + part.length));
  }
}
