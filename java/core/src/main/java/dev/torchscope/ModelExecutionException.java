package dev.torchscope;

/** A model threw. The message holds the TorchScript traceback. */
public final class ModelExecutionException extends TorchScopeException {
  private static final long serialVersionUID = 1L;

  ModelExecutionException(String message) {
    super(message);
  }
}
