package dev.torchscope.support;

import dev.torchscope.Device;
import dev.torchscope.ModelOptions;

/** Helps a test that takes its device as an argument. */
public final class Devices {
  public static final boolean IS_ARM = System.getProperty("os.arch").equals("aarch64");

  private Devices() {}

  /** The inverse of {@link Device#toString}. */
  public static Device named(String name) {
    return name.equals("cpu")
        ? Device.cpu()
        : Device.cuda(Integer.parseInt(name.replace("cuda:", "")));
  }

  public static ModelOptions options(Device device) {
    return ModelOptions.defaults().withDevice(device);
  }
}
