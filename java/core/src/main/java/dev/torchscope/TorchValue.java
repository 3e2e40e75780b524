package dev.torchscope;

import static java.util.stream.Collectors.joining;

import java.lang.ref.Reference;
import java.util.List;
import java.util.stream.IntStream;

/**
 * What a call returned, owned by a {@link TensorScope}. It can be passed to another call, whole or
 * in part, without copying its tensors.
 *
 * <p>Its parts are views: they take no handles, and are closed with it. Asking for a kind that it
 * is not, or anything once it is closed, throws {@link IllegalStateException}.
 */
public final class TorchValue implements AutoCloseable {
  private static final int SHOWN = 10;

  /** The kinds of TorchScript value. */
  public enum Kind {
    // The order is that of the tags in the engine's wire.rs.
    NONE,
    TENSOR,
    BOOLEAN,
    LONG,
    DOUBLE,
    COMPLEX,
    STRING,
    LIST,
    /** A tuple. A named tuple's fields can also be read by name. */
    TUPLE,
    /** A dict, in the model's order. */
    DICT,
    DEVICE,
    /** An enum member, with the fields {@code name} and {@code value}. */
    ENUM,
    /**
     * An instance of one of the model's classes. Passing it back passes the object itself, and its
     * fields are read as they are at that moment. A tensor read from a field is closed by the first
     * read after the field has been replaced, unless a scope keeps it.
     */
    OBJECT
  }

  final Holding holding;
  final Node node;

  TorchValue(Holding holding, Node node) {
    this.holding = holding;
    this.node = node;
  }

  /** Returns what this is. */
  public Kind kind() {
    holding.requireOpen(node);
    return node.kind();
  }

  /** Returns whether this is {@code None}, as an empty {@code Optional} is. */
  public boolean isNone() {
    return kind() == Kind.NONE;
  }

  /** Returns a view of the tensor that this is. */
  public Tensor asTensor() {
    return new Tensor(holding, (Node.TensorLeaf) expect(Kind.TENSOR));
  }

  /** Returns the {@code bool} that this is. */
  public boolean asBoolean() {
    return (Boolean) scalar(Kind.BOOLEAN);
  }

  /** Returns the {@code int} that this is. */
  public long asLong() {
    return (Long) scalar(Kind.LONG);
  }

  /** Returns the {@code float} that this is, or an {@code int} that a double holds exactly. */
  public double asDouble() {
    boolean isSmallInteger = kind() == Kind.LONG && asLong() >= -(1L << 53) && asLong() <= 1L << 53;
    return isSmallInteger ? (double) asLong() : (Double) scalar(Kind.DOUBLE);
  }

  /** Returns the real and imaginary parts of the {@code complex} that this is. */
  public double[] asComplex() {
    return ((List<?>) scalar(Kind.COMPLEX)).stream().mapToDouble(part -> (Double) part).toArray();
  }

  /** Returns the {@code str} that this is, or an enum member's name. */
  public String asString() {
    return kind() == Kind.ENUM ? get(0).asString() : (String) scalar(Kind.STRING);
  }

  /** Returns the device that this is. */
  public Device asDevice() {
    return (Device) scalar(Kind.DEVICE);
  }

  /** Returns the elements of a list or tuple, the values of a dict, or the fields of an object. */
  public List<TorchValue> asList() {
    Node container = container();
    return IntStream.range(0, sizeOf(container)).mapToObj(index -> part(container, index)).toList();
  }

  /** Returns how many elements, entries or fields there are. */
  public int size() {
    return sizeOf(container());
  }

  /**
   * Returns what {@link #asList} has at {@code position}.
   *
   * @throws IllegalArgumentException if there is no such position
   */
  public TorchValue get(int position) {
    Node container = container();
    if (position < 0 || position >= sizeOf(container)) {
      throw new IllegalArgumentException(
          "There is no position "
              + position
              + " in a "
              + node.kind()
              + " of "
              + sizeOf(container)
              + ".");
    }
    return part(container, position);
  }

  /**
   * Returns a field of a named tuple, object or enum member, or a dict's value for a string.
   *
   * @throws IllegalArgumentException if there is no such field or key
   */
  public TorchValue get(String keyOrField) {
    return lookup(keyOrField);
  }

