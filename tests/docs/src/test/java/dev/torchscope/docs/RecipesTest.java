package dev.torchscope.docs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Jvm;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Runs the programs in the docs as they stand there, and compares what they print with Python. */
class RecipesTest {
  private static final Pattern NUMBER = Pattern.compile("-?\\d+\\.\\d+([eE]-?\\d+)?");
  private static final Path MODELS = Fixtures.exported("recipes");

  @TempDir Path folder;

  /** Pillow and PyTorch round some resized pixels differently, which Classify allows for. */
  @ParameterizedTest
  @CsvSource({"Embed, 1e-5", "Rerank, 1e-4", "Classify, 2e-3", "Detect, 2e-2", "Generate, 0"})
  void givesPythonsAnswerInAtMost25Lines(String name, double tolerance) throws Exception {
    String program = new Page(Fixtures.root().resolve("docs/recipes.md")).program(name);
    assertThat(program.lines()).hasSizeLessThanOrEqualTo(25);
    assertPrints(
        name, run(program, Files.readAllLines(MODELS.resolve(name + ".arguments"))), tolerance);
  }

  @Test
  void theReadmeGivesTheRerankersFirstScore() throws Exception {
    String program = new Page(Fixtures.root().resolve("README.md")).program("Main");
    assertThat(numbers(run(program, List.of())))
        .containsExactly(new double[] {numbers(expected("Rerank"))[0]}, within(1e-4));
  }

  @ParameterizedTest
  @CsvSource({
    "all-MiniLM-L6-v2, '[1, 384]'",
    "resnet18.a1_in1k, '[1, 1000]'",
    "distilgpt2, '[1, 50257]'",
    "fasterrcnn_mobilenet_v3_large_320_fpn, boxes"
  })
  void theJavaThatAnExportPrintsRuns(String model, String result) throws Exception {
    assertThat(run(Files.readString(MODELS.resolve(model + ".usage")), List.of())).contains(result);
  }

  private static void assertPrints(String recipe, String actual, double tolerance)
      throws IOException {
    String expected = expected(recipe);
    assertThat(NUMBER.matcher(actual).replaceAll("#"))
        .isNotBlank()
        .isEqualTo(NUMBER.matcher(expected).replaceAll("#"));
    assertThat(numbers(actual)).containsExactly(numbers(expected), within(tolerance));
  }

  private static String expected(String recipe) throws IOException {
    return Files.readString(MODELS.resolve(recipe + ".expected"));
  }

  private static double[] numbers(String text) {
    return NUMBER
        .matcher(text)
        .results()
        .mapToDouble(found -> Double.parseDouble(found.group()))
        .toArray();
  }

  private String run(String program, List<String> arguments) throws Exception {
    List<String> command =
        new ArrayList<>(
            List.of(
                "env", "-C", MODELS.toString(), Jvm.java(), "--enable-native-access=ALL-UNNAMED"));
    command.addAll(List.of("-cp", Fixtures.root() + "/build/recipes/*"));
    command.add(Files.writeString(folder.resolve("Main.java"), program).toString());
    command.addAll(arguments);
    return Jvm.start(command, Map.of()).finish(0);
  }
}
