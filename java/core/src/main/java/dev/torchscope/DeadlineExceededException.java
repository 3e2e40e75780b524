package dev.torchscope;

/** A scope's timeout has passed, or would pass before a call that has had to wait could end. */
public final class DeadlineExceededException extends TorchScopeException {
  private static final long serialVersionUID = 1L;

  DeadlineExceededException(String message) {
    super(message);
  }
}
