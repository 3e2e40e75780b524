package dev.torchscope.support;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** A child JVM on the tests' own class path. */
public final class Jvm {
  public final Process process;
  private final Path log;

  private Jvm(List<String> command, Map<String, String> environment) throws IOException {
    log = Files.createTempFile("torchscope-jvm", ".log");
    ProcessBuilder builder =
        new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile());
    builder.environment().putAll(environment);
    process = builder.start();
  }

  public static String java() {
    return Path.of(System.getProperty("java.home"), "bin", "java").toString();
  }

  /** A later {@code -cp} among the options replaces the tests' own. */
  public static List<String> command(List<String> options, Class<?> main, Object... arguments) {
    List<String> command =
        new ArrayList<>(List.of(java(), "-cp", System.getProperty("java.class.path")));
    System.getProperties().stringPropertyNames().stream()
        .filter(name -> name.startsWith("project."))
        .forEach(name -> command.add("-D" + name + "=" + System.getProperty(name)));
    command.addAll(List.of("-XX:+ErrorFileToStdout", "-XX:-CreateCoredumpOnCrash"));
    if (options.stream().noneMatch(option -> option.contains("-native-access="))) {
      command.add("--enable-native-access=ALL-UNNAMED");
    }
    command.addAll(options);
    command.add(main.getName());
    List.of(arguments).forEach(argument -> command.add(argument.toString()));
    return command;
  }

  public static Jvm start(List<String> command, Map<String, String> environment)
      throws IOException {
    return new Jvm(command, environment);
  }

  public static Jvm start(List<String> options, Class<?> main, Object... arguments)
      throws IOException {
    return start(command(options, main, arguments), Map.of());
  }

  public String output() {
    try {
      return Files.readString(log);
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  public String finish(int status) throws IOException, InterruptedException {
    return finish(status, Duration.ofMinutes(5));
  }

  /**
   * Checks that the JVM ends in time with this status and no crash, and returns what it printed.
   */
  public String finish(int status, Duration limit) throws IOException, InterruptedException {
    try {
      assertThat(process.waitFor(limit.toMillis(), TimeUnit.MILLISECONDS))
          .as(() -> "it hung:\n" + output())
          .isTrue();
      assertThat(process.exitValue()).as(this::output).isEqualTo(status);
      assertThat(output()).doesNotContain("A fatal error has been detected");
      return output();
    } finally {
      process.destroyForcibly();
      Files.delete(log);
    }
  }
}
