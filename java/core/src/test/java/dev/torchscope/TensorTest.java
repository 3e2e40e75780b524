package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

class TensorTest extends Balanced {
  @Test
  void anyByteButZeroIsTrue() {
    ByteBuffer bytes = ByteBuffer.allocateDirect(5000).put(4998, (byte) 2).put(4999, (byte) -1);
    boolean[] expected = new boolean[5000];
    expected[4998] = expected[4999] = true;
    Tensor flags = scope.wrap(bytes, DType.BOOL);
    assertThat(Arrays.equals(flags.toBooleanArray(), expected)).isTrue();
  }

  @Test
  void everyPrimitiveRoundTrips() {
    assertThat(scope.tensor(new float[] {1.5f, Float.NaN}).toFloatArray())
        .containsExactly(1.5f, Float.NaN);
    assertThat(scope.tensor(new double[] {Math.PI}).toDoubleArray()).containsExactly(Math.PI);
    assertThat(scope.tensor(new long[] {Long.MIN_VALUE}).toLongArray())
        .containsExactly(Long.MIN_VALUE);
    assertThat(scope.tensor(new int[] {-7}).toIntArray()).containsExactly(-7);
    assertThat(scope.tensor(new short[] {-7}).toShortArray()).containsExactly(-7);
    assertThat(scope.tensor(new boolean[] {true, false}).toBooleanArray())
        .containsExactly(true, false);
    assertThat(scope.tensor(new byte[] {-1}, DType.UINT8).toIntArray()).containsExactly(255);
  }

  @Test
  void halfPrecisionConvertsFromAndToFloats() {
    float[] values = {1, -2.5f, 1.001f};
    assertThat(scope.tensor(values, DType.FLOAT16).toFloatArray())
        .containsExactly(1, -2.5f, 1 + 1 / 1024f);
    assertThat(scope.tensor(values, DType.BFLOAT16).toFloatArray()).containsExactly(1, -2.5f, 1);
    assertThat(scope.tensor(new float[] {1}, DType.FLOAT16).toByteArray())
        .containsExactly(0x00, 0x3c);
    assertThat(scope.tensor(new float[] {1}, DType.BFLOAT16).toByteArray())
        .containsExactly(0x80, 0x3f);
  }

  @ParameterizedTest
  @EnumSource(
      mode = EnumSource.Mode.MATCH_NONE,
      names = {"Q.*", "OTHER"})
  void libtorchAgreesWithOurTableOfDtypes(DType dtype) {
    Tensor two = scope.tensor(new float[] {2}, dtype);
    TorchValue facts =
        compile("def forward(self, x): return x.element_size(), x.float(), x").forward(scope, two);
    assertThat(facts.get(0).asLong()).isEqualTo(dtype.byteSize());
    assertThat(facts.get(1).asTensor().toFloatArray()).containsExactly(dtype == DType.BOOL ? 1 : 2);
    assertThat(facts.get(2).asTensor().dtype()).isEqualTo(dtype);
  }

  @Test
  void readingNeverNarrows() {
    List<ThrowingCallable> narrowing =
        List.of(
            scope.scalar(0.1)::toFloatArray,
            scope.scalar(1L)::toIntArray,
            scope.scalar(1L)::toDoubleArray,
            scope.scalar(1f)::toLongArray,
            scope.tensor(new int[1])::toFloatArray,
            scope.zeros(DType.UINT64, 1)::toLongArray,
            scope.zeros(DType.UINT8, 1)::toBooleanArray,
            scope.zeros(DType.COMPLEX64, 1)::toDoubleArray);
    narrowing.forEach(read ->
        assertThatIllegalArgumentException().isThrownBy(read).withMessageContaining("could lose"));
    assertThat(scope.scalar(2.9).to(scope, DType.INT32).toIntArray()).containsExactly(2);
  }

  @Test
  void scalarsAndEmptyTensors() {
    assertThat(scope.scalar(3f).shape()).isEmpty();
    assertThat(scope.scalar(3f).toDoubleArray()).containsExactly(3);
    Tensor empty = scope.tensor(new float[0], 2, 0, 3);
    Tensor result =
        compile("def forward(self, x): return x.transpose(0, 2) + 1")
            .forward(scope, empty)
            .asTensor();
    assertThat(result.shape()).containsExactly(3, 0, 2);
    assertThat(result.toFloatArray()).isEmpty();
  }

  @Test
  void viewsReadInLogicalOrder() {
    TorchValue views =
        compile(
                """
                def forward(self, x):
                    image = x.view(1, 2, 1, 3).contiguous(memory_format=torch.channels_last)
                    return x.t(), x[:, :1].expand(2, 2), x[1, ::2], image, torch.complex(x[0], x[1])[:1].conj()
                """)
            .forward(scope, scope.tensor(new float[] {1, 2, 3, 4, 5, 6}, 2, 3));
    assertThat(views.get(0).asTensor().toFloatArray()).containsExactly(1, 4, 2, 5, 3, 6);
    assertThat(views.get(1).asTensor().toFloatArray()).containsExactly(1, 1, 4, 4);
    assertThat(views.get(2).asTensor().toFloatArray()).containsExactly(4, 6);
    assertThat(views.get(3).asTensor().toFloatArray()).containsExactly(1, 2, 3, 4, 5, 6);
    assertThat(views.get(4).asTensor().toByteArray())
        .isEqualTo(scope.tensor(new float[] {1, -4}).toByteArray());
  }

