package dev.torchscope;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Consumer;

/**
 * Records which line of the application made a handle. A stack walk costs more than a tiny call.
 */
final class Sites {
  private static final long ALWAYS_FROM_BYTES = 256 << 10;
  private static final int ONE_IN = 512;
  private static final StackWalker STACK =
      StackWalker.getInstance(StackWalker.Option.RETAIN_CLASS_REFERENCE);

  static final List<Consumer<NativeResource>> OBSERVERS = new CopyOnWriteArrayList<>();

  static volatile boolean trackAll = Boolean.getBoolean("torchscope.trackAllSites");

  /** A short program gets every site. Threads may lose updates to this, which does no harm. */
  private static int firstHandlesLeft = 2000;

  private Sites() {}

  /** Records the site of large, early and randomly chosen handles. */
  static void sample(long handle, long bytes) {
    if (firstHandlesLeft > 0) {
      firstHandlesLeft--;
    } else if (bytes < ALWAYS_FROM_BYTES
        && !trackAll
        && OBSERVERS.isEmpty()
        && ThreadLocalRandom.current().nextInt(ONE_IN) != 0) {
      return;
    }
    STACK
        .walk(frames ->
            frames.filter(frame -> isTheApplications(frame.getDeclaringClass())).findFirst())
        .ifPresent(frame -> Native.setSite(handle, frame.toString().getBytes(UTF_8)));
  }

  /** Tells the observers of a new scope or model, which is closed if one of them throws. */
  static <T extends NativeResource> T announce(T resource) {
    return announce(resource, () -> {});
  }

  /** The same, after {@code first}. */
  static <T extends NativeResource> T announce(T resource, Runnable first) {
    try {
      first.run();
      OBSERVERS.forEach(observer -> observer.accept(resource));
      return resource;
    } catch (RuntimeException | Error failure) {
      resource.close();
      throw failure;
    }
  }

  private static boolean isTheApplications(Class<?> type) {
    boolean isOurs =
        type.getPackageName().equals(Sites.class.getPackageName())
            && type.getProtectionDomain().equals(Sites.class.getProtectionDomain());
    return !isOurs && type.getClassLoader() != null;
  }
}
