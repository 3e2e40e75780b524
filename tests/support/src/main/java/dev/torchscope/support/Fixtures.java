package dev.torchscope.support;

import dev.torchscope.ModelOptions;
import dev.torchscope.Optimization;
import dev.torchscope.TorchModel;
import java.nio.file.Path;

/** Where the test models are. */
public final class Fixtures {
  public static final String IMAGE_SERVICE = "image_service-scripted.pt";

  private Fixtures() {}

  public static Path root() {
    return Path.of(System.getProperty("project.root"));
  }

  /** A committed model. */
  public static Path path(String name) {
    return root().resolve("tests/fixtures/models").resolve(name);
  }

  /** A model that the build exported into its cache. */
  public static Path exported(String name) {
    return Path.of(System.getProperty("project.models"), name);
  }

  public static TorchModel load(String name) {
    return TorchModel.load(path(name));
  }

  public static TorchModel load(Path file, Optimization optimization) {
    return TorchModel.load(file, ModelOptions.defaults().withOptimization(optimization));
  }
}
