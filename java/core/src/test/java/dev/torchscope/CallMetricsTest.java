package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Gate;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import javax.management.JMException;
import javax.management.JMX;
import javax.management.ObjectName;
import jdk.jfr.consumer.RecordingFile;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class CallMetricsTest extends Balanced {
  private static final String NAME = "a,b=\"c\"\n*:${d}%s";
  private static final Duration PAUSE = Duration.ofMillis(150);

  private TorchModel sessions() {
    ModelOptions options = ModelOptions.defaults().withName(NAME).withMaxQueued(1);
    return own(TorchModel.load(Fixtures.path("sessions.pt"), options));
  }

  /**
   * Three calls succeed, of which one runs and one waits for {@link #PAUSE}. One fails and one is
   * refused.
   */
  private void serve(TorchModel model) throws InterruptedException {
    TorchValue session = model.forward(scope);
    assertThatThrownBy(() -> model.call(scope, "step"))
        .isInstanceOf(IllegalArgumentException.class);
    Gate gate = Gate.shut(scope);
    CompletableFuture<TorchValue> running = model.callAsync(scope, "step", session, gate.tensor());
    Gate.awaitCalls(model, 1, 0);
    CompletableFuture<TorchValue> queued = model.callAsync(scope, "step", session, gate.tensor());
    assertThat(model.callAsync(scope, "step", session, gate.tensor())).isCompletedExceptionally();
    Gate.awaitCalls(model, 1, 1);
    Thread.sleep(PAUSE);
    gate.open();
    CompletableFuture.allOf(running, queued).join();
  }

  @Test
  void countsEachCallOnce() throws InterruptedException {
    TorchModel model = sessions();
    serve(model);
    CallMetrics calls = model.metrics();
    assertThat(calls)
        .isEqualTo(
            new CallMetrics(
                NAME, 0, 0, 3, 1, 1, calls.waitingNanos(), 3, calls.runningNanos(), 0, 0));
    assertThat(List.of(calls.waitingNanos(), calls.runningNanos()))
        .allMatch(nanos -> nanos >= PAUSE.toNanos());
  }

  @Test
  void theFiguresOfANameLastWhileAModelHasIt() {
    TorchModel old = sessions();
    for (int call = 0; call < 100; call++) {
      old.forward(scope).close();
    }
    TorchModel swappedIn = sessions();
    old.close();
    assertThat(swappedIn.metrics().succeeded()).isEqualTo(100);
    swappedIn.close();
    assertThat(CallMetrics.all()).isEmpty();
  }

  @Test
  void theMxBeanHasThem() throws JMException {
    TorchModel model = sessions();
    model.forward(scope);
    try (var _ = NativeMemory.registerMXBean()) {
      NativeMemoryMXBean bean =
          JMX.newMXBeanProxy(
              ManagementFactory.getPlatformMBeanServer(),
              new ObjectName("dev.torchscope:type=NativeMemory"),
              NativeMemoryMXBean.class);
      assertThat(bean.getCalls()).containsExactly(model.metrics());
    }
  }

  @Test
  void flightRecorderSeesLoadsSlowCallsAndRefusals(@TempDir Path folder) throws Exception {
    Path file = folder.resolve("calls.jfr");
    try (jdk.jfr.Recording recording = new jdk.jfr.Recording()) {
      recording.start();
      serve(sessions());
      recording.dump(file);
    }
    assertThat(RecordingFile.readAllEvents(file))
        .filteredOn(event -> !event.hasField("method") || event.getString("method").equals("step"))
        .filteredOn(
            event -> !String.valueOf(event.getString("failure")).contains("IllegalArgument"))
        .extracting(
            event -> event.getEventType().getName(),
            event -> event.getString("model"),
            event -> event.getString("failure") != null)
        .containsExactlyInAnyOrder(
            tuple("dev.torchscope.Load", NAME, false),
            tuple("dev.torchscope.SlowCall", NAME, false),
            tuple("dev.torchscope.SlowCall", NAME, false),
            tuple("dev.torchscope.Refusal", NAME, true));
  }
}