  /**
   * Returns the names of the fields, or a dict's keys in order. A key is a {@code String}, {@code
   * Long}, {@code Double}, {@code Boolean}, {@link Device}, {@link Tensor}, or for a complex number
   * a list of its two parts.
   */
  public List<Object> keys() {
    Node container = container();
    if (container instanceof Node.Sequence sequence) {
      return List.copyOf(sequence.names());
    }
    return IntStream.range(0, sizeOf(container))
        .mapToObj(index -> key(container.parts().get(2 * index)))
        .toList();
  }

  /**
   * Returns the value for one of the {@link #keys}. An {@code Integer} serves for a {@code Long}.
   *
   * @throws IllegalArgumentException if there is no such key
   */
  public TorchValue lookup(Object key) {
    Node container = container();
    Node found;
    if (container instanceof Node.Dict dict) {
      found = dict.find(normalized(key));
    } else {
      int position = keys().indexOf(key);
      found = position < 0 ? null : container.parts().get(position);
    }
    if (found == null) {
      String missing = key instanceof String text ? Text.quoted(text) : String.valueOf(key);
      throw new IllegalArgumentException(
          "There is no "
              + missing
              + " in this "
              + node.kind()
              + ". It has: "
              + abridged(keys())
              + ".");
    }
    return new TorchValue(holding, found);
  }

  /**
   * Frees the tensors and objects in this value now. Closing a part leaves the other parts open.
   */
  @Override
  public void close() {
    holding.close(node);
  }

  @Override
  public String toString() {
    if (!holding.isOpen(node)) {
      return "closed " + node.kind();
    } else if (node instanceof Node.Scalar scalar) {
      return scalar.value().toString();
    } else if (node instanceof Node.TensorLeaf tensor) {
      return new Tensor(holding, tensor).toString();
    } else if (node instanceof Node.ObjectLeaf object) {
      return object.className();
    }
    List<String> shown =
        IntStream.range(0, Math.min(sizeOf(node), SHOWN + 1))
            .mapToObj(index -> label(index) + part(node, index))
            .toList();
    return node.kind() + "[" + abridged(shown) + "]";
  }

  private String label(int index) {
    if (node instanceof Node.Sequence sequence) {
      return sequence.names().isEmpty() ? "" : sequence.names().get(index) + "=";
    }
    return key(node.parts().get(2 * index)) + "=";
  }

  private Node expect(Kind kind) {
    if (kind() != kind) {
      throw new IllegalStateException(
          "This value is not a " + kind + ". It is a " + node.kind() + ": " + this);
    }
    return node;
  }

  private Object scalar(Kind kind) {
    return ((Node.Scalar) expect(kind)).value();
  }

  private Node container() {
    long handle = holding.requireOpen(node);
    if (node instanceof Node.ObjectLeaf object) {
      try {
        Call call = new Call();
        return new Decoder(call.await(Native.fields(handle, object.number(), call))).node();
      } finally {
        Reference.reachabilityFence(this);
      }
    }
    if (node instanceof Node.Sequence || node instanceof Node.Dict) {
      return node;
    }
    throw new IllegalStateException(
        "This value has no parts. It is a " + node.kind() + ": " + this);
  }

  private static int sizeOf(Node container) {
    return container.parts().size() / (container instanceof Node.Dict ? 2 : 1);
  }

  private TorchValue part(Node container, int index) {
    return new TorchValue(
        holding, container.parts().get(container instanceof Node.Dict ? 2 * index + 1 : index));
  }

  private Object key(Node key) {
    if (key instanceof Node.TensorLeaf tensor) {
      return new Tensor(holding, tensor);
    }
    return key instanceof Node.Scalar scalar ? scalar.value() : new TorchValue(holding, key);
  }

  /** A key as {@link Node.Dict#find} takes it. */
  private static Object normalized(Object key) {
    return switch (key) {
      case Integer _, Short _, Byte _ -> ((Number) key).longValue();
      case Float number -> number.doubleValue();
      case Tensor tensor -> tensor.node;
      case TorchValue value ->
          value.node instanceof Node.Scalar scalar ? scalar.value() : value.node;
      case null, default -> key;
    };
  }

  private static String abridged(List<?> items) {
    return items.stream()
        .limit(SHOWN)
        .map(String::valueOf)
        .collect(joining(", ", "", items.size() > SHOWN ? ", ..." : ""));
  }
}
