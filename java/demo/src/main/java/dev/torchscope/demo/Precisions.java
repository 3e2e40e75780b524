package dev.torchscope.demo;

import dev.torchscope.DType;
import dev.torchscope.ModelOptions;
import dev.torchscope.Precision;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import java.io.PrintStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.DoubleStream;

/** Shows what each precision gains and costs on one request. */
final class Precisions {
  private static final Duration TIME_EACH = Duration.ofSeconds(1);
  private static final int LEAST_CALLS = 5;

  private Precisions() {}

  static void compare(Path file, List<Input> inputs, PrintStream out) {
    out.printf(
        "%n%9s %10s %13s   %s%n",
        "precision", "median", "weights", "largest difference, over the largest value");
    double[] full = {};
    for (Precision precision : Precision.values()) {
      try (TorchModel model =
              TorchModel.load(file, ModelOptions.defaults().withPrecision(precision));
          TensorScope scope = TensorScope.open()) {
        Random random = new Random(1);
        Object[] tensors = inputs.stream().map(input -> input.make(scope, random)).toArray();
        double[] result = numbersIn(model.forward(scope, tensors), scope).toArray();
        full = precision == Precision.FULL ? result : full;
        out.printf(
            "%9s %7.2f ms %13s   %.1e%n",
            precision,
            medianNanos(() -> model.forward(scope, tensors).close()) / 1e6,
            Demo.mib(model.bytes()),
            difference(result, full));
      }
    }
  }

  private static DoubleStream numbersIn(TorchValue value, TensorScope scope) {
    return switch (value.kind()) {
      case TENSOR -> Arrays.stream(value.asTensor().to(scope, DType.FLOAT64).toDoubleArray());
      case LIST, TUPLE -> value.asList().stream().flatMapToDouble(part -> numbersIn(part, scope));
      case DICT ->
          value.keys().stream().flatMapToDouble(key -> numbersIn(value.lookup(key), scope));
      default -> DoubleStream.empty();
    };
  }

  /** NaN if a detector, say, has found another number of things. */
  private static double difference(double[] result, double[] full) {
    if (result.length != full.length) {
      return Double.NaN;
    }
    double largest = Double.MIN_NORMAL;
    double worst = 0;
    for (int at = 0; at < full.length; at++) {
      if (Double.isFinite(full[at])) {
        largest = Math.max(largest, Math.abs(full[at]));
        worst = Math.max(worst, Math.abs(result[at] - full[at]));
      }
    }
    return worst / largest;
  }

  private static long medianNanos(Runnable call) {
    List<Long> nanos = new ArrayList<>();
    for (long end = System.nanoTime() + TIME_EACH.toNanos();
        nanos.size() < LEAST_CALLS || System.nanoTime() - end < 0; ) {
      long start = System.nanoTime();
      call.run();
      nanos.add(System.nanoTime() - start);
    }
    return nanos.stream().sorted().toList().get(nanos.size() / 2);
  }
}
