package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.ModelExecutionException;
import dev.torchscope.NativeMemory;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Balanced;
import java.io.IOException;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

/** Runs applications in class loaders of their own, as sbt, Spark and application servers do. */
class ClassLoaderTest extends Balanced {
  /**
   * Holds 4,000 bytes until it is closed, and has been through every kind of callback from Rust.
   */
  public static final class Application implements AutoCloseable {
    private final TensorScope scope = TensorScope.open();

    public Application() {
      try (TorchModel model =
          TorchModel.compile("def forward(self, x, n: int): return x + 1 // n")) {
        Tensor input = scope.tensor(FloatBuffer.allocate(1000));
        model.forwardAsync(scope, input, 1).thenAccept(TorchValue::close).join();
        model.forward(scope, input, 1).close();
        model.forward(scope, input, 0);
        throw new AssertionError("Dividing by zero should have failed");
      } catch (ModelExecutionException ofThisLoadersOwnClass) {
        // Expected.
      }
    }

    @Override
    public void close() {
      scope.close();
    }
  }

  private static URLClassLoader newLoader() throws IOException {
    List<URL> urls = new ArrayList<>();
    for (String entry : System.getProperty("java.class.path").split(":", -1)) {
      urls.add(Path.of(entry).toUri().toURL());
    }
    return new URLClassLoader(urls.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
  }

  private static AutoCloseable start(ClassLoader loader) throws ReflectiveOperationException {
    return (AutoCloseable)
        loader.loadClass(Application.class.getName()).getConstructor().newInstance();
  }

  @Test
  void loadersShareOneLedgerAndCanBeCollected() throws Exception {
    for (int round = 0; round < 3; round++) {
      List<WeakReference<ClassLoader>> discarded = runTwoAtOnce();
      collectUntil(() -> discarded.stream().allMatch(loader -> loader.get() == null));
    }
  }

  private static List<WeakReference<ClassLoader>> runTwoAtOnce() throws Exception {
    try (URLClassLoader first = newLoader();
        URLClassLoader second = newLoader()) {
      List<AutoCloseable> applications = List.of(start(first), start(second));
      assertThat(NativeMemory.outstandingBytes()).isEqualTo(8000);
      for (AutoCloseable application : applications) {
        application.close();
      }
      return List.of(new WeakReference<>(first), new WeakReference<>(second));
    }
  }
}
