package example;

import dev.torchscope.ModelHolder;
import dev.torchscope.TorchModel;
import dev.torchscope.micrometer.NativeMemoryMetrics;
import java.nio.file.Path;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;

@SpringBootApplication
public class ImageService {
  public static void main(String[] args) {
    SpringApplication.run(ImageService.class, args);
  }

  /** Spring closes it, and with it the model, at shutdown. */
  @Bean
  ModelHolder model(@Value("${model}") String file) {
    return new ModelHolder(TorchModel.load(Path.of(file)));
  }

  @Bean
  NativeMemoryMetrics nativeMemoryMetrics() {
    return new NativeMemoryMetrics();
  }
}
