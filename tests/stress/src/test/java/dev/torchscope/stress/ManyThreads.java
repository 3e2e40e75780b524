package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.DType;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gauges;
import dev.torchscope.support.Threads;
import dev.torchscope.support.Trace;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;

/** Calls from many threads. ResNet-50 is held against the same from two. */
final class ManyThreads {
  private static final int CROWD = 200;

  private interface Callers {
    void call(int requests, IntConsumer request) throws Exception;
  }

  private ManyThreads() {}

  static void pool() throws Exception {
    compare(
        "200 pool threads",
        Scenarios.length(200, 1000),
        (count, request) -> Threads.run(Executors.newFixedThreadPool(CROWD), count, request));
  }

  /** Each thread makes one call, and fifty are alive at a time. */
  static void shortLived() throws Exception {
    compare(
        "short-lived threads",
        Scenarios.length(100, 2000),
        (count, request) ->
            Threads.run(
                Executors.newFixedThreadPool(50),
                count,
                index -> onNewThread(() -> request.accept(index))));
  }

  /** Tiny calls run on their callers' threads, where MKL keeps buffers for its matrix products. */
  static void tiny() throws Exception {
    ExecutorService crowd = Executors.newFixedThreadPool(CROWD);
    try (TorchModel model = Fixtures.load("mlp-scripted.pt")) {
      Runnable request =
          () ->
              Scenarios.requests(
                  3, scope -> model.forward(scope, scope.zeros(DType.FLOAT32, 16, 64)));
      IntStream.range(0, 2000).forEach(warmUp -> onNewThread(request));
      Gauges.assertFlat(
          "tiny calls from short-lived threads",
          10 * Gauges.MIB,
          () ->
              IntStream.range(0, Scenarios.length(5000, 50_000))
                  .forEach(i -> onNewThread(request)));
      Gauges.assertFlat(
          "tiny calls from 200 pool threads",
          50 * Gauges.MIB,
          () ->
              IntStream.range(0, 10 * CROWD)
                  .forEach(i -> CompletableFuture.runAsync(request, crowd).join()));
    } finally {
      crowd.shutdown();
    }
  }

  /** A lone caller runs a brief call itself. Its convolutions must leave nothing on that thread. */
  static void brief() throws Exception {
    try (ExecutorService crowd = Executors.newFixedThreadPool(CROWD);
        TorchModel model = Fixtures.load(Fixtures.IMAGE_SERVICE)) {
      Runnable request =
          () ->
              Scenarios.requests(
                  1, scope -> model.forward(scope, scope.zeros(DType.FLOAT32, 1, 4, 32, 32)));
      IntStream.range(0, CROWD).forEach(i -> crowd.execute(() -> {}));
      IntStream.range(0, 1000).forEach(warmUp -> request.run());
      Gauges.assertFlat(
          "brief calls from 200 pool threads",
          25 * Gauges.MIB,
          () ->
              IntStream.range(0, 5 * CROWD)
                  .forEach(i -> CompletableFuture.runAsync(request, crowd).join()));
    }
  }

  private static void onNewThread(Runnable work) {
    CompletableFuture.runAsync(work, task -> new Thread(task).start()).join();
  }

  static void virtual() throws Exception {
    ExecutorService executor = Executors.newVirtualThreadPerTaskExecutor();
    compare(
        "virtual threads",
        Scenarios.length(100, 10_000),
        (count, request) -> Threads.run(executor, count, request));
  }

  private static void compare(String what, int count, Callers many) throws Exception {
    try (TorchModel model = Scenarios.resNet();
        TensorScope shared = TensorScope.open()) {
      // One input for all, since what each waiting caller holds is the application's and not ours.
      Tensor image = shared.zeros(DType.FLOAT32, 1, 3, 224, 224);
      IntConsumer request = index -> Scenarios.requests(1, scope -> model.forward(scope, image));
      Callers two =
          (requests, each) -> Threads.run(Executors.newFixedThreadPool(2), requests, each);
      two.call(10, request);
      int few = Scenarios.length(30, 200);
      Trace before = Trace.of(() -> two.call(few, request));
      Trace after = Trace.of(() -> many.call(count, request));

      long memory = after.highest(Trace.Sample::resident) - before.highest(Trace.Sample::resident);
      double threads = after.mean(3, Trace.Sample::threads) - before.mean(3, Trace.Sample::threads);
      double throughput = (count / seconds(after)) / (few / seconds(before));
      System.out.printf(
          "%s: %+.0f MiB, %+.0f native threads, %.0f%% of the throughput%n",
          what, Gauges.mib(memory), threads, 100 * throughput);
      assertThat(memory).isLessThan(150 * Gauges.MIB);
      assertThat(threads).isLessThan(8.0 * Runtime.getRuntime().availableProcessors());
      // Speed is judged only at full length, where the machine's noise averages out.
      assertThat(100 * throughput).isGreaterThan(Scenarios.length(0, 90));
    }
  }

  private static double seconds(Trace trace) {
    return trace.samples.get(trace.samples.size() - 1).seconds();
  }
}
