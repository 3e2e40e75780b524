package dev.torchscope;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Reads Scala's standard types by name, so that they can be passed with no dependency on Scala. */
final class ScalaValues {
  /** A {@code LazyList} may never end. */
  private static final int MAX_ELEMENTS = 1 << 26;

  record Tuple(List<@Nullable Object> items) {}

  private ScalaValues() {}

  /** The Java value that stands for {@code value}, if it is of one of Scala's types. */
  static Optional<Object> toJava(Object value) {
    try {
      return Optional.ofNullable(convert(value));
    } catch (ReflectiveOperationException failure) {
      throw new IllegalArgumentException(
          "Cannot read a " + value.getClass().getName() + ".", failure);
    }
  }

  private static @Nullable Object convert(Object value) throws ReflectiveOperationException {
    Class<?> product;
    try {
      product = find(value, "scala.Product");
    } catch (ClassNotFoundException noScala) {
      return null;
    }
    if (find(value, "scala.Option").isInstance(value)) {
      return Optional.ofNullable(fields(value).stream().findFirst().orElse(null));
    }
    if (find(value, "scala.math.ScalaNumber").isInstance(value)) {
      return invoke(value, "scala.math.ScalaNumber", "underlying");
    }
    if (!find(value, "scala.collection.Iterable").isInstance(value)) {
      return product.isInstance(value) ? new Tuple(fields(value)) : null;
    }
    List<@Nullable Object> items = drain(invoke(value, "scala.collection.Iterable", "iterator"));
    if (!find(value, "scala.collection.Map").isInstance(value)) {
      return items;
    }
    Map<@Nullable Object, @Nullable Object> map = new LinkedHashMap<>();
    for (Object pair : items) {
      List<@Nullable Object> entry = fields(pair);
      map.put(entry.get(0), entry.get(1));
    }
    return map;
  }

  private static List<@Nullable Object> fields(Object product) throws ReflectiveOperationException {
    return drain(invoke(product, "scala.Product", "productIterator"));
  }

  private static List<@Nullable Object> drain(Object iterator) throws ReflectiveOperationException {
    Class<?> type = find(iterator, "scala.collection.Iterator");
    var hasNext = type.getMethod("hasNext");
    var next = type.getMethod("next");
    List<@Nullable Object> items = new ArrayList<>();
    while ((Boolean) hasNext.invoke(iterator)) {
      if (items.size() == MAX_ELEMENTS) {
        throw new IllegalArgumentException(
            "A collection has more than " + MAX_ELEMENTS + " elements. Pass a tensor instead.");
      }
      items.add(next.invoke(iterator));
    }
    return items;
  }

  private static Object invoke(Object target, String type, String method)
      throws ReflectiveOperationException {
    return find(target, type).getMethod(method).invoke(target);
  }

  private static Class<?> find(Object near, String name) throws ClassNotFoundException {
    return Class.forName(name, false, near.getClass().getClassLoader());
  }
}
