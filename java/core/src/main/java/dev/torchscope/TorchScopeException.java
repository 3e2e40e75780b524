package dev.torchscope;

import org.jspecify.annotations.Nullable;

/** A failure in torchscope or libtorch. Nothing leaks with it, and other calls go on. */
public class TorchScopeException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  TorchScopeException(String message) {
    super(message);
  }

  TorchScopeException(String message, @Nullable Throwable cause) {
    super(message, cause);
  }
}
