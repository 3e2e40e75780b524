package example;

import ai.djl.huggingface.tokenizers.Encoding;
import ai.djl.huggingface.tokenizers.HuggingFaceTokenizer;
import dev.langchain4j.data.embedding.Embedding;
import dev.langchain4j.data.segment.TextSegment;
import dev.langchain4j.model.embedding.EmbeddingModel;
import dev.langchain4j.model.output.Response;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Gatherers;
import java.util.stream.Stream;

/** A sentence model from {@code ./dev export}, for LangChain4j. Threads can share it. */
public final class TorchEmbeddingModel implements EmbeddingModel, AutoCloseable {
  /** Enough for full batches, and far below the bound on a model's queue. */
  private static final int IN_FLIGHT = 32;

  private final TorchModel model;
  private final HuggingFaceTokenizer tokenizer;

  public TorchEmbeddingModel(Path file) throws IOException {
    model = TorchModel.load(file);
    try {
      tokenizer =
          HuggingFaceTokenizer.newInstance(
              new ByteArrayInputStream(model.extraFile("tokenizer.json")), Map.of());
    } catch (IOException | RuntimeException failure) {
      model.close();
      throw failure;
    }
  }

  @Override
  public Response<List<Embedding>> embedAll(List<TextSegment> segments) {
    return Response.from(
        segments.stream()
            .gather(Gatherers.windowFixed(IN_FLIGHT))
            .flatMap(window -> embedTogether(window).stream())
            .toList());
  }

  /** Each text is a call of its own. torchscope batches those that wait, with no padding. */
  private List<Embedding> embedTogether(List<TextSegment> segments) {
    try (TensorScope scope = TensorScope.open("embed")) {
      List<CompletableFuture<TorchValue>> vectors =
          segments.stream()
              .map(segment -> model.forwardAsync(scope, inputs(scope, segment.text())))
              .toList();
      return vectors.stream()
          .map(vector -> Embedding.from(vector.join().asTensor().toFloatArray()))
          .toList();
    }
  }

  private Object[] inputs(TensorScope scope, String text) {
    Encoding tokens = tokenizer.encode(text);
    return Stream.of(tokens.getIds(), tokens.getAttentionMask(), tokens.getTypeIds())
        .map(row -> scope.tensor(row, 1, row.length))
        .toArray();
  }

  @Override
  public void close() {
    tokenizer.close();
    model.close();
  }
}
