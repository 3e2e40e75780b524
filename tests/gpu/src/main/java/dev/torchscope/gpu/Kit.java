package dev.torchscope.gpu;

import dev.torchscope.Device;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Trace;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Pattern;

/**
 * Runs the checks without JUnit: Kit DEVICE ONLY STOCK_MILLISECONDS. The second is a pattern for
 * the checks' names, and the last may be empty.
 */
public final class Kit {
  private Kit() {}

  public static void main(String[] args) {
    Device device =
        args[0].equals("cpu")
            ? Device.cpu()
            : Device.cuda(Integer.parseInt(args[0].replace("cuda:", "")));
    Map<String, Trace.Work> checks = Checks.on(device);
    checks.keySet().removeIf(Pattern.compile(args[1]).asPredicate().negate());
    Optional<String> obstacle = Checks.obstacle(device);
    if (obstacle.isPresent()) {
      System.out.printf("%s%n0 passed, 0 failed, %d skipped%n", obstacle.get(), checks.size());
      return;
    }
    System.out.printf(
        "512 by 512 on %s: %.2f ms; on stock PyTorch: %s%n",
        device,
        new Loads(device).millisecondsPerRequest(),
        args[2].isEmpty() ? "not run" : "%.2f ms".formatted(Double.parseDouble(args[2])));
    long passed =
        checks.entrySet().stream()
            .filter(check -> passes(check.getKey(), check.getValue()))
            .count();
    System.out.printf("%d passed, %d failed, 0 skipped%n", passed, checks.size() - passed);
    System.exit(passed == checks.size() ? 0 : 1);
  }

  private static boolean passes(String name, Trace.Work check) {
    long start = System.nanoTime();
    try {
      check.run();
      Balanced.assertEmpty();
      System.out.printf("passed: %s (%.0f s)%n", name, (System.nanoTime() - start) / 1e9);
      return true;
    } catch (Exception | AssertionError failure) {
      System.out.println("FAILED: " + name);
      failure.printStackTrace(System.out);
      return false;
    }
  }
}
