package dev.torchscope.bench;

import dev.torchscope.ModelOptions;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Jvm;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;

/** The libraries under test, each with the form of model that it runs. */
enum Library {
  TORCHSCOPE("torchscope", "-exported.pt2"),
  ONNX_RUNTIME("ONNX Runtime", ".onnx"),
  OPENVINO("OpenVINO", ".onnx"),
  TORCHSCOPE_SCRIPT("torchscope, TorchScript", "-scripted.pt", "-traced.pt"),
  JAVACPP("JavaCPP", "-scripted.pt", "-traced.pt"),
  JAVACPP_NO_POINTER_GC("JavaCPP, noPointerGC", "-scripted.pt", "-traced.pt"),
  DJL("DJL", "-scripted.pt", "-traced.pt"),
  CPP("bare C++", "-scripted.pt", "-traced.pt"),
  TORCHSCOPE_PACKAGE("torchscope, package", "-package.pt2"),
  CPP_PACKAGE("bare C++, package", "-package.pt2");

  final String title;

  @SuppressWarnings("ImmutableEnumChecker") // Never changed.
  private final String[] endings;

  Library(String title, String... endings) {
    this.title = title;
    this.endings = endings;
  }

  /** A loaded model. Each calling thread asks it for a server of its own. */
  interface Loaded extends Supplier<Server> {}

  /** The whole request: Java arrays in, the call, the first output as a Java array, and release. */
  interface Server {
    float[] serve(Request request) throws Exception;
  }

  Optional<Path> file(Workload workload) {
    return workload.file(endings);
  }

  /** A tiny model that gets the library started. */
  Path starter() {
    return file(Workload.of("", "add_one", "")).orElse(Fixtures.path("add_one-scripted.pt"));
  }

  /** The start of the command for a {@link Contestant}. */
  List<String> command() {
    return switch (this) {
      case OPENVINO -> python("open_vino.py");
      case CPP, CPP_PACKAGE -> List.of(System.getProperty("project.stock"));
      default ->
          Jvm.command(
              List.of("-Xms1g", "-Xmx2g", "-XX:+AlwaysPreTouch"), JvmContestant.class, name());
    };
  }

  static List<String> python(String script) {
    Path folder = Path.of(System.getProperty("project.root"), "tests/bench/src/main/python");
    return List.of(System.getProperty("project.python"), "-B", folder.resolve(script).toString());
  }

  Loaded load(Path model, int steps) throws Exception {
    return switch (this) {
      case ONNX_RUNTIME -> OnnxRuntime.load(model, steps, 0);
      case JAVACPP, JAVACPP_NO_POINTER_GC -> {
        System.setProperty("org.bytedeco.javacpp.noPointerGC", String.valueOf(this != JAVACPP));
        yield JavaCpp.load(model);
      }
      case DJL -> Djl.load(model);
      // MiniLM's package looks up token ids, and the requests here are valid.
      case TORCHSCOPE_PACKAGE ->
          torchscope(
              TorchModel.load(model, ModelOptions.defaults().withTrustedInputs(true)), steps);
      case TORCHSCOPE, TORCHSCOPE_SCRIPT -> torchscope(TorchModel.load(model), steps);
      case OPENVINO, CPP, CPP_PACKAGE ->
          throw new IllegalStateException(title + " is no JVM library.");
    };
  }

  static Loaded torchscope(TorchModel model, int steps) {
    return () ->
        request -> {
          try (TensorScope scope = TensorScope.open()) {
            Object[] arguments = request.arguments(scope);
            TorchValue result = model.forward(scope, arguments);
            float[] output = firstOutput(result);
            for (int step = 1; step < steps; step++) {
              TorchValue before = result;
              result = model.forward(scope, arguments[0], before.get(1), before.get(2));
              before.close();
              output = firstOutput(result);
            }
            return output;
          }
        };
  }

  private static float[] firstOutput(TorchValue result) {
    return (result.kind() == TorchValue.Kind.TENSOR ? result : result.asList().getFirst())
        .asTensor()
        .toFloatArray();
  }
}
