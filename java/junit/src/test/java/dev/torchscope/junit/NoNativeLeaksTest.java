package dev.torchscope.junit;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.platform.engine.discovery.DiscoverySelectors.selectClass;

import dev.torchscope.NativeMemory;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.jupiter.api.Test;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

class NoNativeLeaksTest {
  private static final String PASSED = "passed";

  @Test
  void failsTheTestsThatLeakAndSaysWhere() {
    Map<String, String> outcomes = run(Specimens.Sequential.class, Map.of());
    Specimens.Sequential.shared.close();

    assertThat(outcomes)
        .containsEntry("closesEverything()", PASSED)
        .containsEntry("sharesAModel()", PASSED);
    assertThat(outcomes.get("leaksAScope()"))
        .contains("Scope \"forgotten\" holds 1,000 bytes")
        .containsPattern("opened at .*leaksAScope\\(Specimens.java:\\d+\\)")
        .containsPattern("tensors from .*leaksAScope\\(Specimens.java:\\d+\\)");
    assertThat(outcomes.get("leaksAModel()")).contains("Model \"compiled\"", "leaksAModel(");
    assertThat(outcomes.get("leaksOnAnotherThread()")).contains("left 1 scope");
    assertThat(NativeMemory.scopedBytes()).isZero();
  }

  @Test
  void neverBlamesATestThatRunsInParallel() {
    String prefix = "junit.jupiter.execution.parallel.";
    Map<String, String> outcomes =
        run(
            Specimens.Parallel.class,
            Map.of(
                prefix + "enabled", "true",
                prefix + "mode.default", "concurrent",
                prefix + "config.strategy", "fixed",
                prefix + "config.fixed.parallelism", "4"));

    assertThat(outcomes.get("runsMeanwhile()")).isEqualTo(PASSED);
    assertThat(outcomes.get("leaksOnAPool()")).contains("\"pooled\"", "\"direct\"");
  }

  private static Map<String, String> run(Class<?> tests, Map<String, String> settings) {
    Map<String, String> outcomes = new ConcurrentHashMap<>();
    LauncherFactory.create()
        .execute(
            LauncherDiscoveryRequestBuilder.request()
                .selectors(selectClass(tests))
                .configurationParameters(settings)
                .build(),
            new TestExecutionListener() {
              @Override
              public void executionFinished(TestIdentifier test, TestExecutionResult result) {
                outcomes.put(
                    test.getDisplayName(),
                    result.getThrowable().map(Throwable::toString).orElse(PASSED));
              }
            });
    return outcomes;
  }
}
