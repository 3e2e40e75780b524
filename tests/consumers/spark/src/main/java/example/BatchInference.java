package example;

import dev.torchscope.NativeMemory;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkFiles;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** Scores rows in batches, with one model in each executor process. */
public final class BatchInference {
  private static final int BATCH = 256;

  /** Static, so that an executor's tasks share it and Spark never serialises it. */
  private static TorchModel model;

  private BatchInference() {}

  public static void main(String[] args) {
    SparkConf settings =
        new SparkConf()
            .setAppName("batch-inference")
            .set("spark.scheduler.minRegisteredResourcesRatio", "1");
    try (JavaSparkContext spark = new JavaSparkContext(settings.set("spark.cores.max", "2"))) {
      spark.addFile(args[0]);
      String file = Path.of(args[0]).getFileName().toString();
      List<Float> rows = IntStream.range(0, 10_000).mapToObj(row -> (float) row).toList();
      double sum =
          spark
              .parallelize(rows, 16)
              .mapPartitions(part -> score(file, part))
              .mapToDouble(score -> score)
              .sum();

      // One slow task for each executor's one core reaches them all.
      Map<Long, Long> left =
          spark.parallelize(List.of(1, 2), 2).mapToPair(task -> closeModel()).collectAsMap();
      System.out.println("Sum " + sum + "; bytes outstanding by executor process: " + left);
      if (sum != 10_000 * 10_001 / 2 || !List.copyOf(left.values()).equals(List.of(0L, 0L))) {
        throw new IllegalStateException(
            "Expected the sum of 1 to 10,000, and two executors at 0 bytes");
      }
    }
  }

  private static Iterator<Float> score(String file, Iterator<Float> rows) {
    List<Float> scores = new ArrayList<>();
    FloatBuffer batch = FloatBuffer.allocate(BATCH);
    while (rows.hasNext()) {
      for (batch.clear(); batch.hasRemaining() && rows.hasNext(); ) {
        batch.put(rows.next());
      }
      try (TensorScope scope = TensorScope.open()) {
        for (float score :
            model(file).forward(scope, scope.tensor(batch.flip())).asTensor().toFloatArray()) {
          scores.add(score);
        }
      }
    }
    return scores.iterator();
  }

  private static synchronized TorchModel model(String file) {
    if (model == null) {
      model = TorchModel.load(Path.of(SparkFiles.get(file)));
    }
    return model;
  }

  private static synchronized Tuple2<Long, Long> closeModel() throws InterruptedException {
    if (model != null) {
      model.close();
      model = null;
    }
    Thread.sleep(2000);
    return new Tuple2<>(ProcessHandle.current().pid(), NativeMemory.outstandingBytes());
  }
}
