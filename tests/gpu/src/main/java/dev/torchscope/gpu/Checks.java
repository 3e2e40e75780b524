package dev.torchscope.gpu;

import dev.torchscope.Device;
import dev.torchscope.NativeMemory;
import dev.torchscope.fuzz.Differential;
import dev.torchscope.fuzz.Sweep;
import dev.torchscope.support.Jvm;
import dev.torchscope.support.Trace;
import java.io.IOException;
import java.util.LinkedHashMap;
import java.util.List;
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
    Layers layers = new Layers(device);
    Isolation isolation = new Isolation(device);
    Map<String, Trace.Work> checks = new LinkedHashMap<>();
    checks.put("tensors", behaviour::tensors);
    checks.put("figures", behaviour::figures);
    checks.put("results", behaviour::results);
    checks.put("placement", behaviour::placement);
    checks.put("current device", behaviour::currentDevice);
    checks.put("weights", layers::weights);
    checks.put("NaN", layers::notANumber);
    checks.put("dirty memory", layers::dirtyMemory);
    checks.put("attention", layers::attention);
    checks.put("bfloat16", layers::architecturesInBfloat16);
    checks.put("real models", layers::realModels);
    checks.put("package", new Packages(device)::run);
    checks.put("pinned pool", loads::pinnedPool);
    checks.put("shared state", isolation::sharedState);
    checks.put("concurrent results", behaviour::concurrentResults);
    checks.put("asynchronous calls", behaviour::asynchronousCalls);
    checks.put("timeout", behaviour::timeout);
    checks.put("overload", loads::overload);
    checks.put("overrun", isolation::overrun);
    checks.put("neighbours at the limit", isolation::atTheLimit);
    checks.put("neighbours on a full GPU", isolation::onAFullGpu);
    checks.put("model churn", loads::churn);
    checks.put("changing shapes", loads::changingShapes);
    checks.put("200 threads", loads::manyThreads);
    checks.put("bad index", behaviour::badIndex);
    checks.put("fuzzer", () -> fuzz(device));
    checks.put("sweep", () -> Sweep.run(device));
    return checks;
  }

  private static void fuzz(Device device) throws IOException, InterruptedException {
    List<String> command = Jvm.command(List.of(), Differential.class, device);
    System.out.print(Jvm.start(command, Map.of("NVIDIA_TF32_OVERRIDE", "0")).finish(0));
  }
}
