package dev.torchscope.stress;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.ModelOptions;
import dev.torchscope.Optimization;
import dev.torchscope.Precision;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/**
 * MiniLM on sentences, in each precision. Each line of the file has its tokenizer's ids, a tab, and
 * the text.
 */
@Tag("real")
class SentenceTest extends Balanced {
  private static final Path MODEL = Fixtures.exported("real_models/minilm-exported.pt2");
  private static final int WIDTH = 384;

  private final List<Object[]> sentences;

  SentenceTest() throws IOException {
    Path file = Fixtures.root().resolve("tests/stress/src/test/resources/sentences.txt");
    sentences = Files.readAllLines(file).stream().map(this::arguments).toList();
  }

  private Object[] arguments(String line) {
    long[] ids = Stream.of(line.split("\t", -1)[0].split(" ")).mapToLong(Long::parseLong).toArray();
    long[] mask = LongStream.of(ids).map(_ -> 1).toArray();
    return new Object[] {scope.tensor(ids, 1, ids.length), scope.tensor(mask, 1, ids.length)};
  }

  private TorchModel in(Precision precision) {
    return own(TorchModel.load(MODEL, ModelOptions.defaults().withPrecision(precision)));
  }

  private static float[] tokens(TorchValue result) {
    return result.get(0).asTensor().toFloatArray();
  }

  /** The sum over the tokens, which points the same way as their mean. */
  private double[] embed(TorchModel model, Object[] sentence) {
    float[] tokens = tokens(model.forward(scope, sentence));
    double[] sum = new double[WIDTH];
    IntStream.range(0, tokens.length).forEach(at -> sum[at % WIDTH] += tokens[at]);
    return sum;
  }

  private static double dot(double[] a, double[] b) {
    return IntStream.range(0, WIDTH).mapToDouble(at -> a[at] * b[at]).sum();
  }

  @ParameterizedTest
  @CsvSource({"BFLOAT16, 0.9999, 0.51", "INT8, 0.997, 0.4"})
  void anEmbeddingStaysCloseToLibtorchs(
      Precision precision, double leastCosine, double shareOfMemory) {
    TorchModel exact = own(Fixtures.load(MODEL, Optimization.NONE));
    TorchModel rounded = in(precision);
    double least = 1;
    for (Object[] sentence : sentences) {
      double[] a = embed(exact, sentence);
      double[] b = embed(rounded, sentence);
      least = Math.min(least, dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b)));
    }
    System.out.printf("%s: the least cosine is %.6f%n", precision, least);
    assertThat(least).isGreaterThan(leastCosine);
    assertThat((double) rounded.bytes() / exact.bytes()).isLessThan(shareOfMemory);
  }

  @ParameterizedTest
  @EnumSource
  void aSentenceHasTheSameBitsInABatch(Precision precision) {
    TorchModel model = in(precision);
    List<float[]> alone =
        sentences.stream().map(sentence -> tokens(model.forward(scope, sentence))).toList();
    List<CompletableFuture<TorchValue>> together =
        Collections.nCopies(10, sentences).stream()
            .flatMap(List::stream)
            .map(sentence -> model.forwardAsync(scope, sentence))
            .toList();
    for (int call = 0; call < together.size(); call++) {
      assertThat(tokens(together.get(call).join())).isEqualTo(alone.get(call % alone.size()));
    }
    assertThat(model.metrics().batches()).isPositive();
  }
}
