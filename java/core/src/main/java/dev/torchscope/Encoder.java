package dev.torchscope;

import dev.torchscope.TorchValue.Kind;
import java.lang.reflect.Array;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;

/** Writes a call for the engine's {@code argument.rs}, which gives the values their types. */
final class Encoder {
  private static final int MAX_DEPTH = 128;
  private static final int MAX_BYTES = 1 << 30;

  private ByteBuffer out = ByteBuffer.allocate(64).order(ByteOrder.LITTLE_ENDIAN);

  private Encoder() {}

  @SuppressWarnings("ByteBufferBackingArray") // The buffer is our own.
  static byte[] request(String method, Args args) {
    Encoder encoder = new Encoder();
    encoder.text(method);
    encoder.room(4).putInt(args.positional.length);
    for (Object argument : args.positional) {
      encoder.value(argument, 0);
    }
    encoder.room(4).putInt(args.keywords.size());
    args.keywords.forEach((name, value) -> {
      encoder.text(name);
      encoder.value(value, 0);
    });
    return Arrays.copyOf(encoder.out.array(), encoder.out.position());
  }

  private void value(@Nullable Object value, int depth) {
    if (depth > MAX_DEPTH) {
      throw new IllegalArgumentException(
          "An argument nests more than " + MAX_DEPTH + " deep, or contains itself.");
    }
    switch (value) {
      case null -> tag(Kind.NONE);
      case Tensor tensor -> node(tensor.holding, tensor.node, depth);
      case TorchValue result -> node(result.holding, result.node, depth);
      case Number number -> number(number, depth);
      case Boolean flag -> tag(Kind.BOOLEAN).put((byte) (flag ? 1 : 0));
      case CharSequence _, Character _ -> {
        tag(Kind.STRING);
        text(value.toString());
      }
      case Device device -> tag(Kind.DEVICE).put(device.code);
      // TorchScript passes a dtype as an int.
      case DType dtype -> tag(Kind.LONG).putLong(dtype.code);
      case Enum<?> constant -> {
        tag(Kind.ENUM);
        text(constant.name());
      }
      default -> container(value, depth + 1);
    }
  }

  private void container(Object value, int depth) {
    if (value instanceof Collection<?> items) {
      sequence(Kind.LIST, items.toArray(), depth);
    } else if (value.getClass().isArray()) {
      sequence(Kind.LIST, value, depth);
    } else if (value instanceof Map<?, ?> map) {
      Object[] entries = map.entrySet().toArray();
      tag(Kind.DICT).putInt(entries.length);
      for (Object entry : entries) {
        value(((Map.Entry<?, ?>) entry).getKey(), depth);
        value(((Map.Entry<?, ?>) entry).getValue(), depth);
      }
    } else if (value instanceof Optional<?> optional) {
      value(optional.orElse(null), depth);
    } else if (value instanceof OptionalInt optional) {
      value(optional.isPresent() ? optional.getAsInt() : null, depth);
    } else if (value instanceof OptionalLong optional) {
      value(optional.isPresent() ? optional.getAsLong() : null, depth);
    } else if (value instanceof OptionalDouble optional) {
      value(optional.isPresent() ? optional.getAsDouble() : null, depth);
    } else if (value instanceof ScalaValues.Tuple tuple) {
      sequence(Kind.TUPLE, tuple.items().toArray(), depth);
    } else if (value instanceof Args) {
      throw new IllegalArgumentException("Args must be the only argument.");
    } else {
      value(ScalaValues.toJava(value).orElseThrow(() -> unsupported(value)), depth);
    }
  }

  private void sequence(Kind kind, Object array, int depth) {
    int length = Array.getLength(array);
    tag(kind).putInt(length);
    if (array instanceof Object[] items) {
      for (Object item : items) {
        value(item, depth);
      }
      return;
    }
    requireRoom(9L * length);
    for (int i = 0; i < length; i++) {
      value(Array.get(array, i), depth);
    }
  }

  private void number(Number number, int depth) {
    if (number instanceof Integer
        || number instanceof Long
        || number instanceof Short
        || number instanceof Byte) {
      tag(Kind.LONG).putLong(number.longValue());
    } else if (number instanceof Double
        || number instanceof Float
        || number instanceof BigDecimal) {
      tag(Kind.DOUBLE).putDouble(number.doubleValue());
    } else if (!(number instanceof BigInteger big)) {
      container(number, depth + 1);
    } else if (big.bitLength() < Long.SIZE) {
      tag(Kind.LONG).putLong(big.longValue());
    } else {
      throw new IllegalArgumentException(
          "An integer of " + big.bitLength() + " bits does not fit TorchScript's int.");
    }
  }

  private void node(Holding holding, Node node, int depth) {
    long handle = holding.requireOpen(node);
    if (node instanceof Node.Leaf leaf) {
      tag(node.kind()).putLong(handle).putInt(leaf.number());
    } else if (node instanceof Node.Scalar scalar && scalar.value() instanceof List<?> complex) {
      tag(Kind.COMPLEX).putDouble((Double) complex.get(0)).putDouble((Double) complex.get(1));
    } else if (node instanceof Node.Scalar scalar) {
      value(node.kind() == Kind.NONE ? null : scalar.value(), depth);
    } else if (node.kind() == Kind.ENUM) {
      tag(Kind.ENUM);
      text(new TorchValue(holding, node).asString());
    } else {
      tag(node.kind()).putInt(node.parts().size() / (node.kind() == Kind.DICT ? 2 : 1));
      node.parts().forEach(part -> node(holding, part, depth + 1));
    }
  }

  /** Writes a tag, and leaves room for any scalar after it. */
  @SuppressWarnings("EnumOrdinal") // The engine's tags are defined as these ordinals.
  private ByteBuffer tag(Kind kind) {
    return room(17).put((byte) kind.ordinal());
  }

  private void text(String text) {
    byte[] bytes = Text.utf8(text);
    room(4L + bytes.length).putInt(bytes.length).put(bytes);
  }

  private ByteBuffer room(long bytes) {
    if (bytes > out.remaining()) {
      requireRoom(bytes);
      int capacity =
          (int) Math.min(MAX_BYTES, Math.max(2L * out.capacity(), out.position() + bytes));
      out = ByteBuffer.allocate(capacity).order(ByteOrder.LITTLE_ENDIAN).put(out.flip());
    }
    return out;
  }

  private void requireRoom(long bytes) {
    if (out.position() + bytes > MAX_BYTES) {
      throw new IllegalArgumentException(
          "The arguments' lists and strings take more than 1 GiB. Pass tensors instead.");
    }
  }

  private static IllegalArgumentException unsupported(Object value) {
    return new IllegalArgumentException(
        "A "
            + value.getClass().getName()
            + " cannot be passed to a model. Pass a Tensor, TorchValue,"
            + " number, Boolean, String, enum, Device, null, Optional, array, List or Map.");
  }
}
