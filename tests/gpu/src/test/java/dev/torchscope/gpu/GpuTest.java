package dev.torchscope.gpu;

import static org.junit.jupiter.api.Assumptions.abort;

import dev.torchscope.Device;
import dev.torchscope.support.Balanced;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;

/** Skipped unless TORCHSCOPE_LIBTORCH names a libtorch with CUDA, and there is a GPU. */
class GpuTest {
  private final Device gpu = Device.cuda(0);

  @TestFactory
  Stream<DynamicTest> onTheFirstGpu() {
    return DynamicTest.stream(
        Checks.on(gpu).entrySet().stream(),
        Map.Entry::getKey,
        check -> {
          Checks.obstacle(gpu).ifPresent(reason -> abort(reason));
          check.getValue().run();
          Balanced.assertEmpty();
        });
  }
}
