package dev.torchscope;

import jdk.jfr.FlightRecorder;
import org.jspecify.annotations.Nullable;

/** A load or a call, as JDK Flight Recorder gets to see it. */
interface Recording {
  /** A runtime image may lack the module. */
  boolean HAS_RECORDER = ModuleLayer.boot().findModule("jdk.jfr").isPresent();

  Recording NONE = _ -> {};

  /** Ends it, with null for success. */
  void end(@Nullable Throwable failure);

  static Recording ofLoad(String model, Device device) {
    return isWanted() ? Events.startLoad(model, device) : NONE;
  }

  static Recording ofCall(String model, String method) {
    return isWanted() ? Events.startCall(model, method) : NONE;
  }

  private static boolean isWanted() {
    return HAS_RECORDER && FlightRecorder.isInitialized();
  }
}
