package dev.torchscope;

import jdk.jfr.Category;
import jdk.jfr.Description;
import jdk.jfr.Event;
import jdk.jfr.Label;
import jdk.jfr.Name;
import jdk.jfr.Threshold;
import org.jspecify.annotations.Nullable;

/** The events for JDK Flight Recorder. Reach them through {@link Recording}. */
final class Events {
  private Events() {}

  @Category("torchscope")
  abstract static class ModelEvent extends Event {
    @Label("Model")
    protected @Nullable String model;

    @Label("Failure")
    protected @Nullable String failure;

    final void commitFor(String model, @Nullable Throwable failure) {
      if (shouldCommit()) {
        this.model = model;
        this.failure = failure == null ? null : failure.toString();
        commit();
      }
    }
  }

  @Name("dev.torchscope.Load")
  @Label("Model Load")
  static final class Load extends ModelEvent {
    @Label("Device")
    @Nullable String device;
  }

  @Name("dev.torchscope.SlowCall")
  @Label("Slow Model Call")
  @Description("A call's whole time, with its wait")
  @Threshold("100 ms")
  static final class SlowCall extends ModelEvent {
    @Label("Method")
    @Nullable String method;
  }

  @Name("dev.torchscope.Refusal")
  @Label("Refused Model Call")
  @Description("A call that a full queue, a deadline or a memory limit ended")
  static final class Refusal extends ModelEvent {
    @Label("Method")
    @Nullable String method;
  }

  static Recording startLoad(String model, Device device) {
    Load load = new Load();
    load.device = device.toString();
    load.begin();
    return failure -> {
      load.end();
      load.commitFor(model, failure);
    };
  }

  static Recording startCall(String model, String method) {
    SlowCall call = new SlowCall();
    call.method = method;
    call.begin();
    return failure -> {
      call.end();
      call.commitFor(model, failure);
      if (failure instanceof OverloadedException
          || failure instanceof DeadlineExceededException
          || failure instanceof MemoryLimitException) {
        Refusal refusal = new Refusal();
        refusal.method = method;
        refusal.commitFor(model, failure);
      }
    };
  }
}
