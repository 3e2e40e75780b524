package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Logs;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class FailureTest extends Balanced {
  @Test
  void aModelThatThrowsShowsItsTracebackAndNoCppBacktrace() {
    TorchModel model =
        compile(
"""
def forward(self, x):
  if x.dim() > 1:
    raise ValueError('too many')
  return x.view(7)
""");
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, scope.zeros(DType.FLOAT32, 1, 1)))
        .withMessageStartingWith("ValueError: too many\n\nTraceback of TorchScript")
        .withMessageContaining("line 3");
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> model.forward(scope, scope.zeros(DType.FLOAT32, 2)))
        .withMessageStartingWith("shape '[7]' is invalid for input of size 2\n\nTraceback")
        .withMessageContaining("x.view(7)")
        .withMessageNotContainingAny("frame #", "Exception raised from");
  }

  @Test
  void anExceptionWithNoTextStartsWithItsClass() {
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> compile("def forward(self): raise ValueError()").forward(scope))
        .withMessageStartingWith("ValueError\n\nTraceback");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = ';',
      value = {
        "a % b; 5; 0",
        "a % b; -9223372036854775808; -1",
        "a // b; -9223372036854775808; -1",
        "1 % 0; 0; 0",
        "divmod(a, b); -9223372036854775808; -1",
        "math.gcd(a, b); -1; -9223372036854775808",
        "torch.tensor(a).item() % torch.tensor(b).item(); 5; 0",
        "torch.div(torch.tensor(a), b, rounding_mode='trunc'); -9223372036854775808; -1",
        "torch.tensor([a]).int().div_(torch.tensor([b]).int(), rounding_mode='trunc'); -2147483648;"
            + " -1",
        "torch.div(torch.tensor([a]).int(), b, rounding_mode='trunc'); -2147483648; 4294967295",
      })
  void anIntegerDivisionThatWouldTrapIsAnException(String expression, long a, long b) {
    for (Optimization optimization : Optimization.values()) {
      String source =
          "def inner(self, a: int, b: int): return "
              + expression
              + "\n"
              + "def forward(self, a: int, b: int): return self.inner(a, b)\n"
              + "def forked(self, a: int, b: int): return torch.jit.wait(torch.jit.fork(self.inner,"
              + " a, b))";
      TorchModel model =
          own(TorchModel.compile(source, ModelOptions.defaults().withOptimization(optimization)));
      for (String method : List.of("forward", "forked")) {
        assertThatExceptionOfType(ModelExecutionException.class)
            .isThrownBy(() -> model.call(scope, method, a, b))
            .withMessageMatching("(?s)(ZeroDivision|Overflow)Error: .*");
      }
    }
  }

  @Test
  void guardedDivisionsKeepTheirResults() {
    TorchModel model =
        compile(
            "def forward(self, a: int, b: int): return a % b, a // b,"
                + " int(torch.div(torch.tensor(a), b, rounding_mode='trunc'))");
    assertThat(model.forward(scope, -7, 2)).hasToString("TUPLE[1, -4, -3]");
    assertThat(model.forward(scope, 7, -1)).hasToString("TUPLE[0, -7, -7]");
  }

  @Test
  void libtorchsWarningsReachTheApplicationsLogOnce() {
    TorchModel model = compile("def forward(self, text: str): warnings.warn(text)");
    try (Logs logs = new Logs()) {
      model.forward(scope, "careful {0} %s\nnow");
      model.forward(scope, "careful {0} %s\nnow");
      assertThat(logs.lines).containsExactly("WARNING libtorch: careful {0} %s\\nnow");
    }
  }
}
