package dev.torchscope.bench;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.nio.FloatBuffer;
import java.nio.LongBuffer;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** ONNX Runtime for Java. */
final class OnnxRuntime implements Library.Server {
  private final OrtEnvironment environment = OrtEnvironment.getEnvironment();
  private final OrtSession session;
  private final List<String> names;
  private final int steps;

  private OnnxRuntime(Path file, int steps, int threads) throws OrtException {
    try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
      options.setIntraOpNumThreads(threads);
      session = environment.createSession(file.toString(), options);
    }
    names = List.copyOf(session.getInputNames());
    this.steps = steps;
  }

  /** With 0 for {@code threads}, it chooses. */
  static Library.Loaded load(Path file, int steps, int threads) throws OrtException {
    if (!"1".equals(System.getenv("ORT_DISABLE_TELEMETRY"))) {
      throw new IllegalStateException("ONNX Runtime must run with ORT_DISABLE_TELEMETRY=1.");
    }
    OnnxRuntime shared = new OnnxRuntime(file, steps, threads);
    return () -> shared;
  }

  @Override
  public float[] serve(Request request) throws OrtException {
    Map<String, OnnxTensor> inputs = new HashMap<>();
    for (int i = 0; i < names.size(); i++) {
      Request.Input input = request.inputs().get(i);
      inputs.put(
          names.get(i),
          input.isTokens()
              ? OnnxTensor.createTensor(environment, LongBuffer.wrap(input.tokens), input.shape)
              : OnnxTensor.createTensor(environment, FloatBuffer.wrap(input.floats), input.shape));
    }
    OrtSession.Result result = session.run(inputs);
    float[] output = firstOutput(result);
    for (int step = 1; step < steps; step++) {
      try (OrtSession.Result before = result) {
        Map<String, OnnxTensor> next = new HashMap<>(inputs);
        for (int i = 1; i < names.size(); i++) {
          next.put(names.get(i), (OnnxTensor) before.get(i));
        }
        result = session.run(next);
      }
      output = firstOutput(result);
    }
    result.close();
    inputs.values().forEach(OnnxTensor::close);
    return output;
  }

  private static float[] firstOutput(OrtSession.Result result) {
    return ((OnnxTensor) result.get(0)).getFloatBuffer().array();
  }
}
