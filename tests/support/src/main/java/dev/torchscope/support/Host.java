package dev.torchscope.support;

/** The machine that the tests run on. */
public final class Host {
  public static final boolean IS_ARM = System.getProperty("os.arch").equals("aarch64");

  /** How many times slower than a real one it is, for tests that repeat their work. */
  public static final int SLOWDOWN = Integer.getInteger("project.slowdown", 1);

  private Host() {}
}
