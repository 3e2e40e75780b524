package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Jvm;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Starts JVMs in the conditions that the loader has to cope with. */
class LoaderTest {
  private static final String SUCCESS = "[42]";

  @TempDir Path folder;

  @SuppressWarnings("restricted")
  public static void main(String[] args) {
    Stream.of(args).forEach(System::load);
    try (TorchModel model = TorchModel.compile("def forward(self, x): return x * 2");
        TensorScope scope = TensorScope.open()) {
      System.out.println(
          Arrays.toString(model.forward(scope, scope.scalar(21L)).asTensor().toLongArray()));
    }
  }

  private static Jvm start(String... options) throws IOException {
    return Jvm.start(List.of(options), LoaderTest.class);
  }

  private Jvm startWithEmptyCache() throws IOException {
    return start("-Dtorchscope.cache=" + folder);
  }

  private List<Path> files(String name) {
    try (Stream<Path> all = Files.walk(folder)) {
      return all.filter(file -> file.endsWith(name)).toList();
    } catch (IOException | UncheckedIOException changedMeanwhile) {
      return List.of();
    }
  }

  static String classPathWithout(String jar) {
    return Stream.of(System.getProperty("java.class.path").split(":"))
        .filter(entry -> !entry.contains(jar))
        .collect(Collectors.joining(":"));
  }

  static String jar(String name) {
    return Stream.of(System.getProperty("java.class.path").split(":"))
        .filter(entry -> entry.matches(".*/" + name + "-[\\d.-]+jar"))
        .findFirst()
        .orElseThrow();
  }

  @Test
  void survivesAKilledJvmThenJvmsThatStartTogetherThenADamagedFile() throws Exception {
    Jvm killed = startWithEmptyCache();
    Balanced.await(
        () -> files("partial").stream().anyMatch(file -> file.toFile().length() > 50_000_000));
    killed.process.destroyForcibly();
    killed.finish(137);

    for (Jvm together :
        List.of(startWithEmptyCache(), startWithEmptyCache(), startWithEmptyCache())) {
      assertThat(together.finish(0)).contains(SUCCESS);
    }
    assertThat(files("partial")).isEmpty();

    Path largest = files("libtorch_cpu.so").get(0);
    Object unpacked = Files.getAttribute(largest, "unix:ino");
    Files.writeString(files("libc10.so").get(0), "cut short");
    assertThat(startWithEmptyCache().finish(0)).contains(SUCCESS);
    assertThat(Files.getAttribute(largest, "unix:ino")).isEqualTo(unpacked);
  }

  @ParameterizedTest
  @ValueSource(strings = {"?", "/nonexistent", "/proc"})
  void fallsBackWhenTheHomeFolderIsAbsentOrReadOnly(String home) throws Exception {
    List<String> options =
        List.of(
            "-Duser.home=" + home,
            "-Djava.io.tmpdir=" + folder,
            "-Dtorchscope.libtorch=" + libtorch());
    assertThat(
            Jvm.start(Jvm.command(options, LoaderTest.class), Map.of("XDG_CACHE_HOME", ""))
                .finish(0))
        .contains(SUCCESS);
    assertThat(files("libtorchscope.so")).hasSize(1);
  }

  @Test
  void passesOverAFolderThatIsMountedNoexec() throws Exception {
    List<String> mount =
        List.of(
            "unshare",
            "--mount",
            "--map-root-user",
            "sh",
            "-c",
            "mount -t tmpfs -o noexec,mode=700 none \"$0\" && exec \"$@\"",
            folder.toString());
    Function<List<String>, List<String>> mounted =
        command -> Stream.concat(mount.stream(), command.stream()).toList();
    assumeTrue(
        new ProcessBuilder(mounted.apply(List.of("true"))).start().waitFor() == 0,
        "mounting is not allowed here");

    List<String> byDefault = Jvm.command(List.of(), LoaderTest.class);
    assertThat(
            Jvm.start(mounted.apply(byDefault), Map.of("XDG_CACHE_HOME", folder.toString()))
                .finish(0))
        .contains(SUCCESS);
    List<String> insisting = Jvm.command(List.of("-Dtorchscope.cache=" + folder), LoaderTest.class);
    assertThat(Jvm.start(mounted.apply(insisting), Map.of()).finish(1))
        .contains("noexec", "torchscope.cache");
  }