  @Test
  void readingALargeViewMakesNoSecondCopy() {
    Tensor transposed =
        compile("def forward(self): return torch.arange(4000000).float().view(2000, 2000).t()")
            .forward(scope)
            .asTensor();
    NativeMemory.resetPeak();
    float[] values = transposed.toFloatArray();
    assertThat(NativeMemory.peakBytes() - NativeMemory.outstandingBytes())
        .isLessThanOrEqualTo(1 << 20);
    assertThat(
            IntStream.range(0, values.length)
                .allMatch(i -> values[i] == i % 2000 * 2000 + i / 2000))
        .isTrue();
  }

  @Test
  void aTensorOverTwoGibibytesIsWrittenAndReadInParts() {
    long count = (1L << 31) + 1000;
    Tensor huge = scope.zeros(DType.UINT8, count);
    assertThat(scope.bytes()).isEqualTo(count);
    huge.copyFrom(count - 2, ByteBuffer.wrap(new byte[] {7, 9}));
    Tensor tail =
        compile("def forward(self, x): return x[-3:] + 1").forward(scope, huge).asTensor();
    assertThat(tail.toByteArray()).containsExactly(1, 8, 10);
    assertThat(huge.copyTo(count - 1, ByteBuffer.allocate(1)).get()).isEqualTo((byte) 9);
    assertThatIllegalStateException()
        .isThrownBy(huge::toByteArray)
        .withMessageContaining("in parts");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> huge.copyTo(count, ByteBuffer.allocate(1)));
    assertThatIllegalArgumentException()
        .isThrownBy(() -> huge.copyTo(Long.MAX_VALUE, ByteBuffer.allocate(1)));
  }

  @Test
  void badShapesAreRefused() {
    float[] six = new float[6];
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.tensor(six, 2, 4))
        .withMessage("Shape [2, 4] takes 8 FLOAT32 elements, but the array has 6.");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.tensor(six, -2, -3))
        .withMessageContaining("negative");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.tensor(new float[0], 1L << 32, 1L << 32))
        .withMessageContaining("overflows");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.zeros(DType.INT8, 0, 1L << 62, 8))
        .withMessageContaining("overflows");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.tensor(new byte[5], DType.FLOAT32))
        .withMessageContaining("whole number");
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.tensor(six).copyTo(new float[5]))
        .withMessageContaining("room for 5");
    assertThatExceptionOfType(MemoryLimitException.class)
        .isThrownBy(() -> scope.zeros(DType.INT8, 1L << 58));
  }

  @Test
  void anyNonZeroByteIsTrue() {
    Tensor flags = scope.tensor(new byte[] {0, 2, -1}, DType.BOOL);
    assertThat(compile("def forward(self, x): return int(x.sum())").forward(scope, flags).asLong())
        .isEqualTo(2);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = ';',
      value = {
        "x.to_sparse(); x.to_dense()",
        "x.to_sparse_csr(); x.to_dense()",
        "torch.quantize_per_tensor(x, 0.5, 0, torch.quint8); x.dequantize()"
      })
  void tensorsThatCannotBeReadCanBePassedOn(String make, String undo) {
    Tensor input = scope.tensor(new float[] {0, 2}, 1, 2);
    Tensor odd = compile("def forward(self, x): return " + make).forward(scope, input).asTensor();
    assertThatIllegalStateException()
        .isThrownBy(odd::toFloatArray)
        .withMessageContaining("passed to a model");
    assertThat(NativeMemory.scopedBytes()).isGreaterThan(8);
    assertThat(
            compile("def forward(self, x): return " + undo)
                .forward(scope, odd)
                .asTensor()
                .toFloatArray())
        .containsExactly(0, 2);
  }

  @Test
  void aModelCannotReshapeOrResizeItsCallersTensor() {
    Tensor input = scope.tensor(new float[] {1, 2, 3, 4}, 2, 2);
    compile("def forward(self, x): x.add_(1).t_().unsqueeze_(0)").forward(scope, input);
    assertThat(input.toFloatArray()).containsExactly(2, 3, 4, 5);
    assertThatExceptionOfType(ModelExecutionException.class)
        .isThrownBy(() -> compile("def forward(self, x): x.resize_(1000)").forward(scope, input));
    assertThat(input.toFloatArray()).hasSize(4);
  }

  @Test
  void aGpuThatIsNotThereIsAnError() {
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.scalar(1).to(scope, Device.cuda(0)))
        .withMessageContaining("has no CUDA");
    assertThatIllegalArgumentException()
        .isThrownBy(() ->
            TorchModel.load(
                Fixtures.path("values.pt"), ModelOptions.defaults().withDevice(Device.cuda(0))))
        .withMessageContaining("torchscope.libtorch");
    assertThatIllegalArgumentException().isThrownBy(() -> Device.cuda(256));
  }
}
