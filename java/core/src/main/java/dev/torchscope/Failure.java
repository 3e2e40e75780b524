package dev.torchscope;

/** The error table. Its order is that of {@code Kind} in the engine's {@code error.rs}. */
enum Failure {
  ARGUMENT,
  STATE,
  LOAD,
  EXECUTION,
  MEMORY_LIMIT,
  DEADLINE,
  CANCELLED,
  OVERLOADED,
  INTERNAL;

  RuntimeException exception(String message) {
    return switch (this) {
      case ARGUMENT -> new IllegalArgumentException(message);
      case STATE -> new IllegalStateException(message);
      case LOAD -> new ModelLoadException(message);
      case EXECUTION -> new ModelExecutionException(message);
      case MEMORY_LIMIT -> new MemoryLimitException(message);
      case DEADLINE -> new DeadlineExceededException(message);
      case CANCELLED -> new CallCancelledException(message);
      case OVERLOADED -> new OverloadedException(message);
      case INTERNAL -> new TorchScopeException(message);
    };
  }
}
