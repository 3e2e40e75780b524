package dev.torchscope.docs;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import javax.tools.ToolProvider;

/** The Java code blocks of one Markdown file. */
record Page(Path file) {
  private static final Pattern BLOCK = Pattern.compile("```java\n(.*?)```", Pattern.DOTALL);

  /** What a block may use without declaring it. */
  private static final String CONTEXT =
      """
      import dev.torchscope.*;
      import dev.torchscope.junit.*;
      import dev.torchscope.micrometer.*;
      import java.nio.file.Path;
      import java.time.Duration;
      import java.util.*;
      import java.util.concurrent.*;
      import org.bytedeco.javacpp.PointerScope;
      import org.bytedeco.pytorch.IValue;
      import org.bytedeco.pytorch.IValueVector;
      import org.bytedeco.pytorch.JitModule;
      import org.bytedeco.pytorch.NoGradGuard;
      import org.junit.jupiter.api.Test;

      public class Blocks {
        TorchModel model; TensorScope scope; Tensor ids, mask; float[] pixels; int height, width;
        io.micrometer.core.instrument.MeterRegistry registry;
      """;

  List<String> blocks() throws IOException {
    return BLOCK.matcher(Files.readString(file)).results().map(block -> block.group(1)).toList();
  }

  /** The whole program whose first line names it. */
  String program(String name) throws IOException {
    return blocks().stream()
        .filter(block -> block.startsWith("// " + name + ".java"))
        .findFirst()
        .orElseThrow();
  }

  /** Compiles every block but whole programs into the class {@code Blocks} in {@code folder}. */
  void compileInto(Path folder) throws IOException {
    StringBuilder source = new StringBuilder(CONTEXT);
    for (String block : blocks()) {
      if (!block.contains("void main(")) {
        source.append(
            block.startsWith("static ") || block.startsWith("@") ? block : "{\n" + block + "}\n");
      }
    }
    Path java = Files.writeString(folder.resolve("Blocks.java"), source + "}\n");
    assertThat(
            ToolProvider.getSystemJavaCompiler()
                .run(null, null, null, "-proc:none", "-encoding", "UTF-8", java.toString()))
        .as("%s", source)
        .isZero();
  }
}
