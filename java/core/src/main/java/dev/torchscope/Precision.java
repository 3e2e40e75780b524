package dev.torchscope;

/** The precision in which {@link Optimization#AUTO} runs a float32 model's layers. */
public enum Precision {
  /** As PyTorch would by default. On a GPU, that means TF32 in convolutions. */
  FULL,

  /**
   * Allows layers to multiply in bfloat16, and add up in float32. Inputs and outputs keep their
   * types. No kernel does so yet, so results are those of {@link #FULL}.
   */
  BFLOAT16
}
