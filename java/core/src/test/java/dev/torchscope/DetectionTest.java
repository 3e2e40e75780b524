package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.support.Balanced;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Bad arguments to torchvision's operators. {@link OptimizationTest} checks their results. */
class DetectionTest extends Balanced {
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          nms(torch.ones(3, 5), torch.ones(3), 0.5)                                       | [N, 4]
          nms(torch.ones(3, 4), torch.ones(2), 0.5)                                       | [N, 4]
          nms(torch.ones(3, 4), torch.ones(3).double(), 0.5)                              | both float32
          box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))                             | loadOperators
          roi_align(torch.ones(1, 2, 0, 4), torch.zeros(1, 5), 1., 2, 2, 0, True)         | [N, C, H, W]
          roi_align(torch.ones(1, 2, 4, 4), torch.ones(1, 5), 1., 2, 2, 0, True)          | image 1 of 1
          roi_align(torch.ones(1, 2, 4, 4), -torch.ones(1, 5), 1., 2, 2, 0, True)         | image -1 of 1
          roi_align(torch.ones(1, 2, 4, 4), torch.zeros(1, 5), 1., -2, 2, 0, True)        | negative
          roi_align(torch.ones(1, 2, 4, 4), torch.arange(5.)[None], 1e30, 2, 2, 0, True)  | samples
          roi_align(torch.ones(1, 2, 4, 4), torch.zeros(1, 5), 1., 2, 2, 1 << 62, True)   | samples
          """)
  void aBadArgumentIsNamed(String call, String cause) {
    TorchModel model = compile("def forward(self): return torch.ops.torchvision." + call);
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope))
        .withMessageContaining(cause);
  }
}
