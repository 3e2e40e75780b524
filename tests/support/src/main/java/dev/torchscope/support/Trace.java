package dev.torchscope.support;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.NativeMemory;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.ToLongFunction;

/** Samples resident memory and malloc's bytes in use, ten times a second, while some work runs. */
public final class Trace {
  public record Sample(double seconds, long resident, long malloc, long threads) {}

  public final List<Sample> samples = new ArrayList<>();

  private Trace() {}

  public interface Work {
    void run() throws Exception;
  }

  public static Trace of(Work work) throws Exception {
    Trace trace = new Trace();
    long start = System.nanoTime();
    ScheduledExecutorService clock = Executors.newSingleThreadScheduledExecutor();
    Runnable sample =
        () ->
            trace.samples.add(
                new Sample(
                    (System.nanoTime() - start) / 1e9,
                    Gauges.resident(),
                    NativeMemory.mallocBytes(),
                    libraryThreads()));
    Future<?> sampling = clock.scheduleAtFixedRate(sample, 0, 100, TimeUnit.MILLISECONDS);
    try {
      work.run();
      assertThat(sampling.isDone()).as("sampling has failed").isFalse();
    } finally {
      clock.shutdown();
      assertThat(clock.awaitTermination(10, TimeUnit.SECONDS)).isTrue();
    }
    return trace;
  }

  /** The operating system's threads that the JVM did not start. */
  private static long libraryThreads() {
    return Gauges.status("Threads") - ManagementFactory.getThreadMXBean().getThreadCount();
  }

  public long highest(ToLongFunction<Sample> figure) {
    return samples.stream().mapToLong(figure).max().orElseThrow();
  }

  /** The mean over one quarter of the run, counted from 1. */
  public double mean(int quarter, ToLongFunction<Sample> figure) {
    return samples
        .subList((quarter - 1) * samples.size() / 4, quarter * samples.size() / 4)
        .stream()
        .mapToLong(figure)
        .average()
        .orElseThrow();
  }

  public void write(Path file) throws IOException {
    Files.write(
        file, samples.stream().map(sample -> sample.seconds() + "," + sample.resident()).toList());
  }
}
