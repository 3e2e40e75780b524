package dev.torchscope.support;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import dev.torchscope.ModelOptions;
import dev.torchscope.Optimization;
import dev.torchscope.TorchModel;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.function.BinaryOperator;
import java.util.zip.CRC32;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;

/** Where the test models are. */
public final class Fixtures {
  public static final String IMAGE_SERVICE = "image_service-scripted.pt";

  private Fixtures() {}

  public static Path root() {
    return Path.of(System.getProperty("project.root"));
  }

  /** A committed model. */
  public static Path path(String name) {
    return root().resolve("tests/fixtures/models").resolve(name);
  }

  /** A model that the build exported into its cache. */
  public static Path exported(String name) {
    return Path.of(System.getProperty("project.models"), name);
  }

  /** A copy of an archive, with each record passed through {@code edit} by name and content. */
  public static InputStream edited(Path archive, BinaryOperator<String> edit) {
    ByteArrayOutputStream copy = new ByteArrayOutputStream();
    try (ZipFile in = new ZipFile(archive.toFile());
        ZipOutputStream out = new ZipOutputStream(copy)) {
      // Under -Xcheck:jni, deflating would copy a whole record for each 512 bytes of it.
      out.setMethod(ZipEntry.STORED);
      for (ZipEntry entry : in.stream().toList()) {
        String content = new String(in.getInputStream(entry).readAllBytes(), ISO_8859_1);
        byte[] edited = edit.apply(entry.getName(), content).getBytes(ISO_8859_1);
        CRC32 checksum = new CRC32();
        checksum.update(edited);
        ZipEntry stored = new ZipEntry(entry.getName());
        stored.setSize(edited.length);
        stored.setCrc(checksum.getValue());
        out.putNextEntry(stored);
        out.write(edited);
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    return new ByteArrayInputStream(copy.toByteArray());
  }

  /**
   * A file with the weights of {@code parameters.pt} and these methods. They are written as in a
   * saved file: indented by two spaces, with {@code torch.NAME} for each operator.
   */
  public static InputStream withMethods(String methods) {
    return edited(
        path("parameters.pt"),
        (name, code) ->
            name.endsWith(".py") ? code.substring(0, code.indexOf("  def ")) + methods : code);
  }

  /** As {@link #withMethods}, given the body of {@code forward(self, x)}. */
  public static InputStream withForward(String... lines) {
    return withMethods(
        "  def forward(self, x: Tensor):\n    " + String.join("\n    ", lines) + "\n");
  }

  public static TorchModel load(String name) {
    return TorchModel.load(path(name));
  }

  public static TorchModel load(Path file, Optimization optimization) {
    return TorchModel.load(file, ModelOptions.defaults().withOptimization(optimization));
  }
}
