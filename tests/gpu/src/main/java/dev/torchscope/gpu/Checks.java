package dev.torchscope.gpu;

import dev.torchscope.Device;
import dev.torchscope.NativeMemory;
import dev.torchscope.support.Trace;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;

/** What must hold on a device. They run on the CPU too, which tests the checks themselves. */
final class Checks {
  private Checks() {}

  /** Why the device cannot be used, if it cannot. */
  static Optional<String> obstacle(Device device) {
    try {
      NativeMemory.outstandingBytes(device);
      return Optional.empty();
    } catch (IllegalArgumentException unavailable) {
      return Optional.of(String.valueOf(unavailable.getMessage()));
    }
  }

  static Map<String, Trace.Work> on(Device device) {
    Behaviour behaviour = new Behaviour(device);
    Loads loads = new Loads(device);
    Map<String, Trace.Work> checks = new LinkedHashMap<>();
    checks.put("tensors", behaviour::tensors);
    checks.put("figures", behaviour::figures);
    checks.put("results", behaviour::results);
    checks.put("placement", behaviour::placement);
    checks.put("concurrent results", behaviour::concurrentResults);
    checks.put("timeout", behaviour::timeout);
    checks.put("overload", loads::overload);
    checks.put("model churn", loads::churn);
    checks.put("changing shapes", loads::changingShapes);
    checks.put("200 threads", loads::manyThreads);
    checks.put("bad index", behaviour::badIndex);
    return checks;
  }
}
