package dev.torchscope.fuzz;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.torchscope.Device;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Devices;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** A line of {@code valid_calls.txt}, compiled with a parameter for each argument in braces. */
final class ValidCall implements AutoCloseable {
  private static final Pattern ARGUMENT = Pattern.compile("\\{([^}]*)}");
  private static final Pattern WEIGHT = Pattern.compile("torch\\.rand\\([^)]*\\)");

  /** Quantized weights, which have no literal form. */
  private static final String HELPERS =
      """
      def layer(self, outputs: int, inputs: int):
        weight = torch.quantize_per_tensor(torch.rand(outputs, inputs), 0.1, 0, torch.qint8)
        return torch.ops.quantized.linear_prepack(weight, torch.rand(outputs))
      def cell(self, gates: int):
        return torch.ops.quantized.make_quantized_cell_params_dynamic(
            self.layer(gates, 8), self.layer(gates, 4), torch.rand(gates), torch.rand(gates))
      def table(self):
        rows = torch.quantize_per_channel(torch.rand(9, 16), torch.ones(9), torch.zeros(9), 0, torch.quint8)
        return torch.ops.quantized.embedding_bag_prepack(rows)
      """;

  final TorchModel model;
  private final TorchModel arguments;

  ValidCall(String line, Device device) {
    String values =
        ARGUMENT
            .matcher(line)
            .results()
            .map(found -> found.group(1).replaceFirst("^(?=[a-z])", "torch.") + ", ")
            .collect(Collectors.joining());
    arguments = TorchModel.compile("def forward(self): return (" + values + ")");
    try (TensorScope scope = TensorScope.open()) {
      List<TorchValue> valid = arguments(scope);
      String parameters =
          IntStream.range(0, valid.size())
              .mapToObj(index -> ", a" + index + ": " + typeOf(valid.get(index)))
              .collect(Collectors.joining());
      AtomicInteger next = new AtomicInteger();
      String body = ARGUMENT.matcher(line).replaceAll(found -> "a" + next.getAndIncrement());
      // Arguments follow the model to its device, and weights that are written out must too.
      body = WEIGHT.matcher(body).replaceAll("$0.to('" + device + "')");
      String source = HELPERS + "def forward(self" + parameters + "): return " + body;
      model = TorchModel.compile(source, Devices.options(device));
    }
  }

  static List<String> lines() {
    try (InputStream file = ValidCall.class.getResourceAsStream("/valid_calls.txt")) {
      String text = new String(file.readAllBytes(), UTF_8);
      return text.lines().filter(line -> !line.isEmpty() && !line.startsWith("#")).toList();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  /** New ones each time, since an operator may write to them. */
  List<TorchValue> arguments(TensorScope scope) {
    return arguments.forward(scope).asList();
  }

  private static String typeOf(TorchValue value) {
    return switch (value.kind()) {
      case TENSOR -> "Tensor";
      case LONG -> "int";
      case DOUBLE -> "float";
      case STRING -> "str";
      default -> "List[int]";
    };
  }

  @Override
  public void close() {
    model.close();
    arguments.close();
  }
}
