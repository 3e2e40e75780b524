package dev.torchscope.gpu;

import dev.torchscope.Device;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Devices;
import dev.torchscope.support.Trace;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Pattern;
import org.opentest4j.TestAbortedException;

/** Runs the checks without JUnit. It takes a device, and a pattern for the checks' names. */
public final class Kit {
  private Kit() {}

  public static void main(String[] args) {
    Device device = Devices.named(args[0]);
    Map<String, Trace.Work> checks = Checks.on(device);
    checks.keySet().removeIf(Pattern.compile(args[1]).asPredicate().negate());
    Optional<String> obstacle = Checks.obstacle(device);
    if (obstacle.isPresent()) {
      System.out.printf("%s%n0 passed, 0 failed, %d skipped%n", obstacle.get(), checks.size());
      return;
    }
    int total = checks.size();
    int failed = 0;
    int skipped = 0;
    for (Map.Entry<String, Trace.Work> check : checks.entrySet()) {
      long start = System.nanoTime();
      try {
        check.getValue().run();
        Balanced.assertEmpty();
        System.out.printf(
            "passed: %s (%.0f s)%n", check.getKey(), (System.nanoTime() - start) / 1e9);
      } catch (TestAbortedException unmet) {
        System.out.printf("skipped: %s (%s)%n", check.getKey(), unmet.getMessage());
        skipped++;
      } catch (Exception | AssertionError failure) {
        System.out.println("FAILED: " + check.getKey());
        failure.printStackTrace(System.out);
        failed++;
      }
    }
    System.out.printf(
        "%d passed, %d failed, %d skipped%n", total - failed - skipped, failed, skipped);
    System.exit(failed == 0 ? 0 : 1);
  }
}
