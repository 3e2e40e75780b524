package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.support.Balanced;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("faults")
class PanicTest extends Balanced {
  @Test
  void aPanicIsAnException() {
    assertThatExceptionOfType(TorchScopeException.class)
        .isThrownBy(() -> TestHooks.panic(Native.class))
        .withMessageContaining("on request");
  }
}
