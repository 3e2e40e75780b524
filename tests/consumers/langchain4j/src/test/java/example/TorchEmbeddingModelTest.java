package example;

import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.langchain4j.data.embedding.Embedding;
import dev.langchain4j.data.segment.TextSegment;
import dev.torchscope.junit.NoNativeLeaks;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;

@NoNativeLeaks
class TorchEmbeddingModelTest {
  @Test
  void givesTheVectorsOfSentenceTransformers() throws IOException {
    Path folder = Path.of(System.getenv("MODELS"));
    List<String> texts = Files.readAllLines(folder.resolve("Embed.arguments"));
    List<String> expected = Files.readAllLines(folder.resolve("Embed.expected"));
    try (var model = new TorchEmbeddingModel(folder.resolve("all-MiniLM-L6-v2.pt2"))) {
      assertEquals(384, model.dimension());
      List<Embedding> vectors =
          model.embedAll(texts.stream().map(TextSegment::from).toList()).content();
      for (int text = 0; text < texts.size(); text++) {
        String[] numbers = expected.get(text).replaceAll("[\\[\\]]", "").split(", ", -1);
        for (int i = 0; i < numbers.length; i++) {
          assertEquals(Float.parseFloat(numbers[i]), vectors.get(text).vector()[i], 1e-5);
        }
      }
    }
  }
}
