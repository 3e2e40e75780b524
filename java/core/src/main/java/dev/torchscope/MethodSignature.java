package dev.torchscope;

import static java.util.stream.Collectors.joining;

import java.util.List;
import java.util.Optional;

/**
 * What a model's method takes and returns. Types are spelt as in TorchScript.
 *
 * @param name the name to give {@link TorchModel#call}
 * @param parameters in order, without {@code self}
 * @param returnType such as {@code Tuple[Tensor, int]}
 */
public record MethodSignature(String name, List<Parameter> parameters, String returnType) {
  /**
   * One parameter.
   *
   * @param name the name to give {@link Args#with}
   * @param type such as {@code Optional[Tensor]}
   * @param defaultValue as text, if the argument may be left out
   */
  public record Parameter(String name, String type, Optional<String> defaultValue) {
    @Override
    public String toString() {
      return name + ": " + type + defaultValue.map(value -> " = " + value).orElse("");
    }
  }

  static MethodSignature read(Decoder in) {
    return new MethodSignature(
        in.text(),
        in.each(() -> new Parameter(in.text(), in.text(), in.optionalText())),
        in.text());
  }

  @Override
  public String toString() {
    return parameters.stream()
        .map(Parameter::toString)
        .collect(joining(", ", name + "(", ") -> " + returnType));
  }
}
