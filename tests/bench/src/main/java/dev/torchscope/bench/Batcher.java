package dev.torchscope.bench;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;

/** What users write in front of a library: a queue whose sentences are padded into one request. */
final class Batcher implements Library.Server {
  private record Waiting(long length, CompletableFuture<float[]> result) {}

  private final BlockingQueue<Waiting> queue = new LinkedBlockingQueue<>();

  Batcher(Library.Server library) {
    Thread.ofPlatform().daemon().start(() -> dispatch(library));
  }

  @Override
  public float[] serve(Request request) throws Exception {
    Waiting waiting = new Waiting(request.inputs().getFirst().shape[1], new CompletableFuture<>());
    queue.put(waiting);
    return waiting.result.get();
  }

  private void dispatch(Library.Server library) {
    List<Waiting> batch = new ArrayList<>();
    while (true) {
      try {
        batch.add(queue.take());
        queue.drainTo(batch);
        long longest = batch.stream().mapToLong(Waiting::length).max().orElseThrow();
        float[] all = library.serve(Request.parse(Workload.sentences(batch.size(), (int) longest)));
        batch.forEach(waiting -> waiting.result.complete(all));
      } catch (Exception failure) {
        batch.forEach(waiting -> waiting.result.completeExceptionally(failure));
      }
      batch.clear();
    }
  }
}
