package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.support.Balanced;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The messages for arguments that libtorch does not check. The sweep tries many more of them. */
class PreconditionTest extends Balanced {
  private static final String LSTM =
      "torch.lstm(torch.ones(%s), [torch.ones(1, 1, 64)] * 2, [torch.ones(256, 8), torch.ones(256,"
          + " 64)], False, 1, 0., False, False, False)";
  private static final String SORTED = "[(l.sort(reverse=True), l) for l in [%s]]";
  private static final String IDS = "torch.tensor([1, 2, 4, 5])";

  static Stream<Arguments> faults() {
    return Stream.of(
        Arguments.of(LSTM.formatted("5, 1, 4"), "lstm: the input must have 8 features, got 4"),
        Arguments.of(
            LSTM.formatted("5, 1, 3000"), "lstm: the input must have 8 features, got 3000"),
        Arguments.of(LSTM.formatted("0, 1, 8"), "lstm: the input [0, 1, 8] has no steps"),
        Arguments.of(LSTM.formatted("5, 4096, 8"), "lstm: a state must have shape [1, 4096, 64]"),
        Arguments.of(
            "torch.embedding_bag(torch.ones(9, 4), %s, %s[:0], False, 2)".formatted(IDS, IDS),
            "embedding_bag: there are 4 indices, and no offset"),
        Arguments.of(
            "torch.ops.quantized.embedding_bag_byte_rowwise_offsets(torch.ops.quantized.embedding_bag_byte_prepack(torch.ones(9,"
                + " 16)), %s[:0], %s - 1, include_last_offset=True)".formatted(IDS, IDS),
            "quantized::embedding_bag_byte_rowwise_offsets: offsets must rise from 0 to at most 0"),
        Arguments.of(
            "torch.sparse_coo_tensor(torch.tensor([[3], [1 << 40]]), torch.ones(1), [4,"
                + " 9]).to_dense()",
            "size is inconsistent with indices"),
        Arguments.of("torch.lcm(torch.tensor(1 << 63), %s)".formatted(IDS), "OverflowError"),
        Arguments.of(
            "torch.linalg.eigvals(torch.full([2, 2], math.nan))",
            "linalg_eigvals: the input must not hold infinity or NaN"),
        Arguments.of(
            "torch.embedding_bag(torch.ones(9, 4), %s[None], %s[:1] - 1, False, 2)"
                .formatted(IDS, IDS),
            "embedding_bag: the indices must have 1 dimension"),
        Arguments.of(SORTED.formatted("[1.0] * 20 + [math.nan]"), "sort: a list with NaN"),
        Arguments.of(SORTED.formatted("torch.ones(20).unbind(0)"), "sort: equal tensors"),
        Arguments.of(
            "torch.roll(torch.ones(2), [1] * 25000, [0] * 25000)",
            "roll: there are 25000 dimensions"),
        Arguments.of(
            "torch.grad([torch.ones(1).requires_grad_(True)], [torch.ones(1)])",
            "grad: the model computes a gradient"));
  }

  @ParameterizedTest
  @MethodSource("faults")
  void theMessageStartsWithTheCause(String expression, String cause) {
    TorchModel model = compile("def forward(self): return " + expression);
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope))
        .withMessageStartingWith(cause)
        .withMessageContaining("<--- HERE");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "k.append(l)\n    l = k",
        "l.append(k)\n    l = k",
        "l = torch.jit.annotate(List[Any], [l, 1])",
        "k += torch.jit.annotate(List[Any], [(l, 1)])\n    l = k",
        "d: Dict[str, Any] = {}\n    d['key'] = l\n    k.insert(0, d)\n    l = k"
      })
  void containersNestOnlySoDeep(String step) {
    TorchModel model =
        compile(
            """
            def forward(self, n: int):
              l: List[Any] = []
              top = l
              for _ in range(n):
                k: List[Any] = []
                %s
              return len(top)
            """
                .formatted(step));
    assertThat(model.forward(scope, 100).asLong()).isBetween(0L, 1L);
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, 1_000_000))
        .withMessageStartingWith("containers nest more than 256 deep");
  }

  @Test
  void manyShallowContainersAreNotTakenForDeepOnes() {
    TorchModel model =
        compile(
            """
            def forward(self, n: int):
              rows: List[Any] = []
              for i in range(n):
                cell: List[Any] = [i]
                row: Dict[str, Any] = {'cell': cell}
                rows.append(row)
              return len(rows)
            """);
    assertThat(model.forward(scope, 50_000).asLong()).isEqualTo(50_000);
  }

  @Test
  void aContainerCannotHoldItself() {
    TorchModel model =
        compile("def forward(self, x):\n  l: List[Any] = [x]\n  k: List[Any] = [l]\n  l.append(k)");
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, scope.scalar(1f)))
        .withMessageStartingWith("a container cannot be stored in itself");
  }
}
