/**
 * Runs PyTorch models with deterministic release of native memory.
 *
 * <p>Load a {@link dev.torchscope.TorchModel} once and share it. Open a {@link
 * dev.torchscope.TensorScope} for each request: closing it frees every tensor that it owns. {@link
 * dev.torchscope.NativeMemory} says what is held, and by whom.
 *
 * <p>Everything may be used and closed from any thread, and a second {@code close()} does nothing.
 * Use after close throws {@link java.lang.IllegalStateException}, and a wrong argument throws
 * {@link java.lang.IllegalArgumentException}. Other failures are a {@link
 * dev.torchscope.TorchScopeException}.
 */
@NullMarked
package dev.torchscope;

import org.jspecify.annotations.NullMarked;
