package example;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.torchscope.NativeMemory;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.junit.NoNativeLeaks;
import java.nio.file.Path;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;

@NoNativeLeaks
class ScoringStressTest {
  private static final TorchModel MODEL =
      TorchModel.load(Path.of(System.getenv("MODELS"), "add_one-scripted.pt"));

  @AfterAll
  static void closeModel() {
    MODEL.close();
    assertEquals(0, NativeMemory.outstandingBytes());
  }

  @Test
  void manyRequestsInParallelLeaveNothingBehind() {
    IntStream.range(0, 10_000)
        .parallel()
        .forEach(i -> assertArrayEquals(new float[] {i + 1}, score(i)));
    assertEquals(0, NativeMemory.scopedBytes());
  }

  private static float[] score(float feature) {
    try (TensorScope scope = TensorScope.open()) {
      return MODEL.forward(scope, scope.tensor(new float[] {feature})).asTensor().toFloatArray();
    }
  }
}
