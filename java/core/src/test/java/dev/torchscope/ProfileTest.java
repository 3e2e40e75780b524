package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.tuple;

import dev.torchscope.CallProfile.Step;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class ProfileTest extends Balanced {
  private final TorchModel model =
      own(
          TorchModel.load(
              Fixtures.withForward(
                  "y = torch.relu(torch.conv2d(x, self.filters0, self.bias0, [1, 1], [1, 1]))",
                  "for _ in range(3):",
                  "  y = torch.linear(torch.cumprod(y, 0), self.matrix0)",
                  "return torch.softmax(torch.to(torch.relu(y), 7), 0)")));
  private final Tensor image = scope.zeros(DType.FLOAT32, 2, 16, 5, 16);

  @Test
  void namesEachStepWithItsWorkAndWhatRanIt() {
    CallProfile profile = model.profile(scope, "forward", image);
    long values = 2 * 16 * 5 * 16;
    assertThat(profile.steps())
        .extracting(Step::operators, Step::runs, Step::floatOperations, Step::fallback)
        .contains(
            tuple("conv2d+relu", 1L, 2 * values * 16 * 9, Optional.empty()),
            tuple("cumprod", 3L, 0L, Optional.of("it has no kernel")),
            tuple("linear", 3L, 3 * 2 * values * 16, Optional.empty()),
            tuple("softmax", 1L, 0L, Optional.of("an input is not float32")));
    Step first = profile.steps().getFirst();
    assertThat(first.shapes()).isEqualTo("[2, 16, 5, 16] [16, 16, 3, 3] -> [2, 16, 5, 16]");
    assertThat(first.bytes()).isEqualTo(Float.BYTES * (2 * values + 16 * 16 * 9 + 16));
    assertThat(profile.otherTime()).isPositive().isLessThan(profile.time());
    assertThat(profile.toString())
        .contains("cumprod (3 runs)", "libtorch, as it has no kernel", "100.0%");
    assertThat(profile.toString(1).lines()).hasSize(4);
    assertThat(scope.bytes()).isEqualTo(Float.BYTES * values);
  }

  @Test
  void failsAsTheCallWould() {
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.profile(scope, "forward", scope.scalar(1f)));
  }
}
