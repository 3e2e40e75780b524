package dev.torchscope.support;

import dev.torchscope.Device;
import dev.torchscope.ModelOptions;

/** Helps a test that takes its device as an argument. */
public final class Devices {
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
