package dev.torchscope.loader;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.TRUNCATE_EXISTING;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.attribute.FileAttribute;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Unpacks a bundle once, into a folder that others can read and no other user can write. */
final class Cache {
  private static final String PROPERTY = "torchscope.cache";
  private static final Set<PosixFilePermission> READABLE =
      PosixFilePermissions.fromString("rwxr-xr-x");
  private static final FileAttribute<?> PRIVATE =
      PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------"));

  /** libtorch looks for libraries two folders above its own, which must still be ours. */
  private static final String LIBRARIES = "native/lib";

  private static final int WRITABLE_BY_GROUP = 0b010_000;
  private static final int WRITABLE_BY_ALL = 0b010;
  private static final int STICKY = 1 << 9;

  private Cache() {}

  /** Returns the folder that holds the bundle's files. */
  static Path unpack(Bundle bundle) throws IOException {
    int user = currentUser();
    StringBuilder attempts = new StringBuilder();
    for (Path root : candidates(user)) {
      try {
        Path own = createFolders(root.resolve(bundle.id())).toRealPath();
        Path folder = own.resolve(LIBRARIES);
        requirePrivate(own, own, user);
        requirePrivate(createFolders(folder), own, user);
        if (!isComplete(bundle, folder, user)) {
          fill(bundle, folder, user);
        }
        return folder;
      } catch (IOException unusable) {
        attempts.append("\n  ").append(root).append(": ").append(unusable);
      }
    }
    throw new LoaderException(
        "there is no folder to unpack its libraries into. Set the "
            + PROPERTY
            + " property to a writable one that allows execution and that no other user can write."
            + " It tried:"
            + attempts,
        null);
  }

  static boolean holds(Path folder, Bundle bundle) {
    return folder.endsWith(Path.of(bundle.id(), LIBRARIES));
  }

  /** They are readable whatever the umask is, since an image may be built by another user. */
  private static Path createFolders(Path folder) throws IOException {
    Path parent = folder.getParent();
    if (parent != null && !Files.isDirectory(folder)) {
      createFolders(parent);
      try {
        Files.setPosixFilePermissions(Files.createDirectory(folder, PRIVATE), READABLE);
      } catch (FileAlreadyExistsException madeByAnotherJvm) {
        // Its owner and mode are checked like any other's.
      }
    }
    return folder;
  }

  private static List<Path> candidates(int user) {
    String chosen = System.getProperty(PROPERTY);
    if (chosen != null) {
      return List.of(Path.of(chosen).toAbsolutePath());
    }
    List<Path> roots = new ArrayList<>();
    String standard = System.getenv("XDG_CACHE_HOME");
    if (standard != null && standard.startsWith("/")) {
      roots.add(Path.of(standard, "torchscope", "runtime"));
    }
    // A user without an entry in /etc/passwd has "?" for a home.
    Path home = Path.of(System.getProperty("user.home"));
    if (home.isAbsolute() && Files.isDirectory(home)) {
      roots.add(home.resolve(".cache/torchscope/runtime"));
    }
    for (String shared : List.of(System.getProperty("java.io.tmpdir"), "/var/tmp")) {
      roots.add(Path.of(shared, "torchscope-" + Integer.toUnsignedString(user)).toAbsolutePath());
    }
    return roots;
  }

  private static int currentUser() throws IOException {
    String status = Files.readString(Path.of("/proc/self/status"), ISO_8859_1);
    // The real user's id comes first, then the effective one's.
    return Integer.parseUnsignedInt(status.substring(status.indexOf("\nUid:")).split("\\s+", 5)[3]);
  }

  /**
   * Whoever can write any folder above a library can replace it. But a volume is only as open as
   * its container, and the mode of a folder that the user has named is theirs to judge.
   */
  private static void requirePrivate(Path folder, Path own, int user) throws IOException {
    for (Path step = folder; step != null; step = step.getParent()) {
      // In a sticky folder, such as /tmp, others cannot move what is ours.
      boolean mayBeOpen =
          !step.startsWith(own) && (isNamed() || (mode(step) & STICKY) != 0 || isMountPoint(step));
      if (!(mayBeOpen ? isOursOrRoots(step, user) : isPrivate(step, user))) {
        throw new IOException(step + " can be written by another user");
      }
    }
  }

  private static boolean isNamed() {
    return System.getProperty(PROPERTY) != null;
  }

  private static boolean isMountPoint(Path folder) throws IOException {
    // The fifth field, in which a space is escaped in octal.
    String field = new String(FileNames.encode(folder), ISO_8859_1).replace(" ", "\\040");
    return Files.readAllLines(Path.of("/proc/self/mountinfo"), ISO_8859_1).stream()
        .anyMatch(mount -> mount.split(" ", 6)[4].equals(field));
  }

  /**
   * Images for OpenShift, and volumes with an {@code fsGroup}, give the group the owner's rights.
   */
  private static boolean isPrivate(Path path, int user) throws IOException {
    int forbidden = isNamed() ? WRITABLE_BY_ALL : WRITABLE_BY_ALL | WRITABLE_BY_GROUP;
    return isOursOrRoots(path, user) && (mode(path) & forbidden) == 0;
  }

  private static boolean isOursOrRoots(Path path, int user) throws IOException {
    int owner = (Integer) Files.getAttribute(path, "unix:uid");
    return owner == user || owner == 0;
  }

  private static int mode(Path path) throws IOException {
    return (Integer) Files.getAttribute(path, "unix:mode");
  }

  private static boolean isComplete(Bundle bundle, Path folder, int user) throws IOException {
    for (Map.Entry<String, Long> file : bundle.sizesByFile().entrySet()) {
      if (!isIntact(folder.resolve(file.getKey()), file.getValue(), user)) {
        return false;
      }
    }
    return true;
  }

  private static boolean isIntact(Path file, long size, int user) throws IOException {
    return Files.isExecutable(file) && Files.size(file) == size && isPrivate(file, user);
  }

  /**
   * JVMs take turns by a lock, which dies with its holder. A file gets its name only when it is
   * whole and on disk, so a JVM that was killed leaves at most a partial file, which the next
   * overwrites.
   */
  private static void fill(Bundle bundle, Path folder, int user) throws IOException {
    try (FileChannel lock =
        FileChannel.open(folder.resolve("lock"), Set.of(CREATE, WRITE), PRIVATE)) {
      lock.lock();
      if (!Files.isExecutable(folder.resolve("lock"))) {
        throw new IOException("its file system is mounted noexec");
      }
      Path partial = folder.resolve("partial");
      for (Map.Entry<String, Long> file : bundle.sizesByFile().entrySet()) {
        Path target = folder.resolve(file.getKey());
        if (isIntact(target, file.getValue(), user)) {
          continue;
        }
        try (InputStream in = bundle.open(file.getKey());
            FileChannel out =
                FileChannel.open(partial, Set.of(CREATE, WRITE, TRUNCATE_EXISTING), PRIVATE)) {
          if (in.transferTo(Channels.newOutputStream(out)) != file.getValue()) {
            throw new IOException(
                file.getKey() + " has been altered in the jar, as resource filtering does");
          }
          out.force(true);
          Files.setPosixFilePermissions(partial, READABLE);
          Files.move(partial, target, StandardCopyOption.ATOMIC_MOVE);
        } finally {
          Files.deleteIfExists(partial);
        }
      }
    }
  }
}
