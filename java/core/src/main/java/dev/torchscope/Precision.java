package dev.torchscope;

/** The precision in which {@link Optimization#AUTO} runs a float32 model's layers. */
public enum Precision {
  /** As PyTorch would by default. On a GPU, that means TF32 in convolutions. */
  FULL,

  /**
   * On a GPU from Ampere on, convolutions and large linear layers keep their weights in bfloat16,
   * multiply in it, and add up in float32. Inputs and outputs keep their types. {@link
   * TorchModel#attribute} returns such a weight rounded to eight significant bits. It has not been
   * checked on a GPU, so it also needs {@code TORCHSCOPE_EXPERIMENTAL_GPU=1} in the environment.
   * Without that, and on any other device, this is {@link #FULL}.
   */
  BFLOAT16
}
