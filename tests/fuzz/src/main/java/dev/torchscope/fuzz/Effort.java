package dev.torchscope.fuzz;

import dev.torchscope.support.Host;
import java.util.stream.LongStream;

/** How much to try: a little in {@code ./dev check}, and a lot in {@code ./dev fuzz}. */
final class Effort {
  static final long FIRST_SEED = Long.getLong("project.seed", 0);

  private static final boolean IS_LONG = "long".equals(System.getProperty("project.fuzz"));

  private Effort() {}

  static int choose(int quick, int thorough) {
    return IS_LONG ? thorough : quick / Host.SLOWDOWN;
  }

  static LongStream seeds(int brief, int lengthy) {
    return LongStream.range(FIRST_SEED, FIRST_SEED + choose(brief, lengthy));
  }
}
