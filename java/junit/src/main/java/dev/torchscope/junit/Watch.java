package dev.torchscope.junit;

import dev.torchscope.NativeMemory;
import dev.torchscope.NativeResource;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/** Notes the scopes and models that one running test is responsible for. */
final class Watch {
  private static final List<Watch> RUNNING = new CopyOnWriteArrayList<>();
  private static final int GRACE_MILLIS = 1000;

  private record Opened(NativeResource resource, List<StackTraceElement> stack, Thread thread) {}

  private final Method test;
  private final boolean parallel;
  private final Thread thread = Thread.currentThread();
  private final List<Opened> opened = new ArrayList<>();
  private final NativeMemory.Registration registration;
  private int pruneAt = 64;

  Watch(Method test, boolean parallel) {
    this.test = test;
    this.parallel = parallel;
    RUNNING.add(this);
    registration = NativeMemory.observe(this::note);
  }

  private void note(NativeResource resource) {
    List<StackTraceElement> stack = Arrays.asList(new Throwable().getStackTrace());
    if (stack.stream().anyMatch(frame -> frame.getMethodName().equals("<clinit>"))
        || !isResponsible(stack)) {
      return;
    }
    synchronized (opened) {
      if (opened.size() >= pruneAt) {
        opened.removeIf(old -> !old.resource().isOpen());
        pruneAt = 2 * opened.size() + 64;
      }
      opened.add(new Opened(resource, stack, Thread.currentThread()));
    }
  }

  private boolean isResponsible(List<StackTraceElement> stack) {
    if (!parallel) {
      return true;
    }
    // A waiting ForkJoin thread may run another test meanwhile, which is then the last to have
    // begun.
    List<Watch> onThread =
        RUNNING.stream().filter(watch -> watch.thread.equals(Thread.currentThread())).toList();
    if (!onThread.isEmpty()) {
      return onThread.get(onThread.size() - 1).equals(this);
    }
    return RUNNING.stream()
        .filter(watch -> stack.stream().anyMatch(watch::isInTest))
        .toList()
        .equals(List.of(this));
  }

  private boolean isInTest(StackTraceElement frame) {
    return frame.getClassName().equals(test.getDeclaringClass().getName())
        && (frame.getMethodName().equals(test.getName())
            || frame.getMethodName().startsWith("lambda$" + test.getName() + "$"));
  }

  /** Stops watching, and hands over what is still open. */
  List<Leak> finish() throws InterruptedException {
    registration.close();
    RUNNING.remove(this);
    // Another thread may be about to close its scope, as a server's is after it has replied.
    for (int waited = 0; waited < GRACE_MILLIS && isOpenElsewhere(); waited += 10) {
      Thread.sleep(10);
    }
    synchronized (opened) {
      List<Leak> suspects =
          opened.stream().flatMap(each -> Leak.of(each.resource(), each.stack()).stream()).toList();
      opened.clear();
      return suspects;
    }
  }

  private boolean isOpenElsewhere() {
    synchronized (opened) {
      return opened.stream()
          .anyMatch(each -> !each.thread().equals(thread) && each.resource().isOpen());
    }
  }
}
