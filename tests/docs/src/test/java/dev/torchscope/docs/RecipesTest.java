package dev.torchscope.docs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import dev.torchscope.TorchModel;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Runs the methods in docs/recipes.md, as they stand there. */
class RecipesTest extends Balanced {
  private static Class<?> recipes;

  @BeforeAll
  static void compileRecipes(@TempDir Path folder) throws Exception {
    new Page(Fixtures.root().resolve("docs/recipes.md")).compileInto(folder);
    try (URLClassLoader loader = new URLClassLoader(new URL[] {folder.toUri().toURL()})) {
      recipes = loader.loadClass("Blocks");
    }
  }

  private static Object call(String name, Object... arguments) throws ReflectiveOperationException {
    Method method =
        Stream.of(recipes.getDeclaredMethods())
            .filter(each -> each.getName().equals(name))
            .findFirst()
            .orElseThrow();
    method.setAccessible(true);
    return method.invoke(null, arguments);
  }

  @Test
  void images() throws ReflectiveOperationException {
    TorchModel steps = own((TorchModel) call("imageSteps"));
    TorchModel swapsRedAndBlue = compile("def forward(self, batch): return batch.flip([1])");
    byte[] twoPixels = {1, 2, 3, 4, 5, (byte) 255};
    assertThat((byte[]) call("enhance", steps, swapsRedAndBlue, twoPixels, 1, 2))
        .containsExactly(3, 2, 1, 255, 5, 4);
  }

  @Test
  void meanPooling() throws ReflectiveOperationException {
    TorchModel pooling = own((TorchModel) call("pooling"));
    TorchModel encoder =
        compile(
            "def forward(self, ids, mask): return [torch.stack([ids, ids * 0 + 4], 2).float()]");
    // The tokens that count are (2, 4) and (4, 4). Their mean is (3, 4), of length 5.
    float[] vector =
        (float[]) call("embed", encoder, pooling, new long[] {2, 4, 99}, new long[] {1, 1, 0}, 1);
    assertThat(vector).containsExactly(new float[] {0.6f, 0.8f}, within(1e-6f));
  }

  @Test
  void decoderLoop() throws ReflectiveOperationException {
    TorchModel fibonacci =
        compile(
            """
            def forward(self, token, cache: List[Tensor]):
                return (token + cache[-1] if len(cache) > 0 else token), cache + [token]
            """);
    assertThat((long[]) call("generate", fibonacci, 1L, 6)).containsExactly(1, 2, 3, 5, 8, 13);
  }
}
