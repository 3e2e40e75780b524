package dev.torchscope.docs;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.TorchModel;
import dev.torchscope.demo.Demo;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Jvm;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What {@code ./dev export} writes, and how it fails. */
class ExportScriptTest extends Balanced {
  @ParameterizedTest
  @ValueSource(
      strings = {"ssd300_vgg16", "fasterrcnn_mobilenet_v3_large_320_fpn", "maskrcnn_resnet50_fpn"})
  void aDetectorRunsWithoutTorchvision(String name) {
    Path file = Fixtures.exported("recipes/" + name + ".pt");
    Case.of(file).getFirst().verify(own(TorchModel.load(file)), 1e-3);
  }

  @Test
  void theDemoNeedsNoShapes() throws Exception {
    Jvm demo = Jvm.start(List.of(), Demo.class, Fixtures.exported("recipes/distilgpt2.pt2"));
    assertThat(demo.finish(0)).contains("The slowest steps", "0 bytes outstanding");
  }

  @ParameterizedTest
  @CsvSource({
    "timm/no_such_model, Unknown model",
    "torchvision/raft_small, only classifiers and detectors"
  })
  void aFailureNamesItsCauseAndLeavesNoFile(String name, String cause, @TempDir Path folder)
      throws Exception {
    List<String> command =
        List.of(
            System.getProperty("project.python"),
            Fixtures.root() + "/tools/export_model.py",
            name,
            folder + "/model.pt2");
    assertThat(Jvm.start(command, Map.of()).finish(1))
        .contains("Cannot export " + name, cause)
        .doesNotContain("Traceback");
    assertThat(folder).isEmptyDirectory();
  }
}
