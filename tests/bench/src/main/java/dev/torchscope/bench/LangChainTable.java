package dev.torchscope.bench;

import dev.langchain4j.data.segment.TextSegment;
import dev.langchain4j.model.embedding.EmbeddingModel;
import dev.langchain4j.model.embedding.onnx.allminilml6v2.AllMiniLmL6V2EmbeddingModel;
import dev.torchscope.support.Fixtures;
import example.TorchEmbeddingModel;
import java.io.IOException;
import java.nio.file.Files;
import java.util.Collections;
import java.util.List;

/** Times LangChain4j's in-process MiniLM against the example's, from texts to vectors. */
public final class LangChainTable {
  private LangChainTable() {}

  public static void main(String[] args) throws IOException {
    List<String> sentences =
        Files.readAllLines(
            Fixtures.root().resolve("tests/stress/src/test/resources/sentences.txt"));
    EmbeddingModel theirs = new AllMiniLmL6V2EmbeddingModel();
    System.out.println("| Work | LangChain4j | torchscope | Ratio |\n|---|--:|--:|--:|");
    try (var ours = new TorchEmbeddingModel(Fixtures.exported("recipes/all-MiniLM-L6-v2.pt2"))) {
      // The JVM's compilers would take a processor from the first row.
      for (int round = 0; round < 500; round++) {
        theirs.embed(sentences.getFirst());
        ours.embed(sentences.getFirst());
      }
      compare("One sentence", sentences.subList(0, 1), theirs, ours);
      compare(sentences.size() + " sentences", sentences, theirs, ours);
      String paragraph = String.join(" ", sentences.subList(0, 6));
      compare("8 paragraphs of 6 sentences", Collections.nCopies(8, paragraph), theirs, ours);
    }
  }

  private static void compare(
      String title, List<String> texts, EmbeddingModel theirs, EmbeddingModel ours) {
    List<TextSegment> segments = texts.stream().map(TextSegment::from).toList();
    Turns.compare(title, () -> theirs.embedAll(segments), () -> ours.embedAll(segments));
  }
}
