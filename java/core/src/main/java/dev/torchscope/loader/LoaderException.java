package dev.torchscope.loader;

import org.jspecify.annotations.Nullable;

/** Says why the native libraries cannot be loaded. The API passes it on as one of its own. */
public final class LoaderException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  LoaderException(String reason, @Nullable Throwable cause) {
    super(reason, cause);
  }
}
