package dev.torchscope.support;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.NativeMemory;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** Readings of this process that owe nothing to our own ledger. */
public final class Gauges {
  public static final long MIB = 1 << 20;

  private Gauges() {}

  /** A number from /proc/self/status. */
  public static long status(String field) {
    try {
      String status = Files.readString(Path.of("/proc/self/status"));
      return Long.parseLong(
          status.substring(status.indexOf("\n" + field + ":")).split("\\s+", 4)[2]);
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  public static long resident() {
    return status("VmRSS") * 1024;
  }

  /**
   * Checks that {@code work} adds less than {@code most} to resident memory and to malloc's bytes
   * in use.
   */
  public static void assertFlat(String what, long most, Runnable work) {
    long resident = resident();
    long malloc = NativeMemory.mallocBytes();
    work.run();
    long residentGrowth = resident() - resident;
    long mallocGrowth = NativeMemory.mallocBytes() - malloc;
    System.out.printf(
        "%s: resident %+.1f MiB, malloc %+.1f MiB%n", what, mib(residentGrowth), mib(mallocGrowth));
    assertThat(residentGrowth).as("resident growth").isLessThan(most);
    assertThat(mallocGrowth).as("malloc growth").isLessThan(most);
  }

  public static double mib(long bytes) {
    return bytes / (double) MIB;
  }
}
