package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.DType;
import dev.torchscope.MemoryLimitException;
import dev.torchscope.NativeMemory;
import dev.torchscope.ScopeOptions;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** Memory that grows outside tensor storage, which a limit must stop all the same. */
final class Growth {
  private static final long LIMIT = 128 * Gauges.MIB;

  /** Method bodies, given a large {@code n} and a tensor {@code x} of 20 million bytes. */
  private static final List<String> WITHIN_A_CALL =
      List.of(
          "return len([0] * n)",
          "return len(x.unbind(0))",
          "return len(x.split(1))",
          "return len(torch.jit.annotate(List[List[int]], x.view(-1, 1).tolist()))",
          "return torch.unique_dim(x.view(-1, 1), 0)[0]",
          "return torch.gru(torch.zeros(0, n, 8), torch.zeros(1, 0, 16), [torch.ones(48, 8),"
              + " torch.ones(48, 16)], False, 1, 0., False, False, True)[0]",
          "return torch.lstm(torch.zeros(2000000, 1, 1), [torch.zeros(1, 1, 1), torch.zeros(1, 1,"
              + " 2)], [torch.ones(8, 1), torch.ones(8, 1), torch.ones(1, 2)], False, 1, 0., False,"
              + " False, False)[0]",
          "return len([i for i in range(n)])",
          "return len([x[i % 9] for i in range(n)])",
          "return len([torch.ones(1) for i in range(n)])",
          "return len([(str(i), [i]) for i in range(n)])",
          "return len([[[x[0] for k in range(20)] for j in range(20)] for i in range(n)])",
          "return len([torch.jit.annotate(List[List[int]], x[:200000].long().view(100,"
              + " -1).tolist()) for i in range(n)])",
          "return len([s.split(',') for s in [('a'.ljust(9999) + ',').join([''] * 99)] * 9999])",
          "return len(str(['a'.ljust(200000)] * 20000))",
          "return len('{}'.format(['a'.ljust(200000)] * 20000))",
          "return len({i: i for i in range(n)})",
          "return len('a'.ljust(n))",
          "return len(list('a'.ljust(n // 100)))",
          "s = 'ab'\n  while True:\n    s = s + s",
          "s = 'ab'\n  while True:\n    s = '{}{}'.format(s, s[:len(s) // 9 + 1])",
          // In few turns, as libtorch moves the rest of the string for each match.
          "s = 'aa'\n  while True:\n    s = s.replace('a', 'a'.ljust(1000, 'a'))",
          "l = [1]\n  while True:\n    l += l.copy()",
          "d = [[x] for i in range(40000)]\n  for i in range(n):\n    d[i % 40000].append(x[0])");

  private Growth() {}

  static void pastTheLimit() throws Exception {
    try (TorchModel ones = TorchModel.compile("def forward(self, n: int): return torch.ones(n)");
        TorchModel view = TorchModel.compile("def forward(self, x): return x[0]");
        TorchModel stateful = Fixtures.load("objects.pt");
        TensorScope shared = TensorScope.open()) {
      Tensor x = shared.zeros(DType.UINT8, 20_000_000);
      Map<String, Consumer<TensorScope>> growths = new LinkedHashMap<>();
      growths.put("small results", scope -> forever(() -> ones.forward(scope, 1)));
      growths.put("results of 4 KB", scope -> forever(() -> ones.forward(scope, 1000)));
      growths.put("views", scope -> forever(() -> view.forward(scope, x)));
      growths.put("kept handles", scope -> forever(() -> scope.keep(x)));
      growths.put("child scopes", scope -> forever(scope::child));
      growths.put("scopes of one tensor", scope -> forever(() -> scope.child().scalar(1f)));
      growths.put("objects", scope -> forever(() -> stateful.call(scope, "cache", 1)));
      for (String body : WITHIN_A_CALL) {
        TorchModel model = own(shared, "def forward(self, x, n: int):\n  " + body);
        growths.put(body, scope -> model.forward(scope, x, 400_000_000));
      }

      for (Map.Entry<String, Consumer<TensorScope>> growth : growths.entrySet()) {
        assertStopped(growth.getKey(), ScopeOptions.defaults().withLimit(LIMIT), growth.getValue());
      }
      NativeMemory.setLimit(LIMIT + NativeMemory.outstandingBytes());
      String line = "x".repeat(10_000);
      growths.put("state", scope -> forever(() -> stateful.call(scope, "remember", line)));
      for (Map.Entry<String, Consumer<TensorScope>> growth : growths.entrySet()) {
        assertStopped(growth.getKey(), ScopeOptions.defaults(), growth.getValue());
      }
      Scenarios.requests(1, scope -> stateful.call(scope, "forget"));
      Scenarios.requests(1, scope -> ones.forward(scope, LIMIT / 8));
    }
  }

  private static TorchModel own(TensorScope scope, String source) {
    try (TorchModel model = TorchModel.compile(source)) {
      return scope.keep(model);
    }
  }

  private static void forever(Runnable step) {
    while (Gauges.resident() < 3000 * Gauges.MIB) {
      for (int i = 0; i < 1000; i++) {
        step.run();
      }
    }
  }

  private static void assertStopped(String what, ScopeOptions options, Consumer<TensorScope> growth)
      throws Exception {
    NativeMemory.trim();
    // This resets the kernel's record of the most that has been resident.
    Files.writeString(Path.of("/proc/self/clear_refs"), "5");
    long idle = Gauges.resident();
    try (TensorScope scope = TensorScope.open(options)) {
      assertThatExceptionOfType(MemoryLimitException.class)
          .as(what)
          .isThrownBy(() -> growth.accept(scope));
    }
    long peak = Gauges.status("VmHWM") * 1024 - idle;
    System.out.printf("%3d%% of the limit: %s%n", 100 * peak / LIMIT, what.replace('\n', ' '));
    assertThat(peak).as(what).isLessThan(LIMIT * 5 / 4);
  }

  /** Each closed result would leave a hole between two that are kept. */
  static void scatteredResults() throws Exception {
    try (TorchModel model = TorchModel.compile("def forward(self): return torch.empty(16384)");
        TensorScope scope = TensorScope.open()) {
      List<TorchValue> results =
          Stream.generate(() -> model.forward(scope))
              .limit(Scenarios.length(20_000, 140_000))
              .toList();
      for (int i = 0; i < results.size(); i += 2) {
        results.get(i).close();
      }
      long resident = Gauges.resident();
      long pooled = NativeMemory.pooledBytes();
      NativeMemory.trim();
      assertThat(Files.readAllLines(Path.of("/proc/self/maps"))).hasSizeLessThan(6000);
      assertThat(pooled).isPositive();
      assertThat(Gauges.resident()).isLessThan(resident);
    }
  }

  static void smallResultsGoBack() throws Exception {
    try (TorchModel model = TorchModel.compile("def forward(self): return torch.ones(10000)");
        TensorScope kept = TensorScope.open()) {
      long idle = Gauges.resident();
      try (TensorScope dropped = TensorScope.open()) {
        for (int i = 0; i < 10_000; i++) {
          model.forward(i % 10 == 0 ? kept : dropped);
        }
      }
      // Of 400 MB a tenth is kept, and each of those pins a page or two beside it.
      Balanced.await(() -> Gauges.resident() - idle < 100 * Gauges.MIB);
    }
  }
}
