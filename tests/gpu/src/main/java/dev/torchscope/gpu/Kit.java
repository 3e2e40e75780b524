package dev.torchscope.gpu;

import dev.torchscope.Device;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Trace;
import java.util.Optional;

/**
 * Runs the checks without JUnit: Kit DEVICE STOCK_MILLISECONDS, of which the second may be empty.
 */
public final class Kit {
  private Kit() {}

  public static void main(String[] args) {
    Checks checks =
        new Checks(
            args[0].equals("cpu")
                ? Device.cpu()
                : Device.cuda(Integer.parseInt(args[0].replace("cuda:", ""))));
    int total = checks.all().size();
    Optional<String> obstacle = checks.obstacle();
    if (obstacle.isPresent()) {
      System.out.printf("%s%n0 passed, 0 failed, %d skipped%n", obstacle.get(), total);
      return;
    }
    long passed =
        checks.all().entrySet().stream()
            .filter(check -> passes(check.getKey(), check.getValue()))
            .count();
    System.out.printf(
        "512 by 512 on %s: %.2f ms; on stock PyTorch: %s%n",
        args[0],
        checks.millisecondsPerRequest(),
        args[1].isEmpty() ? "not run" : "%.2f ms".formatted(Double.parseDouble(args[1])));
    System.out.printf("%d passed, %d failed, 0 skipped%n", passed, total - passed);
    System.exit(passed == total ? 0 : 1);
  }

  private static boolean passes(String name, Trace.Work check) {
    try {
      check.run();
      Balanced.assertEmpty();
      System.out.println("passed: " + name);
      return true;
    } catch (Exception | AssertionError failure) {
      System.out.println("FAILED: " + name);
      failure.printStackTrace(System.out);
      return false;
    }
  }
}
