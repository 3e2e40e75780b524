package dev.torchscope.bench;

import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;

/** Times calls beside one busy Java thread, in turns with the same calls on an idle machine. */
public final class NeighbourTable {
  private static final int TURNS = 8;
  private static final long TURN_NANOS = 1_000_000_000;

  private NeighbourTable() {}

  public static void main(String[] args) throws InterruptedException {
    System.out.println(
        "| Work | Idle | Median ÷ idle | 90th percentile ÷ idle |\n|---|--:|--:|--:|");
    for (Workload workload :
        List.of(
            Workload.IMAGE_512, Workload.RESNET_1, Workload.MINILM_1X32, Workload.MINILM_8X128)) {
      try (TorchModel model = TorchModel.load(Library.TORCHSCOPE.file(workload).orElseThrow());
          TensorScope scope = TensorScope.open()) {
        Object[] arguments = Request.parse(workload.requests().getFirst()).arguments(scope);
        Runnable call = () -> model.forward(scope, arguments).close();
        time(call, new ArrayList<>());
        List<Long> idle = new ArrayList<>();
        List<Long> beside = new ArrayList<>();
        for (int turn = 0; turn < TURNS; turn++) {
          time(call, idle);
          besideABusyThread(() -> time(call, beside));
        }
        double usual = Turns.percentile(idle, 50);
        System.out.printf(
            "| %s | %s | %s | %s |%n",
            workload.title(),
            PeerTable.time(usual),
            PeerTable.ratio(Turns.percentile(beside, 50) / usual),
            PeerTable.ratio(Turns.percentile(beside, 90) / usual));
      }
    }
  }

  private static void besideABusyThread(Runnable work) throws InterruptedException {
    AtomicBoolean isDone = new AtomicBoolean();
    Thread neighbour =
        new Thread(() -> {
          while (!isDone.get()) {}
        });
    neighbour.start();
    try {
      work.run();
    } finally {
      isDone.set(true);
      neighbour.join();
    }
  }

  private static void time(Runnable call, List<Long> nanos) {
    for (long start = System.nanoTime(); System.nanoTime() - start < TURN_NANOS; ) {
      long before = System.nanoTime();
      call.run();
      nanos.add(System.nanoTime() - before);
    }
  }
}
