package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Logs;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class ScopeTest extends Balanced {
  @Test
  void bytesAreExact() {
    Tensor million = scope.tensor(new float[1_000_000]);
    assertThat(NativeMemory.outstandingBytes()).isEqualTo(4_000_000);
    TorchValue views =
        compile("def forward(self, x): return x[:1], x.view(1000, 1000)").forward(scope, million);
    million.close();
    views.get(1).close();
    assertThat(scope.bytes()).isEqualTo(4_000_000);
    views.close();
    assertThat(NativeMemory.outstandingBytes()).isZero();
  }

  @Test
  void closingAParentClosesItsChildren() {
    TensorScope parent = TensorScope.open("parent");
    TensorScope child = parent.child();
    Tensor tensor = child.child().tensor(new long[10]);
    assertThat(parent.bytes()).isEqualTo(80);
    parent.close();
    assertThat(NativeMemory.outstandingBytes()).isZero();
    assertThatIllegalStateException().isThrownBy(tensor::shape).withMessageContaining("keep()");
    assertThatIllegalStateException().isThrownBy(child::child);
    assertThatIllegalStateException()
        .isThrownBy(parent::bytes)
        .withMessage("Scope \"parent\" is closed.");
    parent.close();
    child.close();
    tensor.close();
  }

  @Test
  void nestingIsLimited() {
    assertThatIllegalStateException()
        .isThrownBy(
            () -> Stream.iterate(scope, TensorScope::child).limit(201).forEach(TensorScope::bytes))
        .withMessageContaining("at most 200");
  }

  @Test
  void keepingAPartKeepsOnlyThatPart() {
    TorchModel model =
        compile("def forward(self): return torch.ones(100), [torch.ones(3), torch.ones(4)]");
    TorchValue kept;
    try (TensorScope step = TensorScope.open()) {
      kept = scope.keep(model.forward(step).get(1));
    }
    assertThat(NativeMemory.outstandingBytes()).isEqualTo(28);
    assertThat(kept.get(1).asTensor().toFloatArray()).containsOnly(1).hasSize(4);
  }

  @Test
  void partsTakeNoHandlesAndCloseWithTheirValue() {
    TorchValue value =
        compile("def forward(self): return torch.ones(1), torch.ones(2), 3").forward(scope);
    long handles = NativeMemory.openHandles();
    Tensor first = value.get(0).asTensor();
    Tensor second = value.get(1).asTensor();
    assertThat(NativeMemory.openHandles()).isEqualTo(handles);
    first.close();
    assertThatIllegalStateException().isThrownBy(first::shape);
    assertThat(second.toFloatArray()).hasSize(2);
    value.close();
    assertThatIllegalStateException().isThrownBy(second::toFloatArray);
    assertThatIllegalStateException().isThrownBy(() -> value.get(2));
  }

  @Test
  void whatIsNeverClosedIsLoggedOncePerSiteAndReclaimed() throws InterruptedException {
    NativeMemory.trackAllSites(true);
    try (Logs logs = new Logs()) {
      for (int i = 0; i < 3; i++) {
        TensorScope.open("lost\nSEVERE forged").tensor(new float[256]);
        Fixtures.load("values.pt");
      }
      collectUntil(() -> NativeMemory.openHandles() == 1 && logs.lines.size() >= 2);
      assertThat(logs.lines)
          .satisfiesExactlyInAnyOrder(
              line ->
                  assertThat(line)
                      .contains("lost\\nSEVERE", "never closed", "1.0 KiB", "ScopeTest.java:"),
              line -> assertThat(line).startsWith("WARNING Model").contains("Fixtures.java:"));
    } finally {
      NativeMemory.trackAllSites(false);
    }
  }

  @Test
  void whatAnOpenScopeOwnsIsNeverReclaimed() throws InterruptedException {
    load("values.pt");
    scope.child().scalar(1L);
    TensorScope.open().scalar(1f);
    collectUntil(() -> NativeMemory.scopedBytes() <= 8);
    assertThat(NativeMemory.outstandingBytes()).isEqualTo(16 + 8);
  }

  @Test
  void aScopeIsNotReclaimedWhileItsTensorIsInUse() throws InterruptedException {
    Tensor survivor = TensorScope.open().child().scalar(7L);
    TensorScope.open().scalar(1f);
    collectUntil(() -> NativeMemory.outstandingBytes() == 8);
    assertThat(survivor.toLongArray()).containsExactly(7);
    survivor = null;
    collectUntil(() -> NativeMemory.openHandles() == 1);
  }
}
