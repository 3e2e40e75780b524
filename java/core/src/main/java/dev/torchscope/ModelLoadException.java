package dev.torchscope;

/** A model could not be read or compiled. */
public final class ModelLoadException extends TorchScopeException {
  private static final long serialVersionUID = 1L;

  ModelLoadException(String message) {
    super(message);
  }

  ModelLoadException(String message, Throwable cause) {
    super(message, cause);
  }
}
