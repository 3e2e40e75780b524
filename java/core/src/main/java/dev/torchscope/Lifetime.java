package dev.torchscope;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.System.Logger.Level;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * The handle of a scope or model. If the collector finds its owner unclosed, it is reported and
 * closed. Tensors refer to their scope, so that cannot happen while one is in use.
 */
final class Lifetime implements Runnable {
  private static final Cleaner CLEANER = Cleaner.create();
  private static final Set<String> REPORTED_SITES = ConcurrentHashMap.newKeySet();

  final long handle;
  private final String kind;
  private final @Nullable String name;
  private final @Nullable Lifetime parent;
  private final Cleaner.@Nullable Cleanable cleanable;
  private volatile boolean closed;

  Lifetime(
      Object owner, long handle, String kind, @Nullable String name, @Nullable Lifetime parent) {
    this.handle = handle;
    this.kind = kind;
    this.name = name;
    this.parent = parent;
    // What has a parent is closed with it, whether or not the application still refers to it.
    this.cleanable = parent != null ? null : CLEANER.register(owner, this);
  }

  boolean isOpen() {
    return !closed && (parent == null || parent.isOpen());
  }

  long requireOpen() {
    if (!isOpen()) {
      throw new IllegalStateException(this + " is closed.");
    }
    return handle;
  }

  long bytes(Object owner) {
    try {
      return Native.bytesOf(requireOpen());
    } finally {
      Reference.reachabilityFence(owner);
    }
  }

  void close() {
    closed = true;
    Native.close(handle);
    if (cleanable != null) {
      cleanable.clean();
    }
  }

  @Override
  public void run() {
    if (closed) {
      return;
    }
    String site = new String(Native.siteOf(handle), UTF_8);
    long bytes = Native.bytesOf(handle);
    Native.close(handle);
    if (REPORTED_SITES.add(kind + site)) {
      String origin =
          site.isEmpty()
              ? "Call NativeMemory.trackAllSites(true) to see where it came from"
              : "It came from " + site;
      Text.log(
          Level.WARNING,
          "%s was never closed, and held %s until the collector found it. %s. Further leaks from there are not logged."
              .formatted(this, Text.size(bytes), origin));
    }
  }

  @Override
  public String toString() {
    return name == null ? "An unnamed scope" : kind + " " + Text.quoted(name);
  }
}
