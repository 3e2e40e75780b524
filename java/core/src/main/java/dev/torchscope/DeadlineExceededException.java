package dev.torchscope;

/** A scope's timeout has passed. */
public final class DeadlineExceededException extends TorchScopeException {
  private static final long serialVersionUID = 1L;

  DeadlineExceededException(String message) {
    super(message);
  }
}
