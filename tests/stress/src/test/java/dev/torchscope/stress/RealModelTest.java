package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.NativeMemory;
import dev.torchscope.Optimization;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchThreads;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Tag("real")
class RealModelTest extends Balanced {
  @ParameterizedTest
  @ValueSource(strings = {"resnet50-scripted.pt", "minilm-traced.pt"})
  void matchesPyTorchByDefault(String name) {
    Path file = Fixtures.exported("real_models/" + name);
    TorchModel model = own(TorchModel.load(file));
    Case.of(file).forEach(each -> each.verify(model, Case.TOLERANCE));
    assertThat(model.bytes()).isEqualTo(NativeMemory.outstandingBytes());
  }

  /** The references come from the same version of PyTorch, on this machine, on two threads. */
  @ParameterizedTest
  @ValueSource(strings = {"resnet50-scripted.pt", "minilm-traced.pt"})
  void matchesPyTorchBitForBitWithoutOptimization(String name) {
    TorchThreads.setPerCall(2);
    Path file = Fixtures.exported("real_models/" + name);
    TorchModel model = own(Fixtures.load(file, Optimization.NONE));
    Case.of(file).forEach(each -> each.verify(model, 0));
  }

  @Test
  void aStreamIsLoadedWithoutASecondCopy() throws IOException {
    Path file = Fixtures.exported("real_models/minilm-traced.pt");
    own(TorchModel.load(file));
    NativeMemory.trim();
    // Resets the kernel's high-water mark of resident memory.
    Files.writeString(Path.of("/proc/self/clear_refs"), "5");
    long before = NativeMemory.residentBytes();
    try (InputStream stream = Files.newInputStream(file)) {
      own(TorchModel.load(stream));
    }
    assertThat(Gauges.status("VmHWM") * 1024 - before).isLessThan(Files.size(file) * 3 / 2);
  }
}
