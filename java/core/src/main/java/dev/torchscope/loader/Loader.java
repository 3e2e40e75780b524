package dev.torchscope.loader;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeSet;
import java.util.UUID;

/** Loads libtorch and the bridge, so that the process has one instance of each. */
@SuppressWarnings("restricted") // Loading native code is its job.
public final class Loader {
  /** The folder in the jars for each system and processor, as Java names those. */
  private static final Map<String, String> PLATFORMS =
      Map.of("Linux amd64", "linux-x86_64", "Linux aarch64", "linux-aarch64");

  private static final String BRIDGE = "libtorchscope";
  private static final String PRELOAD = "libtorchscope_preload.so";

  /** So many class loaders can start from a folder that has become read-only. */
  private static final int LINKS_MADE_AHEAD = 16;

  /** A literal is one object in every class loader, so they all take turns on it. */
  private static final Object PROCESS_LOCK = "dev.torchscope.Loader";

  private Loader() {}

  public static void load() {
    String host = System.getProperty("os.name") + " " + System.getProperty("os.arch");
    String platform = PLATFORMS.get(host);
    if (platform == null) {
      throw new LoaderException(refusal(host), null);
    }
    try {
      Bundle bridge =
          Bundle.find(platform, "bridge")
              .orElseThrow(() ->
                  new LoaderException(
                      "its jar lacks META-INF/torchscope/%s/. A shaded jar must keep that folder, and `./dev dist` builds it for one processor only."
                          .formatted(platform),
                      null));
      try {
        synchronized (PROCESS_LOCK) {
          load(platform, bridge);
        }
      } catch (UnsatisfiedLinkError error) {
        throw new LoaderException(error.getMessage() + ". " + linkAdvice(error, bridge), error);
      }
    } catch (IOException error) {
      throw new LoaderException(error.toString(), error);
    } catch (IllegalCallerException denied) {
      Module module = Loader.class.getModule();
      throw new LoaderException(
          "the JVM denies it native access. Start Java with --enable-native-access="
              + (module.isNamed() ? module.getName() : "ALL-UNNAMED")
              + ".",
          denied);
    }
  }

  /** The command's image suits both processors. */
  private static String refusal(String host) {
    return """
    it runs on %s, and this is %s. Start your program in a Linux container, from a shell or PowerShell:
      docker run --rm -it -v "${PWD}:/app" -w /app eclipse-temurin:25 \
    java --enable-native-access=ALL-UNNAMED -jar YOUR.jar\
    """
        .formatted(String.join(" and ", new TreeSet<>(PLATFORMS.keySet())), host);
  }

  private static void load(String platform, Bundle bridge) throws IOException {
    List<String> mappings = Files.readAllLines(Path.of("/proc/self/maps"), ISO_8859_1);
    Optional<Path> running = folderOf(BRIDGE + ".", mappings);
    if (running.isPresent() && !Cache.holds(running.get(), bridge)) {
      throw new LoaderException(
          "another version of it is in this JVM, from "
              + running.get()
              + ". Use one version, or restart the JVM.",
          null);
    }
    loadUnderFreeName(running.isPresent() ? running.get() : prepare(platform, bridge, mappings));
  }

  /** Loads all that the bridge needs, and returns the bridge's folder. */
  private static Path prepare(String platform, Bundle bridge, List<String> mappings)
      throws IOException {
    Path libtorch = Libtorch.locate(platform, bridge.property("libtorch")).toRealPath();
    Optional<Path> other = folderOf("libc10.so", mappings);
    if (other.isPresent() && !other.get().equals(libtorch)) {
      throw new LoaderException(
          "another libtorch is in this process, from "
              + other.get()
              + ". Two cannot share a JVM: remove DJL's or JavaCPP's PyTorch, or run it in"
              + " another process.",
          null);
    }
    Path folder = Cache.unpack(bridge);
    try {
      for (int turn = 1; turn < LINKS_MADE_AHEAD; turn++) {
        nameFor(folder, turn);
      }
    } catch (IOException readOnlyOrWithoutLinks) {
      // The first class loader needs none.
    }
    loadUnlessLoaded(folder.resolve(PRELOAD));
    if (other.isEmpty()) {
      // Each by its path, or the linker would prefer one of the same name on LD_LIBRARY_PATH.
      for (String library : List.of("libc10.so", "libtorch_cpu.so", "libtorch.so")) {
        System.load(libtorch.resolve(library).toString());
      }
    }
    return folder;
  }

  /**
   * The JVM gives a path to one class loader only, and the dynamic linker loads an inode only once.
   * So each loader takes a hard link of its own, and all of them share one library.
   */
  private static void loadUnderFreeName(Path folder) throws IOException {
    int turn = 0;
    while (!loadUnlessLoaded(nameFor(folder, turn))) {
      turn++;
    }
  }

  private static Path nameFor(Path folder, int turn) throws IOException {
    Path library = folder.resolve(BRIDGE + ".so");
    Path name = turn == 0 ? library : folder.resolve(BRIDGE + "." + turn + ".so");
    if (Files.exists(name) && Files.isSameFile(name, library)) {
      return name;
    }
    // A copy, or a link to a file that has been replaced since, would be a second instance.
    Path link = folder.resolve(UUID.randomUUID() + ".link");
    Files.move(Files.createLink(link, library), name, StandardCopyOption.ATOMIC_MOVE);
    Files.deleteIfExists(link);
    return name;
  }

  /** Returns false if another class loader has this path. */
  private static boolean loadUnlessLoaded(Path library) {
    try {
      System.load(library.toString());
      return true;
    } catch (UnsatisfiedLinkError error) {
      if (!String.valueOf(error.getMessage()).contains("another classloader")) {
        throw error;
      }
      return false;
    }
  }

  private static Optional<Path> folderOf(String library, List<String> mappings) {
    return mappings.stream()
        .filter(line -> line.startsWith("/" + library, line.lastIndexOf('/')))
        .findFirst()
        .map(line -> line.substring(line.indexOf('/'), line.lastIndexOf('/')))
        .map(folder -> FileNames.decode(folder.getBytes(ISO_8859_1)));
  }

  private static String linkAdvice(UnsatisfiedLinkError error, Bundle bridge) {
    String message = String.valueOf(error.getMessage());
    if (message.contains("GLIBC")
        || message.contains("CXXABI")
        || message.contains("ld-linux")
        || message.contains("libstdc++")) {
      return "It needs glibc %s and a libstdc++ with GLIBCXX_%s and CXXABI_%s, or later. Use a newer image that is not based on musl."
          .formatted(
              bridge.property("glibc"), bridge.property("glibcxx"), bridge.property("cxxabi"));
    }
    return "If you named your own libtorch, it must be PyTorch's build of %s, with the libraries that it needs."
        .formatted(bridge.property("libtorch"));
  }
}
