package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Cycles;
import dev.torchscope.support.Fixtures;
import java.time.Duration;
import java.util.function.Consumer;

/** The memory scenarios. Each ends with nothing outstanding. */
final class Scenarios {
  private static final boolean FULL = "full".equals(System.getProperty("project.soak"));

  private Scenarios() {}

  public static void main(String[] args) throws Exception {
    switch (args[0]) {
      case "imageService" -> ChangingShapes.imageService();
      case "changingShapes" -> ChangingShapes.modelChains();
      case "changingLengths" -> ChangingShapes.sentences();
      case "batches" -> ChangingShapes.batches();
      case "failingCalls" -> ManyCalls.failing();
      case "tinyCalls" -> ManyCalls.tiny();
      case "largeTensors" -> ManyCalls.large();
      case "modelChurn" -> ManyModels.churn();
      case "archiveChurn" -> ManyModels.archiveChurn();
      case "hotSwap" -> ManyModels.hotSwap();
      case "hoarding" -> Pressure.hoarding();
      case "decoder" -> Pressure.decoder();
      case "overload" -> Pressure.overload();
      case "steadyTraffic" -> ManyCalls.steady();
      case "growthPastTheLimit" -> Growth.pastTheLimit();
      case "scatteredResults" -> Growth.scatteredResults();
      case "smallResults" -> Growth.smallResultsGoBack();
      case "tinyCallers" -> ManyThreads.tiny();
      case "briefCallers" -> ManyThreads.brief();
      case "poolThreads" -> ManyThreads.pool();
      case "shortLivedThreads" -> ManyThreads.shortLived();
      case "virtualThreads" -> ManyThreads.virtual();
      default -> throw new IllegalArgumentException(args[0]);
    }
    Balanced.assertEmpty();
  }

  static int length(int brief, int full) {
    return FULL ? full : brief;
  }

  static Duration duration(int briefSeconds, int fullSeconds) {
    return Duration.ofSeconds(length(briefSeconds, fullSeconds));
  }

  /** Speed is judged only at full length, where the machine's noise averages out. */
  static void assertNoSlowdown(Cycles cycles) {
    if (FULL) {
      assertThat(cycles.slowdown()).as("latency at the end over the start").isLessThan(1.25);
    }
  }

  /** Runs each request in a scope of its own. */
  static void requests(int count, Consumer<TensorScope> request) {
    for (int i = 0; i < count; i++) {
      try (TensorScope scope = TensorScope.open()) {
        request.accept(scope);
      }
    }
  }

  static TorchModel resNet() {
    return TorchModel.load(Fixtures.exported("real_models/resnet50-scripted.pt"));
  }
}
