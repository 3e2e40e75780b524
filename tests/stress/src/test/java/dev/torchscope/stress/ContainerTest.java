package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.torchscope.DType;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Jvm;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Runs as a user with no home and no entry in /etc/passwd, as a hardened pod does. */
class ContainerTest {
  private static final List<String> AS_STRANGER =
      List.of("setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", "--no-new-privs");
  private static final String SUCCESS = "[4000000.0]";

  /** What an image would hold: the jars, and libraries that root has unpacked. */
  @TempDir static Path image;

  /** The program in the image. It has no test library. */
  static final class Program {
    private Program() {}

    public static void main(String[] args) {
      String source = "def forward(self, x): return (x + 1).sum()";
      try (TorchModel model = TorchModel.compile(source);
          TensorScope scope = TensorScope.open()) {
        if (args.length > 0) {
          // Leaves one thread for the call, and none for its team.
          leaveOneThread();
        }
        float[] sum =
            model.forward(scope, scope.zeros(DType.FLOAT32, 4_000_000)).asTensor().toFloatArray();
        System.out.println(Arrays.toString(sum));
      }
    }

    private static void leaveOneThread() {
      List<Thread> threads = new ArrayList<>();
      try {
        while (true) {
          Thread thread = new Thread(LockSupport::park);
          thread.setDaemon(true);
          thread.start();
          threads.add(thread);
        }
      } catch (OutOfMemoryError limitReached) {
        LockSupport.unpark(threads.get(0));
        LockSupport.parkNanos(500_000_000);
      }
    }
  }

  @BeforeAll
  static void buildImage() throws Exception {
    assumeTrue(succeeds(AS_STRANGER, "true"), "changing the user is not allowed here");
    Files.setPosixFilePermissions(image, PosixFilePermissions.fromString("rwxr-xr-x"));
    for (String name : List.of("torchscope", "torchscope-libtorch-linux-\\w+")) {
      Path jar = Path.of(LoaderTest.jar(name));
      Files.copy(jar, image.resolve(jar.getFileName()));
    }
    String file = Program.class.getName().replace('.', '/') + ".class";
    Files.createDirectories(image.resolve(file).getParent());
    Files.copy(Program.class.getResourceAsStream("/" + file), image.resolve(file));
    List<String> secretive = List.of("sh", "-c", "umask 077 && exec \"$@\"", "sh");
    assertThat(run(secretive, List.of(unpackedByRoot()))).contains(SUCCESS);
  }

  private static String unpackedByRoot() {
    return "-Dtorchscope.cache=" + image.resolve("opt/torchscope");
  }

  @Test
  void startsFromLibrariesThatRootUnpacked() throws Exception {
    assertThat(run(AS_STRANGER, List.of(unpackedByRoot()))).contains(SUCCESS);
  }

  @Test
  void startsWithAnEmptyDirAsTheOnlyWritableFolder() throws Exception {
    Path volume = Files.createDirectory(image.resolve("volume"));
    String mounts =
        "mount -t tmpfs -o mode=777 none \"$0\" && mount -t tmpfs -o ro none /var/tmp && exec"
            + " \"$@\"";
    List<String> pod =
        new ArrayList<>(List.of("unshare", "--mount", "sh", "-c", mounts, volume.toString()));
    assumeTrue(succeeds(pod, "true"), "mounting is not allowed here");
    pod.addAll(AS_STRANGER);
    assertThat(run(pod, List.of("-Djava.io.tmpdir=" + volume))).contains(SUCCESS);
  }

  @Test
  void refusesAFolderThatAnotherUserOwns() throws Exception {
    Path planted =
        Files.setAttribute(Files.createDirectory(image.resolve("planted")), "unix:uid", 12345);
    assertThat(Jvm.start(List.of("-Dtorchscope.cache=" + planted), LoaderTest.class).finish(1))
        .contains(planted + " can be written by another user");
  }

  @Test
  void survivesALimitOnThreads() throws Exception {
    List<String> limited = new ArrayList<>(AS_STRANGER);
    limited.addAll(List.of("prlimit", "--nproc=60"));
    List<String> fixedThreads =
        List.of("-XX:+UseSerialGC", "-XX:-UseDynamicNumberOfCompilerThreads", unpackedByRoot());
    assertThat(run(limited, fixedThreads, "crowded")).contains(SUCCESS);
  }

  private static String run(List<String> wrapper, List<String> options, Object... arguments)
      throws Exception {
    List<String> all = new ArrayList<>(List.of("-cp", image + "/*:" + image));
    all.addAll(options);
    List<String> java = Jvm.command(all, Program.class, arguments);
    return Jvm.start(
            Stream.concat(wrapper.stream(), java.stream()).toList(), Map.of("XDG_CACHE_HOME", ""))
        .finish(0);
  }

  private static boolean succeeds(List<String> wrapper, String command)
      throws InterruptedException {
    try {
      return new ProcessBuilder(Stream.concat(wrapper.stream(), Stream.of(command)).toList())
              .start()
              .waitFor()
          == 0;
    } catch (IOException notInstalled) {
      return false;
    }
  }
}
