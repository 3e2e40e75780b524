package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import dev.torchscope.support.Balanced;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;

class ValueTest extends Balanced {
  private enum Color {
    RED
  }

  private TorchValue echo(String type, Object value) {
    return compile("def forward(self, x: " + type + "): return x")
        .forward(scope, new Object[] {value});
  }

  @Test
  void scalars() {
    assertThat(echo("int", Long.MIN_VALUE).asLong()).isEqualTo(Long.MIN_VALUE);
    assertThat(echo("int", BigInteger.TEN).asLong()).isEqualTo(10);
    assertThat(echo("float", 3).kind()).isEqualTo(TorchValue.Kind.DOUBLE);
    assertThat(echo("float", Double.NaN).asDouble()).isNaN();
    assertThat(echo("bool", true).asBoolean()).isTrue();
    assertThat(echo("complex", new double[] {1, -2}).asComplex()).containsExactly(1, -2);
    assertThat(echo("Device", Device.cuda(3)).asDevice()).isEqualTo(Device.cuda(3));
    assertThat(echo("str", "a\0é漢😀").asString()).isEqualTo("a\0é漢😀");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> echo("str", "a\ud83d"))
        .withMessageContaining("surrogate");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> echo("int", BigInteger.TWO.pow(63)))
        .withMessageContaining("64 bits");
  }

  @Test
  void optionals() {
    assertThat(echo("Optional[int]", null).isNone()).isTrue();
    assertThat(echo("Optional[int]", Optional.empty()).isNone()).isTrue();
    assertThat(echo("Optional[float]", OptionalInt.of(2)).asDouble()).isEqualTo(2);
    assertThat(echo("List[Optional[str]]", Arrays.asList("a", null))).hasToString("LIST[a, None]");
  }

  @Test
  void containers() {
    assertThat(echo("List[List[int]]", new int[][] {{1, 2}, {}}))
        .hasToString("LIST[LIST[1, 2], LIST[]]");
    assertThat(echo("Tuple[int, str]", List.of(1, "a"))).hasToString("TUPLE[1, a]");
    TorchValue dict =
        echo(
            "Dict[int, List[float]]",
            new TreeMap<>(Map.of(1, List.of(), 9, List.of(2))).descendingMap());
    assertThat(dict.keys()).containsExactly(9L, 1L);
    assertThat(dict.lookup(9).get(0).asDouble()).isEqualTo(2);
    assertThatIllegalArgumentException()
        .isThrownBy(() -> dict.lookup(5))
        .withMessageContaining("It has: 9, 1");
    TorchValue byTensor = echo("Dict[Tensor, str]", Map.of(scope.scalar(1), "one"));
    assertThat(byTensor.lookup(byTensor.keys().get(0)).asString()).isEqualTo("one");
  }

  @Test
  void unionsPreferAnExactFit() {
    assertThat(echo("Union[float, int]", 1).kind()).isEqualTo(TorchValue.Kind.LONG);
    assertThat(echo("Union[float, str]", 1).kind()).isEqualTo(TorchValue.Kind.DOUBLE);
    assertThat(echo("Union[List[float], List[int], None]", List.of(1))).hasToString("LIST[1]");
    assertThat(echo("Union[int, str, None]", null).isNone()).isTrue();
  }

  @Test
  void anyGetsTheTypeThatIsinstanceExpects() {
    TorchModel model =
        compile(
            "def forward(self, x: Any): return isinstance(x, List[int]), isinstance(x,"
                + " List[Tensor]), x");
    assertThat(model.forward(scope, List.of(1, 2))).hasToString("TUPLE[true, false, LIST[1, 2]]");
    assertThat(
            model
                .forward(scope, List.of(scope.scalar(1), scope.tensor(new float[2])))
                .get(1)
                .asBoolean())
        .isTrue();
    assertThat(model.forward(scope, Map.of("a", List.of(1, "b"))).get(2))
        .hasToString("DICT[a=LIST[1, b]]");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.forward(scope, Map.of(List.of(), 1, List.of(1), 2)));
  }

  @Test
  void namedTuplesAndEnums() {
    TorchModel model = load("values.pt");
    Tensor box = scope.tensor(new float[4]);
    TorchValue detection = model.call(scope, "detect", box);
    assertThat(detection.keys()).containsExactly("label", "score", "box");
    assertThat(detection.get("score").asDouble()).isEqualTo(0.5);
    assertThat(model.call(scope, "label_of", detection).asString()).isEqualTo("dog");
    assertThat(
            model
                .call(scope, "label_of", Map.of("box", box, "score", 1, "label", "owl"))
                .asString())
        .isEqualTo("owl");

    TorchValue green = model.call(scope, "other", Color.RED);
    assertThat(green.asString()).isEqualTo("GREEN");
    assertThat(green.get("value").asLong()).isEqualTo(2);
    assertThat(model.call(scope, "other", green).asString()).isEqualTo("RED");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.call(scope, "other", "BLUE"))
        .withMessageContaining("one of RED, GREEN");
  }

  @Test
  void anObjectIsReadAndPassedBackAsItself() {
    TorchModel model = load("values.pt");
    TorchValue accumulator = model.call(scope, "start", scope.scalar(1f));
    model.call(scope, "add", accumulator, scope.scalar(2f));
    assertThat(model.call(scope, "add", scope.keep(accumulator), scope.scalar(4f)).asLong())
        .isEqualTo(2);
    long handles = NativeMemory.openHandles();
    assertThat(accumulator.get("total").asTensor().toFloatArray()).containsExactly(7);
    assertThat(accumulator.get("total").asTensor()).isEqualTo(accumulator.get(0).asTensor());
    assertThat(NativeMemory.openHandles()).isEqualTo(handles);
    assertThatIllegalArgumentException()
        .isThrownBy(() -> load("values.pt").call(scope, "identity", accumulator))
        .withMessageContaining("another model");
    model.close();
    assertThat(accumulator.get("steps").asLong()).isEqualTo(2);
  }

  @Test
  void readingAnObjectThatKeepsChangingHoldsOneCopy() {
    TorchModel model = load("values.pt");
    TorchValue state = model.call(scope, "start", scope.tensor(new float[100]));
    Tensor one = scope.scalar(1f);
    for (int step = 1; step <= 50; step++) {
      model.call(scope, "add", state, one);
      assertThat(state.get("total").asTensor().toFloatArray()).containsOnly(step);
      assertThat(NativeMemory.scopedBytes()).isEqualTo(400 + 4 + 400);
    }
  }

  @Test
  void aDtypeWithoutANameCanBePassedOn() {
    Tensor bits =
        compile("def forward(self, x): return torch.empty([2], dtype=22)")
            .forward(scope, scope.tensor(new short[2]))
            .asTensor();
    assertThat(bits.to(scope, Device.cpu()).dtype()).isEqualTo(DType.OTHER);
  }

  @Test
  void aResultFeedsAnotherModelWithoutACopy() {
    TorchValue cache =
        compile("def forward(self): return {'k': [torch.ones(1000)]}, 5").forward(scope);
    TorchValue again = echo("Tuple[Dict[str, List[Tensor]], float]", cache);
    assertThat(again.get(0).get("k").get(0).asTensor().elementCount()).isEqualTo(1000);
    assertThat(NativeMemory.outstandingBytes()).isEqualTo(4000);
  }

  @Test
  void aTypedArrayOrANullIsOneArgument() {
    assertThat(
            compile("def forward(self, x: List[str]): return len(x)")
                .forward(scope, (Object[]) new String[] {"a", "b"})
                .asLong())
        .isEqualTo(2);
    assertThat(
            compile("def forward(self, x: Optional[int]): return x")
                .forward(scope, (Object[]) null)
                .isNone())
        .isTrue();
  }

  @Test
  void keywordsAndDefaults() {
    TorchModel model = load("values.pt");
    Tensor x = scope.tensor(new float[] {1, 1});
    assertThat(model.forward(scope, x).asTensor().toFloatArray()).containsExactly(6, 14);
    assertThat(model.forward(scope, Args.of(x).with("bias", x)).asTensor().toFloatArray())
        .containsExactly(7, 15);
    assertThat(
            model.forward(scope, Args.of().with("scale", 1).with("x", x)).asTensor().toFloatArray())
        .containsExactly(3, 7);
  }

  @Test
  void wrongArgumentsShowTheSignature() {
    TorchModel model =
        compile("def forward(self, ids, masks: Dict[str, List[int]], n: int = 1): return n");
    Tensor x = scope.scalar(1);
    Map<String, Args> wrong =
        Map.of(
            "argument 1 'ids' expects Tensor, got String", Args.of("text", Map.of()),
            "argument 2 'masks' is missing", Args.of(x),
            "argument 2 'masks'[\"a\"][1] expects int, got a floating-point number",
                Args.of(x, Map.of("a", List.of(1, 2.5))),
            "takes 3 argument(s), got 4", Args.of(x, x, x, x),
            "has no argument \"mask\"", Args.of(x).with("mask", x),
            "argument 1 'ids' is given by position and by name", Args.of(x).with("ids", x));
    wrong.forEach((problem, args) ->
        assertThatIllegalArgumentException()
            .isThrownBy(() -> model.forward(scope, args))
            .withMessage(
                "forward(): "
                    + problem
                    + ". Signature: forward(ids: Tensor, masks: Dict[str, List[int]], n: int ="
                    + " 1) -> int"));
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.call(scope, "predict"))
        .withMessageContaining("It has: forward");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> model.forward(scope, new Object()))
        .withMessageContaining("java.lang.Object cannot");
  }

  @Test
  void nestingIsLimited() {
    List<Object> loop = new ArrayList<>();
    loop.add(loop);
    assertThatIllegalArgumentException()
        .isThrownBy(() -> echo("Any", loop))
        .withMessageContaining("contains itself");
    Object nested = 1;
    for (int depth = 0; depth < 128; depth++) {
      nested = List.of(nested);
    }
    assertThat(echo("Any", nested).size()).isOne();
    List<Object> tooDeep = List.of(nested);
    assertThatIllegalArgumentException()
        .isThrownBy(() -> echo("Any", tooDeep))
        .withMessageContaining("128");
  }

  @Test
  void askingForTheWrongKindSaysWhatItIs() {
    TorchValue pair = echo("Tuple[int, float]", List.of(1, 2));
    assertThatIllegalStateException()
        .isThrownBy(pair::asTensor)
        .withMessageContaining("TUPLE[1, 2.0]");
    assertThatIllegalStateException().isThrownBy(pair.get(1)::asLong);
    assertThatIllegalArgumentException().isThrownBy(() -> pair.get(2));
  }
}
