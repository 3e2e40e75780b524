package dev.torchscope.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;

/**
 * A process that serves one workload with one library, and sleeps between its turns.
 *
 * <p>Its arguments are a tiny model to start the library with, the real model, and the workload's
 * callers, round and steps. It reads requests up to an empty line. It prints the sum of the first
 * result's magnitudes, and the nanoseconds for loading and for three calls. Then it answers each
 * number of milliseconds with the nanoseconds that a request took in a turn of that length.
 */
final class Contestant implements AutoCloseable {
  private final Process process;
  private final PrintStream orders;
  private final BufferedReader replies;

  Contestant(List<String> command, List<String> requests, Object... arguments) throws IOException {
    List<String> all = new ArrayList<>(command);
    Stream.of(arguments).map(Object::toString).forEach(all::add);
    process = new ProcessBuilder(all).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    orders = new PrintStream(process.getOutputStream(), true, UTF_8);
    replies = process.inputReader(UTF_8);
    requests.forEach(orders::println);
    orders.println();
  }

  static Contestant start(Library library, Path model, Workload workload) throws IOException {
    return new Contestant(
        library.command(),
        workload.requests(),
        library.starter(),
        model,
        workload.callers(),
        workload.round(),
        workload.steps());
  }

  /** The numbers in its next line, or NaN for each of three if it has ended. */
  double[] reply() throws IOException {
    String line = replies.readLine();
    return Arrays.stream((line == null ? "NaN NaN NaN" : line).split(" ", -1))
        .mapToDouble(Double::parseDouble)
        .toArray();
  }

  double takeTurn(int millis) throws IOException {
    orders.println(millis);
    return reply()[0];
  }

  @Override
  public void close() {
    orders.close();
    process.onExit().join();
  }
}
