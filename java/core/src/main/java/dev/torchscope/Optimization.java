package dev.torchscope;

/** How much a model's graph is rewritten when it is loaded. */
public enum Optimization {
  /**
   * Freezes attributes, folds batch norms, and runs convolutions, linear layers and attention on
   * fused kernels. Precision stays the same, but sums are taken in another order, so results can
   * differ from PyTorch's in their last digits.
   */
  AUTO,
  /** Runs the operators that the file names, and gives the bits that PyTorch does. */
  NONE
}
