package dev.torchscope.loader;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Finds the folder of libtorch's libraries: the user's own if one is named, or the bundled one. */
final class Libtorch {
  private static final String PROPERTY = "torchscope.libtorch";
  private static final String VARIABLE = "TORCHSCOPE_LIBTORCH";
  private static final Pattern VERSION =
      Pattern.compile("(?m)^(?:__version__ = ['\"])?(\\d+\\.\\d+\\.\\d+)");

  private Libtorch() {}

  static Path locate(String platform, String wanted) throws IOException {
    String named = System.getProperty(PROPERTY, System.getenv(VARIABLE));
    if (named != null && !named.isBlank()) {
      return usersOwn(Path.of(named), wanted);
    }
    Bundle bundle = Bundle.find(platform, "libtorch").orElseThrow(() -> missing(platform, wanted));
    requireVersion(
        bundle.property("libtorch"),
        wanted,
        "torchscope-cpu",
        "Use the same version of torchscope and torchscope-cpu.");
    return Cache.unpack(bundle);
  }

  private static Path usersOwn(Path named, String wanted) throws IOException {
    Path lib =
        Stream.of("lib", "torch/lib", "")
            .map(named::resolve)
            .filter(folder -> Files.exists(folder.resolve("libtorch_cpu.so")))
            .findFirst()
            .orElseThrow(() ->
                new LoaderException(
                    "there is no libtorch_cpu.so in %s, its lib or its torch/lib. Set %s or %s to a libtorch folder or a pip install of torch."
                        .formatted(named, PROPERTY, VARIABLE),
                    null));
    String version =
        versionIn(lib.toRealPath())
            .orElse("of no known version (no version.py or build-version beside it)");
    requireVersion(
        version,
        wanted,
        lib.toString(),
        "Install torch==" + wanted + ", or unset " + PROPERTY + " and add torchscope-cpu.");
    return lib;
  }

  private static Optional<String> versionIn(Path lib) throws IOException {
    for (String name : new String[] {"build-version", "version.py"}) {
      Path file = lib.resolveSibling(name);
      Matcher version = VERSION.matcher(Files.exists(file) ? Files.readString(file) : "");
      if (version.find()) {
        return Optional.of(version.group(1));
      }
    }
    return Optional.empty();
  }

  /**
   * libtorch's C++ interface changes with every minor version, and a mismatch can corrupt memory.
   */
  private static void requireVersion(String found, String wanted, String where, String remedy) {
    if (!found.startsWith(wanted.substring(0, wanted.lastIndexOf('.') + 1))) {
      throw new LoaderException(
          "it was built for libtorch %s, but %s has libtorch %s. %s"
              .formatted(wanted, where, found, remedy),
          null);
    }
  }

  private static LoaderException missing(String platform, String wanted) {
    return new LoaderException(
        ("there is no libtorch. Add dev.torchscope:torchscope-cpu at run time, with its dependency"
                + " torchscope-libtorch-%s (on the module path, with --add-modules"
                + " dev.torchscope.cpu), or set %s or %s to a folder with libtorch %s.")
            .formatted(platform, PROPERTY, VARIABLE, wanted),
        null);
  }
}
