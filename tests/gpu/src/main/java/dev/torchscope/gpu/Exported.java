package dev.torchscope.gpu;

import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.torchscope.support.Fixtures;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * The models that the kit's Python makes on the host, as they are too large or bound to its GPU.
 */
final class Exported {
  private Exported() {}

  /** Skips the check if the host could not make the file. */
  static Path path(String name) {
    Path file = Fixtures.exported(name);
    assumeTrue(Files.exists(file), name + " has not been exported");
    return file;
  }
}
