package dev.torchscope;

import static java.util.Objects.requireNonNull;

import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** A scope's name, limit and timeout. Immutable. */
public final class ScopeOptions {
  private static final long UNSET = -1;
  private static final ScopeOptions DEFAULTS = new ScopeOptions(null, UNSET, UNSET);

  final @Nullable String name;
  final long limit;
  final long timeoutNanos;

  private ScopeOptions(@Nullable String name, long limit, long timeoutNanos) {
    this.name = name;
    this.limit = limit;
    this.timeoutNanos = timeoutNanos;
  }

  /** Returns the options with no name, no limit of the scope's own and no timeout. */
  public static ScopeOptions defaults() {
    return DEFAULTS;
  }

  /** Returns options that name the scope in reports and errors. */
  public ScopeOptions withName(String name) {
    return new ScopeOptions(requireNonNull(name, "name"), limit, timeoutNanos);
  }

  /**
   * Returns options that bound what the scope and its children hold, plus the working memory of
   * their calls. Passing the limit fails that one operation with {@link MemoryLimitException}.
   *
   * @throws IllegalArgumentException if {@code bytes} is negative
   */
  public ScopeOptions withLimit(long bytes) {
    return new ScopeOptions(name, NativeMemory.requireLimit(bytes), timeoutNanos);
  }

  /**
   * Returns options with a deadline, counted from {@code open}, for the scope and its children.
   * After it, a running call stops at its next allocation with {@link DeadlineExceededException},
   * and no call or tensor can be started. What the scope holds can still be read.
   *
   * <p>A timeout that is zero or negative, such as what is left of a late request, has passed.
   */
  public ScopeOptions withTimeout(Duration timeout) {
    return new ScopeOptions(name, limit, Math.max(0, TimeUnit.NANOSECONDS.convert(timeout)));
  }
}
