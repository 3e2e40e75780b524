package dev.torchscope;

/** Entry points that only the library's build for tests has. The task {@code faults} loads that. */
final class TestHooks {
  private TestHooks() {}

  /**
   * Refuses the {@code nth} allocation from now, or none for 0. Returns whether the previous fault
   * was still pending.
   */
  static native boolean failAllocation(long nth);

  /** Panics inside the boundary, as if in a native method of {@code caller}. */
  static native void panic(Class<Native> caller);
}
