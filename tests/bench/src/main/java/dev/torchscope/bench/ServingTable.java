package dev.torchscope.bench;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import dev.torchscope.CallCancelledException;
import dev.torchscope.DType;
import dev.torchscope.DeadlineExceededException;
import dev.torchscope.ScopeOptions;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Fixtures;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;
import java.util.function.DoubleSupplier;
import java.util.regex.Pattern;
import java.util.stream.DoubleStream;

/**
 * Measures a service under overload, among virtual threads and beside long calls. Takes a pattern
 * for the rows.
 */
public final class ServingTable {
  private static final int TURNS = 5;
  private static final Duration TURN = Duration.ofSeconds(4);
  private static final ScopeOptions TIMED =
      ScopeOptions.defaults().withTimeout(Duration.ofMillis(500));
  private static final String PRODUCTS =
      """
      def forward(self, turns):
          a = torch.ones(256, 256)
          for _ in range(int(turns)):
              a = torch.mm(a, a) / 256
          return a.sum()
      def short(self):
          return torch.ones(65536).sum()
      """;

  private final TorchModel model;
  private final Tensor input;

  private ServingTable(TorchModel model, Tensor input) {
    this.model = model;
    this.input = input;
  }

  public static void main(String[] args) {
    Pattern only = Pattern.compile(args.length == 0 ? "" : args[0]);
    System.out.println("| Load | Result |\n|---|---|");
    try (TensorScope scope = TensorScope.open();
        TorchModel resNet = TorchModel.load(Fixtures.exported("real_models/resnet50-scripted.pt"));
        TorchModel products = TorchModel.compile(PRODUCTS)) {
      ServingTable images = new ServingTable(resNet, scope.zeros(DType.FLOAT32, 1, 3, 224, 224));
      if (only.matcher("overload").find()) {
        images.overload("ResNet-50");
        new ServingTable(products, scope.scalar(20L)).overload("A loop of matrix products");
      }
      if (only.matcher("virtual").find()) {
        images.virtualThreads();
      }
      if (only.matcher("short").find()) {
        besideLongCalls("another method", (model, request) -> model.call(request, "short"));
        besideLongCalls(
            "the same method and input size",
            (model, request) -> model.forward(request, request.scalar(0L)));
      }
    }
  }

  /** Requests come at a fixed rate, whatever becomes of earlier ones. */
  private void overload(String title) {
    long gap = (long) (1e9 / (10 * capacity()));
    double share =
        shareOfCapacity(() -> {
          try (Callers callers = new Callers(Executors.newVirtualThreadPerTaskExecutor())) {
            callers.start(
                1,
                () -> {
                  for (long due = System.nanoTime(); callers.isOpen(); due += gap) {
                    if (due > System.nanoTime()) {
                      // Waking for each request would take a share of the processors that is not
                      // the service's.
                      LockSupport.parkNanos(
                          Math.max(due - System.nanoTime(), MILLISECONDS.toNanos(5)));
                    }
                    callers.threads.execute(() -> call(TIMED));
                  }
                });
            return successesPerSecond();
          }
        });
    System.out.printf(
        "| %s, at ten times its capacity with 500 ms timeouts | Successes are %.0f%% of capacity"
            + " |%n",
        title, 100 * share);
  }

  private void virtualThreads() {
    List<Long> lateness = new ArrayList<>();
    double share =
        shareOfCapacity(() -> {
          try (Callers callers = new Callers(Executors.newVirtualThreadPerTaskExecutor())) {
            callers.repeat(10_000, () -> call(ScopeOptions.defaults()));
            while (model.metrics().queued() < 9_900) {
              pause(Duration.ofMillis(10));
            }
            callers.repeat(
                1,
                () -> {
                  long due = System.nanoTime() + MILLISECONDS.toNanos(10);
                  LockSupport.parkNanos(due - System.nanoTime());
                  if (callers.isOpen()) {
                    lateness.add(System.nanoTime() - due);
                  }
                });
            return successesPerSecond();
          }
        });
    System.out.printf(
        "| ResNet-50 from 10,000 virtual threads | %.0f%% of capacity. A 10 ms heartbeat on another"
            + " is at most %s late |%n",
        100 * share, PeerTable.time(Turns.percentile(lateness, 100)));
  }

  private static void besideLongCalls(String title, BiConsumer<TorchModel, TensorScope> shortCall) {
    List<Long> nanos = new ArrayList<>();
    for (int turn = 0; turn < TURNS; turn++) {
      try (TorchModel model = TorchModel.compile(PRODUCTS);
          TensorScope scope = TensorScope.open();
          Callers callers = new Callers(Executors.newCachedThreadPool())) {
        callers.repeat(20, () -> model.forward(scope, scope.scalar(100_000L)));
        for (int call = 0; call < 200; call++) {
          pause(Duration.ofMillis(5));
          long start = System.nanoTime();
          shortCall.accept(model, scope);
          nanos.add(System.nanoTime() - start);
        }
      }
    }
    System.out.printf(
        "| A short call of %s, beside twenty long first calls | %s at the median, %s at the 99th"
            + " percentile |%n",
        title,
        PeerTable.time(Turns.percentile(nanos, 50)),
        PeerTable.time(Turns.percentile(nanos, 99)));
  }

  /** The median over turns with {@link #capacity}, as the machine's speed drifts. */
  private double shareOfCapacity(DoubleSupplier throughput) {
    return DoubleStream.generate(() -> throughput.getAsDouble() / capacity())
        .limit(TURNS)
        .sorted()
        .toArray()[TURNS / 2];
  }

  /** Calls a second from one platform thread for each processor. */
  private double capacity() {
    try (Callers callers = new Callers(Executors.newCachedThreadPool())) {
      callers.repeat(
          Runtime.getRuntime().availableProcessors(), () -> call(ScopeOptions.defaults()));
      return successesPerSecond();
    }
  }

  private double successesPerSecond() {
    pause(Duration.ofSeconds(1));
    long before = model.metrics().succeeded();
    long start = System.nanoTime();
    pause(TURN);
    return (model.metrics().succeeded() - before) * 1e9 / (System.nanoTime() - start);
  }

  private void call(ScopeOptions options) {
    try (TensorScope request = TensorScope.open(options)) {
      model.forward(request, input);
    } catch (DeadlineExceededException | CallCancelledException expected) {
      // The model's metrics have counted it.
    }
  }

  private static void pause(Duration duration) {
    try {
      Thread.sleep(duration);
    } catch (InterruptedException interrupt) {
      throw new IllegalStateException(interrupt);
    }
  }

  /** Threads that are interrupted when this is closed. */
  private record Callers(ExecutorService threads) implements AutoCloseable {
    boolean isOpen() {
      return !threads.isShutdown();
    }

    void start(int count, Runnable work) {
      for (int thread = 0; thread < count; thread++) {
        var _ = threads.submit(work);
      }
    }

    void repeat(int count, Runnable work) {
      start(
          count,
          () -> {
            while (isOpen()) {
              work.run();
            }
          });
    }

    @Override
    public void close() {
      threads.shutdownNow();
      threads.close();
    }
  }
}