  @Test
  void passesOverAFolderThatOthersCanWrite() throws Exception {
    Files.setPosixFilePermissions(folder, PosixFilePermissions.fromString("rwxrwxrwx"));
    List<String> command = Jvm.command(List.of(), LoaderTest.class);
    assertThat(Jvm.start(command, Map.of("XDG_CACHE_HOME", folder.toString())).finish(0))
        .contains(SUCCESS);
    assertThat(files("libtorchscope.so")).isEmpty();
  }

  @Test
  void aNamedFolderMayBeOpenButTheLibrariesInItMayNot() throws Exception {
    Set<PosixFilePermission> open = PosixFilePermissions.fromString("rwxrwxrwx");
    Files.setPosixFilePermissions(folder, open);
    String[] options = {"-Dtorchscope.cache=" + folder, "-Dtorchscope.libtorch=" + libtorch()};
    assertThat(start(options).finish(0)).contains(SUCCESS);
    for (Path step = files("libtorchscope.so").get(0).getParent();
        !step.equals(folder);
        step = step.getParent()) {
      Set<PosixFilePermission> before = Files.getPosixFilePermissions(step);
      Files.setPosixFilePermissions(step, open);
      assertThat(start(options).finish(1)).contains(step + " can be written by another user");
      Files.setPosixFilePermissions(step, before);
    }
  }

  @Test
  void ignoresAnotherLibtorchOnTheLibraryPath() throws Exception {
    for (String name : List.of("libtorch.so", "libtorch_cpu.so", "libc10.so", "libgomp.so.1")) {
      Files.writeString(folder.resolve(name), "not a library");
    }
    List<String> command = Jvm.command(List.of(), LoaderTest.class);
    assertThat(Jvm.start(command, Map.of("LD_LIBRARY_PATH", folder.toString())).finish(0))
        .contains(SUCCESS);
  }

  @Test
  void eachFailureNamesTheFix() throws Exception {
    for (String system : List.of("Mac OS X", "Windows 11")) {
      assertThat(start("-Dos.name=" + system).finish(1))
          .contains("this is " + system, "docker run --rm -it -v \"${PWD}:/app\"");
    }
    assertThat(start("-cp", classPathWithout("torchscope-libtorch")).finish(1))
        .contains("dev.torchscope:torchscope-cpu", "torchscope.libtorch");
    assertThat(start("-Dtorchscope.libtorch=" + folder).finish(1))
        .contains("no libtorch_cpu.so in " + folder);

    Files.createFile(
        Files.createDirectories(folder.resolve("torch/lib")).resolve("libtorch_cpu.so"));
    Files.writeString(folder.resolve("torch/version.py"), "__version__ = '2.3.1+cu121'\n");
    assertThat(start("-Dtorchscope.libtorch=" + folder).finish(1))
        .contains("has libtorch 2.3.1", "Install torch==");

    Path another = Files.copy(libtorch().resolve("lib/libc10.so"), folder.resolve("libc10.so"));
    assertThat(Jvm.start(List.of(), LoaderTest.class, another).finish(1))
        .contains("another libtorch is in this process, from " + folder);
  }

  @Test
  void usesTheLibtorchThatTheEnvironmentNamesAndLogsOnRequest() throws Exception {
    List<String> command =
        Jvm.command(List.of("-cp", classPathWithout("torchscope-libtorch")), LoaderTest.class);
    assertThat(
            Jvm.start(
                    command,
                    Map.of("TORCHSCOPE_LIBTORCH", libtorch().toString(), "RUST_LOG", "debug"))
                .finish(0))
        .contains(SUCCESS, "DEBUG torchscope_runtime");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void runsOnTheClassPathAndTheModulePath(boolean asModule) throws Exception {
    String access = "--enable-native-access=" + (asModule ? "dev.torchscope" : "ALL-UNNAMED");
    List<String> options = new ArrayList<>();
    if (asModule) {
      String modules =
          String.join(
              ":", jar("torchscope"), jar("torchscope-cpu"), jar("torchscope-libtorch-linux-\\w+"));
      options.addAll(
          List.of(
              "-cp",
              classPathWithout("/libs/torchscope"),
              "-p",
              modules,
              "--add-modules=dev.torchscope,dev.torchscope.cpu"));
    }
    options.add("--illegal-native-access=deny");
    assertThat(Jvm.start(options, LoaderTest.class).finish(1))
        .contains("Start Java with " + access);
    options.add(access);
    assertThat(Jvm.start(options, LoaderTest.class).finish(0)).isEqualToIgnoringNewLines(SUCCESS);
  }

  private static Path libtorch() {
    return Path.of(System.getProperty("project.libtorch"));
  }
}
