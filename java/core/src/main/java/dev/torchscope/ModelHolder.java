package dev.torchscope;

import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/**
 * The current model of a service, which can be replaced under traffic with no locking.
 *
 * <pre>{@code
 * try (TensorScope scope = TensorScope.open()) {        // each request
 *   TorchValue result = holder.pin(scope).forward(scope, scope.tensor(features));
 * }
 * holder.swap(TorchModel.load(newFile));                // at any time, from any thread
 * }</pre>
 */
public final class ModelHolder implements AutoCloseable {
  /** Null once closed. */
  private final AtomicReference<@Nullable TorchModel> current;

  /**
   * Takes ownership of the first model.
   *
   * @throws IllegalArgumentException if it is closed
   */
  public ModelHolder(TorchModel model) {
    current = new AtomicReference<>(requireOpen(model));
  }

  /**
   * Returns the current model, kept by {@code scope}: it stays loaded until that closes, whatever
   * is swapped in meanwhile.
   *
   * @throws IllegalStateException if this holder or the scope is closed
   */
  public TorchModel pin(TensorScope scope) {
    while (true) {
      TorchModel model = current.get();
      if (model == null) {
        throw closed();
      }
      try {
        return scope.keep(model);
      } catch (IllegalStateException closed) {
        // A swap may have closed the model between the two steps. If so, take the new one.
        if (model.equals(current.get())) {
          throw closed;
        }
      }
    }
  }

  /**
   * Takes ownership of {@code model} and makes it current. The old one is freed when the last scope
   * that pinned it closes.
   *
   * @throws IllegalArgumentException if {@code model} is closed
   * @throws IllegalStateException if this holder is closed; {@code model} is then closed too
   */
  public void swap(TorchModel model) {
    requireOpen(model);
    TorchModel old = current.getAndUpdate(held -> held == null ? null : model);
    if (old == null) {
      model.close();
      throw closed();
    }
    if (!old.equals(model)) {
      old.close();
    }
  }

  /** Closes the current model, as a swap closes the old one. */
  @Override
  public void close() {
    TorchModel old = current.getAndSet(null);
    if (old != null) {
      old.close();
    }
  }

  private static TorchModel requireOpen(TorchModel model) {
    if (!model.isOpen()) {
      throw new IllegalArgumentException(model + " is closed.");
    }
    return model;
  }

  private static IllegalStateException closed() {
    return new IllegalStateException("The model holder is closed.");
  }
}
