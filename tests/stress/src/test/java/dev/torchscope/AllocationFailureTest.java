package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Jvm;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Fails each allocation of a load or a call in turn. It is in this package to reach the fault
 * injector.
 */
@Tag("faults")
class AllocationFailureTest extends Balanced {
  @BeforeAll
  static void loadOperators() {
    TorchModel.loadOperators(Path.of(System.getProperty("project.operators")));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "values.pt",
        "pitfalls.pt",
        "forks-scripted.pt",
        "pytorch_1_5.pt",
        "architectures/residual-scripted.pt",
        "architectures/quantized-scripted.pt",
        "architectures/decoder-traced.pt",
        "architectures/recurrent-scripted.pt"
      })
  void ofALoad(String name) {
    failEach(
        () -> Fixtures.load(name).close(),
        () -> assertThat(NativeMemory.outstandingBytes()).isZero());
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "forks-scripted.pt",
        "image_service-scripted.pt",
        "architectures/residual-scripted.pt",
        "architectures/unet-traced.pt",
        "architectures/quantized-scripted.pt",
        "architectures/decoder-scripted.pt",
        "architectures/recurrent-scripted.pt"
      })
  void ofACall(String name) {
    TorchModel model = load(name);
    Case reference = Case.of(Fixtures.path(name)).get(0);
    failEachOf(model, reference::arguments);
    reference.verify(model, Case.TOLERANCE);
  }

  @Test
  void ofOneAmongManyAsynchronousCalls() {
    TorchModel model = load(Fixtures.IMAGE_SERVICE);
    failEach(
        () -> {
          try (TensorScope request = TensorScope.open()) {
            Tensor image = request.zeros(DType.FLOAT32, 1, 4, 9, 7);
            List<Throwable> failures =
                Stream.generate(() -> model.forwardAsync(request, image)).limit(5).toList().stream()
                    .map(call -> call.handle((_, failure) -> failure).join())
                    .filter(Objects::nonNull)
                    .toList();
            assertThat(failures).hasSizeLessThan(2);
            for (Throwable failure : failures) {
              throw failure;
            }
          }
        },
        () -> assertThat(NativeMemory.outstandingBytes()).isEqualTo(model.bytes()));
  }

  @Test
  void ofAnOperatorInsideAnOpenMpRegion() {
    TorchModel model = load("custom_operator.pt");
    // The input, the three on the region's first thread, and the result.
    assertThat(failEachOf(model, request -> new Object[] {request.scalar(2f)}))
        .isGreaterThanOrEqualTo(5);
    assertThat(model.forward(scope, scope.scalar(2f)).asTensor().toFloatArray()).containsExactly(4);
  }

  /** A panic inside an operator is caught, so it would show only on standard error. */
  @Test
  void ofAnOperatorThatTakesANumber() throws Exception {
    assertThat(Jvm.start(List.of(), WithNumbers.class).finish(0)).doesNotContain("panicked");
  }

  static final class WithNumbers {
    private WithNumbers() {}

    public static void main(String[] args) {
      String source =
          """
          def forward(self, n, q, by: int):
              attended = torch.softmax(q @ q.transpose(2, 3) / 2.0, -1) @ q
              return (n + 1 - 2) * 3 / 4, torch.div(n, by, rounding_mode="trunc"), attended
          """;
      try (TorchModel model = TorchModel.compile(source)) {
        failEachOf(
            model,
            request ->
                new Object[] {request.scalar(2L), request.zeros(DType.FLOAT32, 1, 1, 2, 2), -1});
      }
    }
  }

  private static int failEachOf(TorchModel model, Function<TensorScope, Object[]> arguments) {
    return failEach(
        () -> {
          try (TensorScope request = TensorScope.open()) {
            model.forward(request, arguments.apply(request));
          }
        },
        () -> assertThat(NativeMemory.outstandingBytes()).isEqualTo(model.bytes()));
  }

  /** Returns how many allocations there were to fail. */
  private static int failEach(ThrowingCallable work, Runnable checkForLeaks) {
    for (int nth = 1; ; nth++) {
      TestHooks.failAllocation(nth);
      Throwable failure = catchThrowable(work);
      boolean neverReached = TestHooks.failAllocation(0);
      checkForLeaks.run();
      if (neverReached) {
        assertThat(failure).isNull();
        assertThat(nth).isGreaterThan(1);
        return nth - 1;
      }
      assertThat(failure).as("allocation %d", nth).isInstanceOf(MemoryLimitException.class);
    }
  }
}
