package dev.torchscope;

/**
 * An asynchronous call was refused, because its model's queue is full.
 *
 * @see ModelOptions#withMaxQueued
 */
public final class OverloadedException extends TorchScopeException {
  private static final long serialVersionUID = 1L;

  OverloadedException(String message) {
    super(message);
  }
}
