package dev.torchscope.loader;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Properties;
import java.util.TreeMap;

/** Native libraries in a jar, with the index that the build wrote beside them. */
final class Bundle {
  private static final String FILE = "file.";

  private final String folder;
  private final Properties index = new Properties();

  private Bundle(String folder) {
    this.folder = folder;
  }

  static Optional<Bundle> find(String platform, String name) throws IOException {
    Bundle bundle = new Bundle("META-INF/torchscope/" + platform + "/" + name + "/");
    try (InputStream index = bundle.open("index.properties")) {
      bundle.index.load(index);
      return Optional.of(bundle);
    } catch (FileNotFoundException absent) {
      return Optional.empty();
    }
  }

  /** A folder name that changes with the content. */
  String id() {
    return property("id");
  }

  String property(String name) {
    return Objects.requireNonNull(index.getProperty(name), name);
  }

  Map<String, Long> sizesByFile() {
    Map<String, Long> sizes = new TreeMap<>();
    for (String key : index.stringPropertyNames()) {
      if (key.startsWith(FILE)) {
        sizes.put(key.substring(FILE.length()), Long.parseLong(property(key)));
      }
    }
    return sizes;
  }

  InputStream open(String file) throws IOException {
    InputStream stream = Bundle.class.getClassLoader().getResourceAsStream(folder + file);
    if (stream == null) {
      throw new FileNotFoundException(folder + file + " is not on the class path");
    }
    return stream;
  }
}
