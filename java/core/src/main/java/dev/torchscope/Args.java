package dev.torchscope;

import static java.util.Objects.requireNonNull;

import java.util.LinkedHashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Positional and keyword arguments. Immutable. Pass it as a call's only argument:
 *
 * <pre>{@code
 * model.forward(scope, Args.of(ids).with("attention_mask", mask));
 * }</pre>
 */
public final class Args {
  final @Nullable Object[] positional;
  final Map<String, @Nullable Object> keywords;

  private Args(@Nullable Object[] positional, Map<String, @Nullable Object> keywords) {
    this.positional = positional;
    this.keywords = keywords;
  }

  /** Returns these positional arguments, taken as {@link TorchModel#call} takes them. */
  public static Args of(@Nullable Object @Nullable ... positional) {
    return new Args(spread(positional).clone(), Map.of());
  }

  /** What a varargs call means. */
  static Args from(@Nullable Object @Nullable [] varargs) {
    @Nullable Object[] all = spread(varargs);
    return all.length == 1 && all[0] instanceof Args args ? args : new Args(all, Map.of());
  }

  /**
   * Java spreads a typed array or a null over varargs and Scala does not. Both mean one argument.
   */
  private static @Nullable Object[] spread(@Nullable Object @Nullable [] varargs) {
    return varargs != null && varargs.getClass() == Object[].class
        ? varargs
        : new @Nullable Object[] {varargs};
  }

  /**
   * Returns these arguments and a keyword argument.
   *
   * @throws IllegalArgumentException if there is one of that name already
   */
  public Args with(String name, @Nullable Object value) {
    if (keywords.containsKey(requireNonNull(name, "name"))) {
      throw new IllegalArgumentException(
          "Keyword argument " + Text.quoted(name) + " is given twice.");
    }
    Map<String, @Nullable Object> more = new LinkedHashMap<>(keywords);
    more.put(name, value);
    return new Args(positional, more);
  }
}
