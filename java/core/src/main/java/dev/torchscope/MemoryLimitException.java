package dev.torchscope;

/** A scope's limit, the process limit or the device refused memory. */
public final class MemoryLimitException extends TorchScopeException {
  private static final long serialVersionUID = 1L;

  MemoryLimitException(String message) {
    super(message);
  }
}
