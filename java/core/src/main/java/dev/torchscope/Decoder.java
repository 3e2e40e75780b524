package dev.torchscope;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.torchscope.TorchValue.Kind;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;

/** Reads what the engine's {@code wire.rs} writes. */
final class Decoder {
  private static final Kind[] KINDS = Kind.values();

  private final ByteBuffer in;
  private long tensorBytes;

  Decoder(byte[] message) {
    this(message, 0);
  }

  Decoder(byte[] message, int start) {
    in = ByteBuffer.wrap(message).position(start).order(ByteOrder.LITTLE_ENDIAN);
  }

  /** Reads a value and the handle of its leaves. */
  static TorchValue result(byte[] reply, TensorScope scope) {
    Decoder decoder = new Decoder(reply);
    Node root = decoder.node();
    return new TorchValue(new Holding(scope, decoder.number(), root, decoder.tensorBytes), root);
  }

  Node node() {
    Kind kind = KINDS[in.get()];
    return switch (kind) {
      case NONE -> new Node.Scalar(kind, "None");
      case TENSOR -> tensor();
      case BOOLEAN -> new Node.Scalar(kind, flag());
      case LONG -> new Node.Scalar(kind, number());
      case DOUBLE -> new Node.Scalar(kind, in.getDouble());
      case COMPLEX -> new Node.Scalar(kind, List.of(in.getDouble(), in.getDouble()));
      case STRING -> new Node.Scalar(kind, text());
      case DEVICE -> new Node.Scalar(kind, device());
      case LIST -> new Node.Sequence(kind, each(this::node), List.of());
      case ENUM -> new Node.Sequence(kind, each(this::node), List.of("name", "value"));
      case TUPLE -> {
        List<String> names = each(this::text);
        yield new Node.Sequence(kind, each(this::node), names);
      }
      case DICT -> new Node.Dict(each(this::node));
      case OBJECT -> new Node.ObjectLeaf(count(), text());
    };
  }

  private Node tensor() {
    DType dtype = dtype();
    Device device = device();
    boolean hasShape = flag();
    long[] shape = shape();
    tensorBytes += number();
    return new Node.TensorLeaf(count(), dtype, device, hasShape ? shape : null);
  }

  boolean flag() {
    return in.get() != 0;
  }

  int count() {
    return in.getInt();
  }

  long number() {
    return in.getLong();
  }

  DType dtype() {
    return DType.ofCode(in.get());
  }

  Device device() {
    return Device.ofCode(in.get());
  }

  long[] shape() {
    long[] shape = new long[count()];
    for (int i = 0; i < shape.length; i++) {
      shape[i] = number();
    }
    return shape;
  }

  @SuppressWarnings("ByteBufferBackingArray") // The constructor wrapped a whole array.
  String text() {
    int length = count();
    in.position(in.position() + length);
    return new String(in.array(), in.position() - length, length, UTF_8);
  }

  Optional<String> optionalText() {
    return each(this::text).stream().findFirst();
  }

  /** Reads a count, then that many items. */
  <T> List<T> each(Supplier<T> item) {
    int count = count();
    List<T> items = new ArrayList<>(count);
    for (int i = 0; i < count; i++) {
      items.add(item.get());
    }
    return Collections.unmodifiableList(items);
  }
}
