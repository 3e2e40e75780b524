package dev.torchscope.bench;

import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.inference.Predictor;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.translate.NoBatchifyTranslator;
import ai.djl.translate.TranslatorContext;
import java.io.IOException;
import java.nio.file.Path;

/**
 * DJL, with a predictor for each thread. Its predictors turn gradients off and free each request.
 */
final class Djl implements NoBatchifyTranslator<Request, float[]> {
  private Djl() {}

  static Library.Loaded load(Path file) throws IOException, MalformedModelException {
    if (!"true".equals(System.getenv("OPT_OUT_TRACKING"))
        || !"true".equals(System.getenv("DJL_OFFLINE"))) {
      throw new IllegalStateException(
          "DJL must run with OPT_OUT_TRACKING=true and DJL_OFFLINE=true.");
    }
    Model model = Model.newInstance("model", "PyTorch");
    model.load(file);
    return () -> {
      Predictor<Request, float[]> predictor = model.newPredictor(new Djl());
      return predictor::predict;
    };
  }

  @Override
  public NDList processInput(TranslatorContext context, Request request) {
    NDManager manager = context.getNDManager();
    NDList inputs = new NDList();
    for (Request.Input input : request.inputs()) {
      Shape shape = new Shape(input.shape);
      inputs.add(
          input.isTokens()
              ? manager.create(input.tokens, shape)
              : manager.create(input.floats, shape));
    }
    return inputs;
  }

  @Override
  public float[] processOutput(TranslatorContext context, NDList outputs) {
    return outputs.get(0).toFloatArray();
  }
}
