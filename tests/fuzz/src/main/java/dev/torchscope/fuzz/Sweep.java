package dev.torchscope.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.Device;
import dev.torchscope.support.Jvm;
import dev.torchscope.support.Threads;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;

/**
 * Looks for arguments that end the JVM or CUDA, and so for rows that the table of preconditions
 * lacks.
 */
public final class Sweep {
  private static final List<String> OPTIONS =
      List.of(
          "-Xmx256m",
          "-XX:+UseSerialGC",
          "-XX:TieredStopAtLevel=1",
          "-XX:+SuppressFatalErrorMessage");

  /** glibc then notices a write past a block when that block is freed, and not calls later. */
  private static final Map<String, String> CHECKED_MALLOC =
      Map.of("LD_PRELOAD", "libc_malloc_debug.so.0", "MALLOC_CHECK_", "3");

  /** On a GPU, most of the time goes on loading kernels, which several JVMs can share out. */
  private static final int JVMS_ON_A_GPU = 6;

  private final Device device;
  private final int jvms;
  private final List<String> faults = new CopyOnWriteArrayList<>();
  private final List<Integer> callsByLine = new CopyOnWriteArrayList<>();

  private Sweep(Device device) {
    this.device = device;
    this.jvms = device.isCuda() ? JVMS_ON_A_GPU : 1;
  }

  public static void run(Device device) throws InterruptedException, ExecutionException {
    new Sweep(device).sweepAll();
  }

  private void sweepAll() throws InterruptedException, ExecutionException {
    Threads.run(jvms, this::sweepFrom);
    long swept = callsByLine.stream().filter(calls -> calls > 0).count();
    int calls = callsByLine.stream().mapToInt(Integer::intValue).sum();
    System.out.printf(
        "%d bad calls to %d of %d expressions%n", calls, swept, ValidCall.lines().size());
    assertThat(faults).isEmpty();
    assertThat(swept).isGreaterThan(ValidCall.lines().size() * 3 / 4);
  }

  /** Takes every {@code jvms}th line, in a new JVM after each one that ends. */
  private void sweepFrom(int first) {
    try {
      Path progress = Files.createTempFile("torchscope-sweep", null);
      try {
        for (int line = first; line < ValidCall.lines().size(); ) {
          line = runJvm(progress, line);
        }
      } finally {
        Files.delete(progress);
      }
    } catch (IOException | InterruptedException failure) {
      throw new IllegalStateException(failure);
    }
  }

  /** Returns the next line to start from. */
  private int runJvm(Path progress, int line) throws IOException, InterruptedException {
    List<String> command = Jvm.command(OPTIONS, SweepJvm.class, progress, device, line, jvms);
    Jvm child = Jvm.start(command, CHECKED_MALLOC);
    int status = child.process.waitFor();
    String output = child.finish(status);
    output
        .lines()
        .filter(text -> text.matches("\\d+ calls"))
        .forEach(text -> callsByLine.add(Integer.parseInt(text.replace(" calls", ""))));
    if (status == 0) {
      return Integer.MAX_VALUE;
    }
    List<String> last = Files.readAllLines(progress);
    assertThat(last).as(output).isNotEmpty();
    int failed = Integer.parseInt(last.get(0));
    assertThat(failed).as(output).isGreaterThanOrEqualTo(line);
    String reason =
        output
            .lines()
            .filter(text -> text.matches("it .*|Exception.*|.*Assertion.*"))
            .findFirst()
            .orElse("");
    String fault =
        "%s with %s: status %d %s"
            .formatted(ValidCall.lines().get(failed), last.get(1), status, reason);
    System.out.println(fault);
    faults.add(fault);
    return failed + jvms;
  }
}
