package dev.torchscope;

import static java.lang.foreign.ValueLayout.JAVA_FLOAT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.torchscope.support.Balanced;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class SegmentTest extends Balanced {
  @Test
  void valuesGoInAndOutInNativeOrderAndOutliveTheArena() {
    Tensor tensor;
    try (Arena arena = Arena.ofConfined()) {
      tensor = scope.tensor(arena.allocateFrom(JAVA_FLOAT, 1, 2, 3, 4, 5, 6), DType.FLOAT32, 2, 3);
      Tensor transposed =
          compile("def forward(self, x): return x.t()").forward(scope, tensor).asTensor();
      assertThat(transposed.copyTo(arena.allocate(JAVA_FLOAT, 7)).toArray(JAVA_FLOAT))
          .containsExactly(1, 4, 2, 5, 3, 6, 0);
    }
    assertThat(tensor.toFloatArray()).containsExactly(1, 2, 3, 4, 5, 6);
  }

  @Test
  void aSegmentOnAnyArrayServes() {
    Tensor tensor = scope.tensor(MemorySegment.ofArray(new long[] {7, -1}), DType.INT64);
    assertThat(tensor.copyTo(MemorySegment.ofArray(new long[2])).toArray(JAVA_LONG))
        .containsExactly(7, -1);
  }

  @Test
  void aSegmentThatCannotBeUsedIsRefused() {
    Tensor tensor = scope.zeros(DType.FLOAT32, 2);
    MemorySegment segment;
    try (Arena arena = Arena.ofConfined()) {
      segment = arena.allocate(8);
      assertThatIllegalArgumentException()
          .isThrownBy(() -> scope.tensor(segment, DType.FLOAT32, 3))
          .withMessageContaining("the segment has 2");
      assertThatIllegalArgumentException()
          .isThrownBy(() -> scope.tensor(segment.asSlice(1), DType.FLOAT32))
          .withMessageContaining("7 bytes");
      assertThatIllegalArgumentException().isThrownBy(() -> tensor.copyTo(segment.asSlice(4)));
      assertThatIllegalArgumentException().isThrownBy(() -> tensor.copyTo(segment.asReadOnly()));
      assertThatThrownBy(CompletableFuture.runAsync(() -> tensor.copyTo(segment))::join)
          .hasCauseInstanceOf(WrongThreadException.class);
    }
    assertThatIllegalStateException().isThrownBy(() -> scope.tensor(segment, DType.FLOAT32));
    assertThatIllegalStateException().isThrownBy(() -> tensor.copyTo(segment));
  }
}
