package dev.torchscope.demo;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.torchscope.NativeMemory;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchScopeException;
import java.io.IOException;
import java.io.InputStream;
import java.io.PrintStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.Stream;

/** Calls a model over and over, and shows that memory stays flat. */
public final class Demo {
  private static final int ROWS = 10;
  private static final int STEPS = 8;
  private static final int CALLS_PER_ROW = 30;
  private static final Duration TIME_PER_ROW = Duration.ofSeconds(3);

  /** Where {@code ./dev export} records the shapes of an example. */
  private static final String EXPORTED_SHAPES = "inputs.txt";

  private Demo() {}

  /** Takes nothing, or a model file and the shape of each input. */
  public static void main(String[] args) throws IOException {
    try {
      run(args, System.out);
    } catch (TorchScopeException | IllegalArgumentException failure) {
      System.err.println(failure.getMessage());
      System.err.println(
          "\n"
              + "Usage: ./dev demo [MODEL [SHAPE...]], with shapes like 1x3x224x224 or"
              + " 1-8x16-128:int64");
      System.exit(1);
    }
  }

  static void run(String[] args, PrintStream out) throws IOException {
    List<Input> inputs;
    try (TorchModel model = args.length == 0 ? imageService() : TorchModel.load(Path.of(args[0]))) {
      inputs = shapes(args, model).map(Input::parse).toList();
      out.printf(
          "%s: %s of weights%n",
          args.length == 0 ? "Image service, 128 to 511 pixels a side" : args[0],
          mib(model.bytes()));
      out.printf(
          "%n%8s %6s %10s %13s %13s %13s%n",
          "progress", "calls", "median", "outstanding", "pooled", "resident");
      out.printf(
          "%nThe largest call needed %s on top of the weights.%n", mib(serve(model, inputs, out)));
      try (TensorScope scope = TensorScope.open()) {
        Object[] tensors = inputs.stream().map(input -> input.make(scope, new Random(1))).toArray();
        out.printf(
            "%nThe slowest steps of one call:%n%s",
            model.profile(scope, "forward", tensors).toString(STEPS));
      }
    }
    if (args.length > 0) {
      Precisions.compare(Path.of(args[0]), inputs, out);
    }
    out.printf("%nEverything is closed: %d bytes outstanding.%n", NativeMemory.outstandingBytes());
  }

  private static Stream<String> shapes(String[] args, TorchModel model) {
    if (args.length == 0) {
      return Stream.of("1x4x128-511x128-511");
    }
    return args.length == 1 && model.extraFiles().contains(EXPORTED_SHAPES)
        ? Stream.of(new String(model.extraFile(EXPORTED_SHAPES), UTF_8).split(" "))
        : Stream.of(args).skip(1);
  }

  /** Returns the most memory that one call needed. */
  private static long serve(TorchModel model, List<Input> inputs, PrintStream out) {
    Random random = new Random(1);
    long needed = 0;
    int calls = 0;
    for (int row = 1; row <= ROWS; row++) {
      List<Long> nanos = new ArrayList<>();
      long end = System.nanoTime() + TIME_PER_ROW.toNanos();
      do {
        NativeMemory.resetPeak();
        try (TensorScope scope = TensorScope.open("request")) {
          Object[] tensors = inputs.stream().map(input -> input.make(scope, random)).toArray();
          long start = System.nanoTime();
          model.forward(scope, tensors);
          nanos.add(System.nanoTime() - start);
        }
        needed = Math.max(needed, NativeMemory.peakBytes() - model.bytes());
      } while (nanos.size() < CALLS_PER_ROW && System.nanoTime() - end < 0);
      calls += nanos.size();
      Collections.sort(nanos);
      out.printf(
          "%7d%% %6d %7.2f ms %13s %13s %13s%n",
          100 * row / ROWS,
          calls,
          nanos.get(nanos.size() / 2) / 1e6,
          mib(NativeMemory.outstandingBytes()),
          mib(NativeMemory.pooledBytes()),
          mib(NativeMemory.residentBytes()));
    }
    return needed;
  }

  private static TorchModel imageService() throws IOException {
    try (InputStream bundled = Demo.class.getResourceAsStream("/image_service-scripted.pt")) {
      return TorchModel.load(bundled);
    }
  }

  static String mib(long bytes) {
    return "%.2f MiB".formatted(bytes / (double) (1 << 20));
  }
}
