package dev.torchscope.fuzz;

import dev.torchscope.Device;
import dev.torchscope.support.Balanced;
import org.junit.jupiter.api.Test;

/** The GPU kit runs the same two on a GPU. */
class FuzzTest extends Balanced {
  @Test
  void autoBehavesAsNone() {
    Differential.run(Device.cpu());
  }

  @Test
  void noArgumentEndsTheJvm() throws Exception {
    Sweep.run(Device.cpu());
  }
}
