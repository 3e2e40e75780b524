package dev.torchscope.demo;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import dev.torchscope.support.Fixtures;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class DemoTest {
  @Test
  void saysWhatACallNeedsAndEndsAtZero() throws IOException {
    ByteArrayOutputStream output = new ByteArrayOutputStream();
    Demo.run(
        new String[] {Fixtures.path("add_one-scripted.pt").toString(), "512x1024"},
        new PrintStream(output, true, UTF_8));
    // The input and the result take 2 MiB each.
    assertThat(output.toString(UTF_8))
        .contains("100%", "needed 4.00 MiB", "0 bytes outstanding")
        .containsPattern("INT8 .* 0.00 MiB +0.0e\\+00");
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "3x", "9-2", "2x2:float", "-1", "*2", "-1*2"})
  void explainsHowToWriteAShape(String text) {
    assertThatIllegalArgumentException()
        .isThrownBy(() -> Input.parse(text))
        .withMessageContaining("1x3x224x224");
  }
}
