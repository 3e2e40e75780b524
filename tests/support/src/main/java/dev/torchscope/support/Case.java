package dev.torchscope.support;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.DType;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;

/**
 * Inputs and the outputs that PyTorch gave for them, as the generator's reference.py writes them.
 */
public record Case(
    List<Function<TensorScope, Tensor>> inputs, List<Function<TensorScope, Tensor>> outputs) {
  /** The share of the largest value by which an output may differ. */
  public static final double TOLERANCE = 1e-4;

  /** The cases of NAME.pt or NAME-FORM.pt, from NAME.cases. */
  public static List<Case> of(Path model) {
    Path file =
        model.resolveSibling(
            model.getFileName().toString().replaceFirst("(-\\w+)?\\.pt2?$", ".cases"));
    try (DataInputStream in =
        new DataInputStream(new BufferedInputStream(Files.newInputStream(file)))) {
      List<Case> cases = new ArrayList<>();
      for (int left = in.readInt(); left > 0; left--) {
        cases.add(new Case(readTensors(in), readTensors(in)));
      }
      return cases;
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  private static List<Function<TensorScope, Tensor>> readTensors(DataInputStream in)
      throws IOException {
    List<Function<TensorScope, Tensor>> tensors = new ArrayList<>();
    for (int left = in.readInt(); left > 0; left--) {
      DType dtype = DType.valueOf(in.readUTF());
      long[] shape = new long[in.readInt()];
      for (int i = 0; i < shape.length; i++) {
        shape[i] = in.readLong();
      }
      byte[] bytes = in.readNBytes(in.readInt());
      tensors.add(scope -> tensor(scope, bytes, dtype, shape));
    }
    return tensors;
  }

  /** {@code scope.tensor} would take an empty shape for one dimension. */
  private static Tensor tensor(TensorScope scope, byte[] bytes, DType dtype, long[] shape) {
    Tensor tensor = scope.zeros(dtype, shape);
    tensor.copyFrom(0, ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN));
    return tensor;
  }

  public Object[] arguments(TensorScope scope) {
    return inputs.stream().map(input -> input.apply(scope)).toArray();
  }

  /** Checks the model's outputs to within {@code tolerance} of the largest value of each. */
  public void verify(TorchModel model, double tolerance) {
    try (TensorScope scope = TensorScope.open()) {
      List<Tensor> actual = tensorsIn(model.forward(scope, arguments(scope)));
      assertThat(actual).hasSameSizeAs(outputs);
      for (int i = 0; i < actual.size(); i++) {
        assertClose(actual.get(i), outputs.get(i).apply(scope), tolerance);
      }
    }
  }

  public static List<Tensor> tensorsIn(TorchValue value) {
    return value.kind() == TorchValue.Kind.TENSOR
        ? List.of(value.asTensor())
        : value.asList().stream().flatMap(part -> tensorsIn(part).stream()).toList();
  }

  /** NaN and infinities must be in the same places. */
  public static void assertClose(Tensor actual, Tensor expected, double tolerance) {
    assertThat(actual.shape()).isEqualTo(expected.shape());
    assertThat(actual.dtype()).isEqualTo(expected.dtype());
    double[] got = doubles(actual);
    double[] wanted = doubles(expected);
    double largest = 0;
    double worst = 0;
    for (int i = 0; i < wanted.length; i++) {
      largest = Double.isFinite(wanted[i]) ? Math.max(largest, Math.abs(wanted[i])) : largest;
      worst =
          Double.compare(got[i], wanted[i]) == 0
              ? worst
              : Math.max(worst, Math.abs(got[i] - wanted[i]));
    }
    assertThat(worst <= tolerance * largest)
        .as("an error of %s, where the largest value is %s", worst, largest)
        .isTrue();
  }

  private static double[] doubles(Tensor tensor) {
    try (TensorScope scope = TensorScope.open()) {
      return tensor.to(scope, DType.FLOAT64).toDoubleArray();
    }
  }
}
