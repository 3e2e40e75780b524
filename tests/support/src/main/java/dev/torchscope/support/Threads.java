package dev.torchscope.support;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.IntConsumer;

/** Runs work on several threads, and passes its failures on. */
public final class Threads {
  private Threads() {}

  /** Gives each of {@code count} threads its index. */
  public static void run(int count, IntConsumer work)
      throws InterruptedException, ExecutionException {
    run(Executors.newFixedThreadPool(count), count, work);
  }

  /** Runs {@code count} tasks, then shuts the executor down. */
  public static void run(ExecutorService executor, int count, IntConsumer work)
      throws InterruptedException, ExecutionException {
    try {
      List<Future<?>> tasks = new ArrayList<>();
      for (int i = 0; i < count; i++) {
        int index = i;
        tasks.add(executor.submit(() -> work.accept(index)));
      }
      for (Future<?> task : tasks) {
        task.get();
      }
    } finally {
      executor.shutdownNow();
    }
  }
}
