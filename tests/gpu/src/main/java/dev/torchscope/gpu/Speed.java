package dev.torchscope.gpu;

import dev.torchscope.Device;
import dev.torchscope.ModelOptions;
import dev.torchscope.Optimization;
import dev.torchscope.Precision;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Case;
import dev.torchscope.support.Devices;
import dev.torchscope.support.Threads;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Function;
import java.util.function.ToLongFunction;
import java.util.stream.Stream;

/**
 * Times the requests that stock.py has timed, and prints the two side by side. It takes a device,
 * and reads that script's output.
 */
public final class Speed {
  /** The same as in stock.py. */
  private static final int CALLERS = 8;

  private static final Duration WARM_UP = Duration.ofMillis(700);
  private static final Duration MEASURED = Duration.ofSeconds(1);

  private final Device device;
  private final TorchModel model;
  private final List<Function<TensorScope, Tensor>> inputs;

  /** The nanoseconds of one request, from arrays to arrays. */
  private record Phases(long in, long call, long out) {
    long total() {
      return in + call + out;
    }
  }

  /** Median milliseconds from one caller, and requests a second from several. */
  private record Figures(double in, double call, double out, double total, double throughput) {
    void print(String runner, Figures stock) {
      System.out.printf(
          "  %-9s %7.3f %7.3f %7.3f %7.3f %5.2fx %8.0f %5.2fx%n",
          runner,
          in,
          call,
          out,
          total,
          stock.total / total,
          throughput,
          throughput / stock.throughput);
    }
  }

  private Speed(Device device, TorchModel model, List<Function<TensorScope, Tensor>> inputs) {
    this.device = device;
    this.model = model;
    this.inputs = inputs;
  }

  public static void main(String[] args) throws Exception {
    Device device = Devices.named(args[0]);
    ModelOptions auto = Devices.options(device);
    System.out.printf(
        "Milliseconds from one caller, and requests a second from %d%n  %-9s %7s %7s %7s %7s %6s"
            + " %8s%n",
        CALLERS, "", "in", "call", "out", "total", "", "a second");
    BufferedReader lines =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    // All of it first, so that the two never share the GPU.
    for (String line : lines.lines().toList()) {
      List<String> fields = List.of(line.split("\t"));
      double[] numbers = fields.stream().skip(3).mapToDouble(Double::parseDouble).toArray();
      Figures stock = new Figures(numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]);
      Path file = Path.of(fields.get(1));
      var inputs = Stream.of(fields.get(2).split(" ")).map(Speed::input).toList();
      System.out.println(fields.get(0));
      stock.print("PyTorch", stock);
      measure(device, file, auto.withOptimization(Optimization.NONE), inputs).print("NONE", stock);
      measure(device, file, auto, inputs).print("AUTO", stock);
      measure(device, file, auto.withPrecision(Precision.BFLOAT16), inputs)
          .print("BFLOAT16", stock);
      Path archive = Path.of(file.toString().replaceFirst("-\\w+\\.pt$", "-exported.pt2"));
      if (Files.exists(archive)) {
        measure(device, archive, auto, inputs).print("AUTO .pt2", stock);
      }
    }
  }

  /** From a description such as {@code float32:1x3x224x224}. Integers are all 1. */
  private static Function<TensorScope, Tensor> input(String description) {
    String sizes = description.substring(description.indexOf(':') + 1);
    long[] shape = Stream.of(sizes.split("x")).mapToLong(Long::parseLong).toArray();
    int count = (int) Arrays.stream(shape).reduce(1, Math::multiplyExact);
    if (description.startsWith("int64")) {
      long[] ones = new long[count];
      Arrays.fill(ones, 1);
      return scope -> scope.tensor(ones, shape);
    }
    Random random = new Random(0);
    float[] values = new float[count];
    for (int i = 0; i < count; i++) {
      values[i] = random.nextFloat();
    }
    return scope -> scope.tensor(values, shape);
  }

  private static Figures measure(
      Device device, Path file, ModelOptions options, List<Function<TensorScope, Tensor>> inputs)
      throws Exception {
    try (TorchModel model = TorchModel.load(file, options)) {
      return new Speed(device, model, inputs).measure();
    }
  }

  private Figures measure() throws Exception {
    // Each worker has cuDNN plans of its own to warm up.
    throughput(WARM_UP);
    double throughput = throughput(MEASURED);
    List<Phases> alone = repeat(MEASURED);
    return new Figures(
        median(alone, Phases::in),
        median(alone, Phases::call),
        median(alone, Phases::out),
        median(alone, Phases::total),
        throughput);
  }

  private double throughput(Duration duration) throws Exception {
    LongAdder requests = new LongAdder();
    long start = System.nanoTime();
    Threads.run(CALLERS, caller -> requests.add(repeat(duration).size()));
    return requests.sum() * 1e9 / (System.nanoTime() - start);
  }

  private List<Phases> repeat(Duration duration) {
    List<Phases> requests = new ArrayList<>();
    long start = System.nanoTime();
    while (requests.size() < 5 || System.nanoTime() - start < duration.toNanos()) {
      requests.add(request());
    }
    return requests;
  }

  private Phases request() {
    long start = System.nanoTime();
    long uploaded;
    long called;
    try (TensorScope scope = TensorScope.open()) {
      Object[] arguments =
          inputs.stream().map(input -> input.apply(scope).to(scope, device)).toArray();
      uploaded = System.nanoTime();
      TorchValue result = model.forward(scope, arguments);
      called = System.nanoTime();
      Case.tensorsIn(result).forEach(Tensor::toFloatArray);
    }
    return new Phases(uploaded - start, called - uploaded, System.nanoTime() - called);
  }

  private static double median(List<Phases> requests, ToLongFunction<Phases> phase) {
    return requests.stream().mapToLong(phase).sorted().toArray()[requests.size() / 2] / 1e6;
  }
}
