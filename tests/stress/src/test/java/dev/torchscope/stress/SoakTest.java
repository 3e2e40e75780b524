package dev.torchscope.stress;

import dev.torchscope.support.Jvm;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Runs each of {@link Scenarios} in a JVM of its own, with default settings and a fixed heap. They
 * are short in {@code check} and {@code realModels}, and at full length in {@code soak}.
 */
class SoakTest {
  /** The optimising compiler is off, as its arenas move malloc's figure by tens of MiB. */
  private static final List<String> STEADY_JVM =
      List.of("-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch", "-XX:TieredStopAtLevel=1");

  @ParameterizedTest
  @ValueSource(
      strings = {
        "imageService",
        "changingShapes",
        "failingCalls",
        "tinyCalls",
        "growthPastTheLimit",
        "scatteredResults",
        "smallResults",
        "tinyCallers",
        "briefCallers",
        "modelChurn",
        "archiveChurn",
        "hoarding",
        "decoder",
        "overload"
      })
  void onFixtures(String scenario) throws Exception {
    run(scenario);
  }

  @Test
  void withNoCollector() throws Exception {
    run("largeTensors", "-XX:+UnlockExperimentalVMOptions", "-XX:+UseEpsilonGC");
  }

  /**
   * Each method that the JVM compiles would add a little to malloc's figure. So would the freed
   * blocks in glibc's cache for each thread, which takes minutes to fill.
   */
  @Test
  void withNoCompiler() throws Exception {
    Map<String, String> noCache = Map.of("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    run(noCache, "steadyTraffic", "-Xint", "-XX:+UseSerialGC");
  }

  @Tag("real")
  @ParameterizedTest
  @ValueSource(
      strings = {"changingLengths", "batches", "hotSwap", "poolThreads", "shortLivedThreads"})
  void onRealModels(String scenario) throws Exception {
    run(scenario);
  }

  @Tag("real")
  @Test
  void onVirtualThreads() throws Exception {
    run("virtualThreads");
  }

  private static void run(String scenario, String... more) throws Exception {
    run(Map.of(), scenario, more);
  }

  private static void run(Map<String, String> environment, String scenario, String... more)
      throws Exception {
    List<String> options = Stream.concat(STEADY_JVM.stream(), Stream.of(more)).toList();
    System.out.print(
        Jvm.start(Jvm.command(options, Scenarios.class, scenario), environment)
            .finish(0, Duration.ofMinutes(30)));
  }
}
