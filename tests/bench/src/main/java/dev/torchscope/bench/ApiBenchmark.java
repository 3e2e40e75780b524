package dev.torchscope.bench;

import dev.torchscope.MemoryReport;
import dev.torchscope.NativeMemory;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.BenchmarkMode;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.annotations.OutputTimeUnit;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.Warmup;

/** The calls around a model, on small and large inputs. */
@State(Scope.Benchmark)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.MICROSECONDS)
@Fork(1)
@Warmup(iterations = 2, time = 1)
@Measurement(iterations = 4, time = 500, timeUnit = TimeUnit.MILLISECONDS)
@SuppressWarnings("NullAway.Init") // JMH fills in the parameter and calls the set-up.
public class ApiBenchmark {
  /** Elements, entries, characters or tensors. */
  @Param({"8", "65536"})
  public int size;

  private final TorchModel echo =
      TorchModel.compile(
          """
          def ints(self, x: List[int]): return x
          def entries(self, x: Dict[str, float]): return x
          def text(self, x: str): return x
          def tensors(self, x: List[Tensor]): return x
          """);
  private final TensorScope held = TensorScope.open();
  private int[] ints;
  private Map<String, Double> entries;
  private String text;
  private List<Tensor> tensors;

  public ApiBenchmark() {}

  @Setup
  public void prepare() {
    ints = IntStream.range(0, size).toArray();
    entries =
        IntStream.range(0, size).boxed().collect(Collectors.toMap(i -> "key " + i, i -> i / 2.0));
    text = "abcdefgé".repeat(size / 8);
    tensors = IntStream.range(0, size).mapToObj(i -> held.scalar((long) i)).toList();
  }

  @Benchmark
  public int listOfInts() {
    return roundTrip("ints", ints);
  }

  @Benchmark
  public int dictOfFloats() {
    return roundTrip("entries", entries);
  }

  @Benchmark
  public int string() {
    return roundTrip("text", text);
  }

  @Benchmark
  public int listOfTensors() {
    return roundTrip("tensors", tensors);
  }

  @Benchmark
  public MemoryReport report() {
    return NativeMemory.report();
  }

  private int roundTrip(String method, Object value) {
    try (TensorScope scope = TensorScope.open()) {
      TorchValue result = echo.call(scope, method, value);
      return result.kind() == TorchValue.Kind.STRING ? result.asString().length() : result.size();
    }
  }
}
