package dev.torchscope.fuzz;

import dev.torchscope.DType;
import dev.torchscope.ModelExecutionException;
import dev.torchscope.Tensor;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import dev.torchscope.TorchValue;
import dev.torchscope.support.Case;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/**
 * All that a caller can see of one call.
 *
 * @param structure each result's dtype, shape, strides and aliases, or that the call threw
 */
record Observation(List<String> structure, List<double[]> values) {
  /** A stride means nothing along a dimension of one element, or in an empty tensor. */
  static final String STRIDES =
      """
      def strides(self, x):
        return [x.stride(d) * int(x.size(d) > 1 and x.numel() > 0) for d in range(x.dim())]
      """;

  private static final Observation THREW = new Observation(List.of("an exception"), List.of());

  static Observation of(TorchModel model, RandomRequest request, TorchModel helper) {
    try (TensorScope scope = TensorScope.open()) {
      Object[] arguments = request.create(scope, helper);
      TorchValue result;
      try {
        result = model.forward(scope, arguments);
      } catch (ModelExecutionException refused) {
        return THREW;
      }
      List<Tensor> tensors = Case.tensorsIn(result);
      List<String> structure = new ArrayList<>();
      for (Tensor tensor : tensors) {
        List<Integer> aliases =
            IntStream.range(0, structure.size())
                .filter(earlier -> shareStorage(tensors.get(earlier), tensor))
                .boxed()
                .toList();
        structure.add(
            "%s with strides %s, sharing with %s"
                .formatted(tensor, helper.call(scope, "strides", tensor), aliases));
      }
      return new Observation(
          structure,
          tensors.stream().map(each -> each.to(scope, DType.FLOAT64).toDoubleArray()).toList());
    }
  }

  boolean threw() {
    return values.isEmpty();
  }

  /** The largest difference in one result. It is infinite unless NaN and infinity are in place. */
  double distance(Observation other, int result) {
    double[] own = values.get(result);
    double[] others = other.values.get(result);
    double largest = 0;
    for (int i = 0; i < own.length; i++) {
      double difference = Double.compare(own[i], others[i]) == 0 ? 0 : Math.abs(own[i] - others[i]);
      largest = Math.max(largest, Double.isNaN(difference) ? Double.POSITIVE_INFINITY : difference);
    }
    return largest;
  }

  double largestFinite(int result) {
    double largest = 0;
    for (double value : values.get(result)) {
      largest = Double.isFinite(value) ? Math.max(largest, Math.abs(value)) : largest;
    }
    return largest;
  }

  private static boolean shareStorage(Tensor first, Tensor second) {
    return bytes(first, second) < bytes(first) + bytes(second);
  }

  private static long bytes(Tensor... tensors) {
    try (TensorScope scope = TensorScope.open()) {
      List.of(tensors).forEach(scope::keep);
      return scope.bytes();
    }
  }
}
