package dev.torchscope;

/** How much a model's graph is rewritten when it is loaded. */
public enum Optimization {
  /**
   * On the CPU, fuses float32 layers and runs them on torchscope's own kernels. Precision stays the
   * same, but sums are taken in another order, so results can differ from PyTorch's in their last
   * digits. On a GPU, this is {@link #NONE}.
   */
  AUTO,
  /** Runs the operators that the file names, and gives the bits that PyTorch does. */
  NONE
}
