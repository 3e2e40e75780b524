package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import dev.torchscope.support.Balanced;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class BufferTest extends Balanced {
  private static final float[] VALUES = {1.5f, -2, 3e9f};

  /** Twelve bytes in the middle of a larger buffer. */
  static Stream<ByteBuffer> buffers() {
    return Stream.of(ByteOrder.BIG_ENDIAN, ByteOrder.LITTLE_ENDIAN)
        .flatMap(order ->
            Stream.of(
                    ByteBuffer.allocate(40).position(4).limit(16),
                    ByteBuffer.allocate(40).slice(3, 30).position(2).limit(14),
                    ByteBuffer.allocateDirect(40).position(8).limit(20),
                    ByteBuffer.allocateDirect(40).slice(1, 12))
                .map(buffer -> buffer.order(order)));
  }

  @ParameterizedTest
  @MethodSource("buffers")
  void anyBufferIsRead(ByteBuffer buffer) {
    buffer.asFloatBuffer().put(VALUES);
    ByteBuffer readOnly = buffer.asReadOnlyBuffer().order(buffer.order());
    for (ByteBuffer source : List.of(buffer, readOnly)) {
      assertThat(scope.tensor(source, DType.FLOAT32).toFloatArray()).isEqualTo(VALUES);
      assertThat(scope.tensor(source.asFloatBuffer(), 3, 1).toFloatArray()).isEqualTo(VALUES);
      assertThat(source.remaining()).isEqualTo(12);
    }
  }

  @ParameterizedTest
  @MethodSource("buffers")
  void anyBufferIsWritten(ByteBuffer buffer) {
    scope.tensor(VALUES).copyTo(buffer);
    assertThat(buffer.asFloatBuffer()).isEqualTo(FloatBuffer.wrap(VALUES));
    scope.tensor(new float[] {4, 5, 6}, DType.FLOAT16).copyTo(buffer.asFloatBuffer());
    assertThat(buffer.asFloatBuffer()).isEqualTo(FloatBuffer.wrap(new float[] {4, 5, 6}));
  }

  @Test
  void theOtherTypedBuffers() {
    assertThat(scope.tensor(LongBuffer.wrap(new long[] {1, 2, 3}, 1, 2)).toLongArray())
        .containsExactly(2, 3);
    assertThat(scope.tensor(IntBuffer.wrap(new int[] {7})).copyTo(LongBuffer.allocate(1)).get())
        .isEqualTo(7);
    assertThat(scope.tensor(ShortBuffer.wrap(new short[] {7})).copyTo(IntBuffer.allocate(1)).get())
        .isEqualTo(7);
    assertThat(
            scope
                .tensor(DoubleBuffer.wrap(new double[] {0.1}))
                .copyTo(DoubleBuffer.allocate(1))
                .get())
        .isEqualTo(0.1);
    ByteBuffer complex = ByteBuffer.allocate(8).putFloat(1).putFloat(2).flip();
    assertThat(scope.tensor(complex, DType.COMPLEX64).toByteArray())
        .isEqualTo(scope.tensor(new float[] {1, 2}).toByteArray());
  }

  @Test
  void aReadOnlyBufferIsNeverWritten() {
    ByteBuffer readOnly = direct(4).asReadOnlyBuffer().order(ByteOrder.nativeOrder());
    compile("def forward(self, x): x.add_(1)")
        .forward(scope, scope.tensor(readOnly, DType.FLOAT32));
    assertThat(readOnly.getFloat(0)).isZero();
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.scalar(1f).copyTo(readOnly))
        .withMessageContaining("read-only");
    assertCannotWrap(readOnly, "read-only");
  }

  @Test
  void wrapSharesWithoutACopy() {
    ByteBuffer buffer = direct(16).putFloat(8, 41).position(8);
    Tensor shared = scope.wrap(buffer, DType.FLOAT32);
    assertThat(NativeMemory.outstandingBytes()).isZero();
    assertThat(NativeMemory.report().wrappedBytes()).isEqualTo(8);
    compile("def forward(self, x): x.add_(1)").forward(scope, shared);
    assertThat(new float[] {buffer.getFloat(4), buffer.getFloat(8), buffer.getFloat(12)})
        .containsExactly(0, 42, 1);
    assertThat(scope.wrap(direct(0), DType.FLOAT32).toFloatArray()).isEmpty();
  }

  @Test
  void wrapSaysWhyItCannot() {
    assertCannotWrap(ByteBuffer.allocate(4), "Java heap");
    assertCannotWrap(ByteBuffer.allocateDirect(4), "big-endian");
    assertCannotWrap(direct(5).position(1), "not aligned");
    assertThat(scope.wrap(ByteBuffer.allocateDirect(3).position(1), DType.UINT8).shape())
        .containsExactly(2);
  }

  private void assertCannotWrap(ByteBuffer buffer, String cause) {
    assertThatIllegalArgumentException()
        .isThrownBy(() -> scope.wrap(buffer, DType.FLOAT32))
        .withMessageContaining(cause);
  }

  private static ByteBuffer direct(int bytes) {
    return ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder());
  }
}
