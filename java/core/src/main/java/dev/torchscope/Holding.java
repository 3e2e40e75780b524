package dev.torchscope;

import java.lang.ref.Reference;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/** One handle in a scope, which the views of a tensor or a result share. */
final class Holding {
  /** {@link Native#NO_HANDLE} for a value without leaves. */
  final long handle;

  private final TensorScope scope;
  private final Node root;
  private volatile boolean closed;
  private volatile @Nullable Set<Integer> releasedLeaves;

  Holding(TensorScope scope, long handle, Node root, long bytes) {
    this.scope = scope;
    this.handle = handle;
    this.root = root;
    if (handle != Native.NO_HANDLE) {
      Sites.sample(handle, bytes);
    }
  }

  boolean isOpen(Node node) {
    return scope.isOpen() && !isReleased(node);
  }

  private boolean isReleased(Node node) {
    Set<Integer> released = releasedLeaves;
    return closed
        || (released != null && node instanceof Node.Leaf leaf && released.contains(leaf.number()));
  }

  long requireOpen(Node node) {
    if (!isOpen(node)) {
      String what = node.kind() == TorchValue.Kind.TENSOR ? "tensor" : "value";
      throw new IllegalStateException(
          isReleased(node)
              ? "This %s is closed. %s owned it.".formatted(what, scope)
              : "%s is closed, and this %s with it. Use keep() in a scope that lives longer."
                  .formatted(scope, what));
    }
    return handle;
  }

  /** A holding in {@code target} of the leaves of {@code node}. */
  Holding share(Node node, TensorScope target) {
    requireOpen(node);
    int[] leaves = node.leaves();
    try {
      long into = target.requireOpen();
      return new Holding(
          target,
          leaves.length == 0 ? Native.NO_HANDLE : Native.keep(into, handle, leaves),
          node,
          0);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  @SuppressWarnings("ReferenceEquality") // A part may be equal to the whole, and yet not be it.
  void close(Node node) {
    if (node == root) {
      closed = true;
      Native.close(handle);
      return;
    }
    int[] leaves = node.leaves();
    Set<Integer> released = releasedLeaves();
    for (int leaf : leaves) {
      released.add(leaf);
    }
    Native.release(handle, leaves);
  }

  private synchronized Set<Integer> releasedLeaves() {
    Set<Integer> released = releasedLeaves;
    if (released == null) {
      releasedLeaves = released = ConcurrentHashMap.newKeySet();
    }
    return released;
  }
}
