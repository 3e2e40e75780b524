package example;

import dev.torchscope.DType;
import dev.torchscope.DeadlineExceededException;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.ModelHolder;
import dev.torchscope.ModelOptions;
import dev.torchscope.ScopeOptions;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import java.time.Duration;
import org.springframework.http.HttpStatus;
import org.springframework.http.ProblemDetail;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

@RestController
class ImageController implements AutoCloseable {
  private static final ScopeOptions REQUEST =
      ScopeOptions.defaults()
          .withName("enhance")
          .withLimit(256 << 20)
          .withTimeout(Duration.ofSeconds(30));

  private final ModelHolder model;
  private final TorchModel pixels =
      TorchModel.compile(
          """
          def to_floats(self, image):
              return image.permute(2, 0, 1).unsqueeze(0).float() / 255
          def to_bytes(self, batch):
              return (batch[0] * 255).round().clamp(0, 255).to(torch.uint8).permute(1, 2, 0)
          """,
          ModelOptions.defaults().withName("pixels"));

  ImageController(ModelHolder model) {
    this.model = model;
  }

  /**
   * Takes and returns RGBA bytes. Its virtual thread frees its carrier while a call waits or runs.
   */
  @PostMapping("/enhance")
  byte[] enhance(@RequestBody byte[] image, @RequestParam int height, @RequestParam int width) {
    try (TensorScope scope = TensorScope.open(REQUEST)) {
      TorchValue input =
          pixels.call(scope, "to_floats", scope.tensor(image, DType.UINT8, height, width, 4));
      TorchValue output = model.pin(scope).forward(scope, input);
      return pixels.call(scope, "to_bytes", output).asTensor().toByteArray();
    }
  }

  @ExceptionHandler
  ProblemDetail tooLarge(MemoryLimitException refusal) {
    return ProblemDetail.forStatusAndDetail(
        HttpStatus.CONTENT_TOO_LARGE, "The image is too large.");
  }

  @ExceptionHandler
  ProblemDetail overloaded(DeadlineExceededException refusal) {
    return ProblemDetail.forStatusAndDetail(HttpStatus.SERVICE_UNAVAILABLE, "Try again later.");
  }

  @Override
  public void close() {
    pixels.close();
  }
}
