package dev.torchscope.bench;

import dev.torchscope.ModelOptions;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import java.nio.file.Path;
import java.util.function.Supplier;

/** The libraries under test. A JVM can hold only one of them. */
public enum Library {
  TORCHSCOPE,
  JAVACPP,
  JAVACPP_NO_POINTER_GC,
  DJL;

  /** A loaded model. Each calling thread asks it for a server of its own. */
  interface Loaded extends Supplier<Server> {}

  /** The whole request: Java arrays in, the call, the first output as a Java array, and release. */
  interface Server {
    float[] serve(Request request) throws Exception;
  }

  Loaded load(Path model) throws Exception {
    if (this == JAVACPP_NO_POINTER_GC) {
      System.setProperty("org.bytedeco.javacpp.noPointerGC", "true");
    }
    return switch (this) {
      // MiniLM's package looks up token ids, and the requests here are valid.
      case TORCHSCOPE ->
          torchscope(TorchModel.load(model, ModelOptions.defaults().withTrustedInputs(true)));
      case JAVACPP, JAVACPP_NO_POINTER_GC -> JavaCpp.load(model);
      case DJL -> Djl.load(model);
    };
  }

  private static Loaded torchscope(TorchModel model) {
    return () ->
        request -> {
          try (TensorScope scope = TensorScope.open()) {
            TorchValue result = model.forward(scope, request.arguments(scope));
            return (result.kind() == TorchValue.Kind.TUPLE ? result.get(0) : result)
                .asTensor()
                .toFloatArray();
          }
        };
  }
}
