package dev.torchscope.fuzz;

import java.util.stream.LongStream;

/** How much to try: a little in {@code ./dev check}, and a lot in {@code ./dev fuzz}. */
final class Effort {
  static final long FIRST_SEED = Long.getLong("project.seed", 0);

  private static final boolean IS_LONG = "long".equals(System.getProperty("project.fuzz"));

  /** Under emulation, a short run is shorter by this factor. */
  private static final int SLOWDOWN = Integer.getInteger("project.slowdown", 1);

  private Effort() {}

  static int choose(int quick, int thorough) {
    return IS_LONG ? thorough : quick / SLOWDOWN;
  }

  static LongStream seeds(int brief, int lengthy) {
    return LongStream.range(FIRST_SEED, FIRST_SEED + choose(brief, lengthy));
  }
}
