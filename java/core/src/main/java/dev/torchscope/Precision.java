package dev.torchscope;

/**
 * The precision in which {@link Optimization#AUTO} keeps a float32 model's large matrices on the
 * CPU. Inputs and outputs keep their types, and no calibration is needed. {@link
 * TorchModel#attribute} returns a rounded weight's rounded values, as float32.
 */
public enum Precision {
  /** As PyTorch would by default. On a GPU, that means TF32 in convolutions. */
  FULL,

  /**
   * Rounds the weights of linear layers and embedding tables to bfloat16, which halves their memory
   * and the time that it takes to read them. Products and sums stay in float32.
   */
  BFLOAT16,

  /**
   * Rounds the weights of linear layers to 8 bits, with a factor for each output, and each row of
   * their inputs to 13 bits. Sums are int32. A row with NaN or infinity gives NaN throughout.
   * Tables that are only looked up are as for {@link #BFLOAT16}.
   */
  INT8
}
