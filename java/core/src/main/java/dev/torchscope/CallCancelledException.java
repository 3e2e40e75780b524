package dev.torchscope;

/** A call was stopped because its scope was closed or its thread was interrupted. */
public final class CallCancelledException extends TorchScopeException {
  private static final long serialVersionUID = 1L;

  CallCancelledException(String message) {
    super(message);
  }
}
