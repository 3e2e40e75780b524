package dev.torchscope.docs;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Jvm;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class DocsTest {
  @TempDir Path folder;

  static Stream<Path> pages() throws IOException {
    try (Stream<Path> docs = Files.list(Fixtures.root().resolve("docs"))) {
      return Stream.concat(
          Stream.of(Fixtures.root().resolve("README.md")),
          docs.filter(file -> file.toString().endsWith(".md")))
          .toList()
          .stream();
    }
  }

  @ParameterizedTest
  @MethodSource("pages")
  void theJavaCompiles(Path file) throws IOException {
    new Page(file).compileInto(folder);
  }

  @Test
  void theReadmesProgramRunsFromAnyFolderWithTheDistJars() throws Exception {
    Files.writeString(
        folder.resolve("Main.java"),
        new Page(Fixtures.root().resolve("README.md")).blocks().get(0));
    List<String> command =
        List.of(
            "env",
            "-C",
            folder.toString(),
            Jvm.java(),
            "-cp",
            Fixtures.root() + "/build/dist/*",
            "Main.java");
    assertThat(Jvm.start(command, Map.of()).finish(0)).endsWith("[2.0, 4.0, 6.0]\n0\n");
  }
}
