package dev.torchscope;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The immutable structure of a result. Tensors and objects are leaves in a {@link Holding}. */
sealed interface Node {
  TorchValue.Kind kind();

  default List<Node> parts() {
    return List.of();
  }

  /** The numbers of the leaves in this node. */
  default int[] leaves() {
    IntStream.Builder numbers = IntStream.builder();
    addLeaves(numbers);
    return numbers.build().toArray();
  }

  private void addLeaves(IntStream.Builder numbers) {
    if (this instanceof Leaf leaf) {
      numbers.add(leaf.number());
    }
    parts().forEach(part -> part.addLeaves(numbers));
  }

  sealed interface Leaf extends Node {
    int number();
  }

  /** {@code value} is a Boolean, Long, Double, String, Device, or a list of two Doubles. */
  record Scalar(TorchValue.Kind kind, Object value) implements Node {}

  /** {@code shape} is null for a nested tensor. */
  @SuppressWarnings("ArrayRecordComponent") // Never compared, and copied before it is handed out.
  record TensorLeaf(int number, DType dtype, Device device, long @Nullable [] shape)
      implements Leaf {
    @Override
    public TorchValue.Kind kind() {
      return TorchValue.Kind.TENSOR;
    }
  }

  record ObjectLeaf(int number, String className) implements Leaf {
    @Override
    public TorchValue.Kind kind() {
      return TorchValue.Kind.OBJECT;
    }
  }

  /** A list, a tuple or an enum member. {@code names} is empty unless the parts have names. */
  record Sequence(TorchValue.Kind kind, List<Node> parts, List<String> names) implements Node {}

  /** Keys and values alternate in its parts. */
  final class Dict implements Node {
    private final List<Node> parts;
    private volatile @Nullable Map<Object, Node> byKey;

    Dict(List<Node> parts) {
      this.parts = parts;
    }

    @Override
    public TorchValue.Kind kind() {
      return TorchValue.Kind.DICT;
    }

    @Override
    public List<Node> parts() {
      return parts;
    }

    /** {@code key} is a scalar's value, or the node of any other key. */
    @Nullable Node find(Object key) {
      Map<Object, Node> index = byKey;
      if (index == null) {
        index = new HashMap<>();
        for (int i = 0; i < parts.size(); i += 2) {
          index.put(
              parts.get(i) instanceof Scalar scalar ? scalar.value() : parts.get(i),
              parts.get(i + 1));
        }
        byKey = index;
      }
      return index.get(key);
    }
  }
}
