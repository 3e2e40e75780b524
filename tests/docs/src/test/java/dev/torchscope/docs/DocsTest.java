package dev.torchscope.docs;

import dev.torchscope.support.Fixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;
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
}
