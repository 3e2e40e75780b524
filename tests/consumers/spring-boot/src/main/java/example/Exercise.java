package example;

import dev.torchscope.ModelHolder;
import dev.torchscope.NativeMemory;
import dev.torchscope.TorchModel;
import java.nio.file.Path;
import java.util.stream.IntStream;
import org.springframework.boot.CommandLineRunner;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.http.MediaType;
import org.springframework.stereotype.Component;
import org.springframework.util.Assert;
import org.springframework.web.client.RestClient;

/** Sends the service 200 requests over loopback, swaps the model half way, and stops it. */
@Component
@ConditionalOnProperty("exercise-with")
class Exercise implements CommandLineRunner {
  private final ConfigurableApplicationContext application;
  private final ModelHolder model;

  Exercise(ConfigurableApplicationContext application, ModelHolder model) {
    this.application = application;
    this.model = model;
  }

  @Override
  public void run(String... args) {
    RestClient client = RestClient.create("http://127.0.0.1:" + setting("local.server.port"));
    int tooLarge =
        post(client, 1500).exchange((request, response) -> response.getStatusCode().value());
    Assert.state(tooLarge == 413, "An oversized image was not refused");

    IntStream.range(0, 200)
        .parallel()
        .forEach(i -> {
          if (i == 100) {
            model.swap(TorchModel.load(Path.of(setting("exercise-with"))));
          }
          int side = 32 + i % 64;
          Assert.state(
              post(client, side).retrieve().body(byte[].class).length == side * side * 4,
              "Wrong size");
        });
    // The second model adds one, which turns black into white.
    Assert.state(
        post(client, 1).retrieve().body(byte[].class)[0] == (byte) 255,
        "The model was not swapped");
    expectMetric(client, "torchscope.memory.scoped", 0);
    // Two for each request that was answered, and one for the oversized image.
    expectMetric(client, "torchscope.calls.succeeded?tag=model:pixels", 2 * 201 + 1);

    application.close();
    Assert.state(NativeMemory.outstandingBytes() == 0, NativeMemory.report()::toString);
    System.out.println("200 requests and a swap; 0 bytes outstanding");
  }

  private static void expectMetric(RestClient client, String name, double value) {
    String metric = client.get().uri("/actuator/metrics/" + name).retrieve().body(String.class);
    Assert.state(metric.contains("\"value\":" + value), metric);
  }

  private static RestClient.RequestHeadersSpec<?> post(RestClient client, int side) {
    return client
        .post()
        .uri("/enhance?height={side}&width={side}", side, side)
        .contentType(MediaType.APPLICATION_OCTET_STREAM)
        .body(new byte[side * side * 4]);
  }

  private String setting(String name) {
    return application.getEnvironment().getRequiredProperty(name);
  }
}
