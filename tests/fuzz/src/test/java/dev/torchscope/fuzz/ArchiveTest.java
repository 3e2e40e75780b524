package dev.torchscope.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.DeadlineExceededException;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.ModelExecutionException;
import dev.torchscope.ModelLoadException;
import dev.torchscope.ScopeOptions;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.SplittableRandom;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/** Spoils the JSON of exported archives. Loading and calling one may fail only as documented. */
class ArchiveTest extends Balanced {
  /** Names, numbers, innermost objects and innermost lists. Each can stand in for its own kind. */
  private static final List<Pattern> PARTS =
      List.of(
          Pattern.compile("(?<=\"name\": )\"\\w*\""),
          Pattern.compile("\"as_\\w+\""),
          Pattern.compile("\"(torch|_operator)\\.[\\w.]+\""),
          Pattern.compile("(?<=[ \\[(])-?\\d+(?=[,})\\]])"),
          Pattern.compile("\\{\"as_\\w+\": (\\{[^{}]*}|\\[[^\\[\\]]*]|[^{}\\[]*)}"),
          Pattern.compile("\\[[^\\[\\]]*]"));

  private static final List<String> NUMBERS =
      List.of("-1", "0", "65", "4294967296", "9223372036854775807", "-9223372036854775808");

  private int loaded;
  private int answered;

  @Test
  void noArchiveEndsTheJvm() {
    int archives = Effort.choose(1500, 30_000);
    for (long seed = Effort.FIRST_SEED; seed < Effort.FIRST_SEED + archives; seed++) {
      try {
        loadAndCall(new SplittableRandom(seed));
      } catch (RuntimeException undocumented) {
        throw new AssertionError("Seed " + seed, undocumented);
      }
    }
    System.out.printf("%d archives, %d loaded, %d answered%n", archives, loaded, answered);
    // Edits that were always refused, or never, would prove little.
    assertThat(loaded).isBetween(archives / 10, archives * 9 / 10);
    assertThat(answered).isLessThan(loaded).isPositive();
  }

  private void loadAndCall(SplittableRandom random) {
    String form = random.nextBoolean() ? "exported" : "decomposed";
    Path file = Fixtures.path("programs/everything-" + form + ".pt2");
    String record = random.nextInt(8) == 0 ? "_config.json" : "model.json";
    ScopeOptions bounds =
        ScopeOptions.defaults().withLimit(1 << 20).withTimeout(Duration.ofMillis(200));
    try (TorchModel model =
            TorchModel.load(
                Fixtures.edited(
                    file, (name, json) -> name.endsWith(record) ? spoil(json, random) : json));
        TensorScope request = TensorScope.open(bounds)) {
      loaded++;
      model.forward(request, Case.of(file).get(0).arguments(request));
      answered++;
    } catch (ModelLoadException
        | ModelExecutionException
        | IllegalArgumentException
        | MemoryLimitException
        | DeadlineExceededException documented) {
      assertThat(documented).message().isNotBlank().doesNotContain("panicked");
    }
  }

  private static String spoil(String json, SplittableRandom random) {
    for (int edits = random.nextInt(1, 4); edits > 0; edits--) {
      List<MatchResult> parts = pick(PARTS, random).matcher(json).results().toList();
      if (!parts.isEmpty()) {
        MatchResult part = pick(parts, random);
        boolean isExtreme = part.group().matches("-?\\d+") && random.nextBoolean();
        String other = isExtreme ? pick(NUMBERS, random) : pick(parts, random).group();
        json = json.substring(0, part.start()) + other + json.substring(part.end());
      }
    }
    return json;
  }

  private static <T> T pick(List<T> choices, SplittableRandom random) {
    return choices.get(random.nextInt(choices.size()));
  }
}
