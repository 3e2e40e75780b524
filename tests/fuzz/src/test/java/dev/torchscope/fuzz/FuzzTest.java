package dev.torchscope.fuzz;

import dev.torchscope.Device;
import dev.torchscope.support.Balanced;
import java.nio.file.Path;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The GPU kit runs those that need no Python on a GPU. */
class FuzzTest extends Balanced {
  @Test
  void autoBehavesAsNone() {
    Differential.run(Device.cpu());
  }

  @Tag("real")
  @Test
  void anArchiveBehavesAsItsScript(@TempDir Path folder) throws Exception {
    Differential.runExported(folder);
  }

  @Test
  void noArgumentEndsTheJvm() throws Exception {
    Sweep.run(Device.cpu());
  }
}
