package dev.torchscope.bench;

import java.nio.file.Path;
import java.util.List;
import org.bytedeco.javacpp.FloatPointer;
import org.bytedeco.javacpp.PointerScope;
import org.bytedeco.pytorch.IValue;
import org.bytedeco.pytorch.IValueVector;
import org.bytedeco.pytorch.InferenceMode;
import org.bytedeco.pytorch.JitModule;
import org.bytedeco.pytorch.Tensor;
import org.bytedeco.pytorch.global.torch;

/** JavaCPP's PyTorch, with a PointerScope around each request and gradients off. */
final class JavaCpp {
  private JavaCpp() {}

  static Library.Loaded load(Path file) {
    JitModule module = torch.load(file.toString());
    module.eval();
    return () -> request -> serve(List.of(module), request);
  }

  /** Feeds each module's result to the next. */
  @SuppressWarnings("try") // The scope and the guard work by being open.
  static float[] serve(List<JitModule> chain, Request request) {
    try (PointerScope scope = new PointerScope();
        InferenceMode inference = new InferenceMode(true)) {
      IValueVector inputs = new IValueVector();
      for (Request.Input input : request.inputs()) {
        inputs.push_back(
            new IValue(
                input.isTokens()
                    ? Tensor.create(input.tokens, input.shape)
                    : Tensor.create(input.floats, input.shape)));
      }
      IValue result = chain.get(0).forward(inputs);
      for (int i = 1; i < chain.size(); i++) {
        result = chain.get(i).forward(new IValueVector(result));
      }
      Tensor output =
          (result.isTuple() ? result.toTuple().elements().get(0) : result).toTensor().contiguous();
      float[] values = new float[(int) output.numel()];
      FloatPointer data = output.data_ptr_float();
      data.get(values);
      return values;
    }
  }
}
