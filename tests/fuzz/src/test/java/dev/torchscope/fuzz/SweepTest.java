package dev.torchscope.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.support.Jvm;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Looks for arguments that end the JVM, and so for rows that the table of preconditions lacks. */
class SweepTest {
  private static final List<String> OPTIONS =
      List.of(
          "-Xmx256m",
          "-XX:+UseSerialGC",
          "-XX:TieredStopAtLevel=1",
          "-XX:+SuppressFatalErrorMessage");

  /** glibc then notices a write past a block when that block is freed, and not calls later. */
  private static final Map<String, String> CHECKED_MALLOC =
      Map.of("LD_PRELOAD", "libc_malloc_debug.so.0", "MALLOC_CHECK_", "3");

  @Test
  void noArgumentEndsTheJvm(@TempDir Path folder) throws Exception {
    Path progress = folder.resolve("progress");
    List<String> faults = new ArrayList<>();
    int line = 0;
    while (true) {
      Jvm child =
          Jvm.start(Jvm.command(Jvm.java(), OPTIONS, Sweep.class, progress, line), CHECKED_MALLOC);
      int status = child.process.waitFor();
      String output = child.finish(status);
      if (status == 0) {
        System.out.println(output.lines().reduce((first, last) -> last).orElseThrow());
        break;
      }
      List<String> last = Files.readAllLines(progress);
      int failed = Integer.parseInt(last.get(0));
      assertThat(failed).as(output).isGreaterThanOrEqualTo(line);
      line = failed + 1;
      String reason =
          output.lines().filter(text -> text.matches("it .*|Exception.*")).findFirst().orElse("");
      faults.add(
          "%s with %s: status %d %s"
              .formatted(ValidCall.lines().get(failed), last.get(1), status, reason));
      System.out.println(faults.get(faults.size() - 1));
    }
    assertThat(faults).isEmpty();
  }
}
