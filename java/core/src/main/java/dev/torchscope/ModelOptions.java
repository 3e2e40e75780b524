package dev.torchscope;

import static java.util.Objects.requireNonNull;

import org.jspecify.annotations.Nullable;

/** How to load a model. Immutable. */
public final class ModelOptions {
  private static final ModelOptions DEFAULTS =
      new ModelOptions(Device.cpu(), Optimization.AUTO, Precision.FULL, false, 1024, null);

  final Device device;
  final Optimization optimization;
  final Precision precision;
  final boolean trustsInputs;
  final int maxQueued;
  final @Nullable String name;

  private ModelOptions(
      Device device,
      Optimization optimization,
      Precision precision,
      boolean trustsInputs,
      int maxQueued,
      @Nullable String name) {
    this.device = device;
    this.optimization = optimization;
    this.precision = precision;
    this.trustsInputs = trustsInputs;
    this.maxQueued = maxQueued;
    this.name = name;
  }

  /** Returns the options for the CPU, {@link Optimization#AUTO} and {@link Precision#FULL}. */
  public static ModelOptions defaults() {
    return DEFAULTS;
  }

  /** Returns options that put the weights on {@code device}, wherever they were saved. */
  public ModelOptions withDevice(Device device) {
    return new ModelOptions(
        requireNonNull(device, "device"), optimization, precision, trustsInputs, maxQueued, name);
  }

  /** Returns options with another level of optimisation. */
  public ModelOptions withOptimization(Optimization optimization) {
    return new ModelOptions(
        device,
        requireNonNull(optimization, "optimization"),
        precision,
        trustsInputs,
        maxQueued,
        name);
  }

  /** Returns options with another precision. It has no effect under {@link Optimization#NONE}. */
  public ModelOptions withPrecision(Precision precision) {
    return new ModelOptions(
        device,
        optimization,
        requireNonNull(precision, "precision"),
        trustsInputs,
        maxQueued,
        name);
  }

  /**
   * Returns options that load an AOTInductor package even if a request could make its code end the
   * JVM or read past an input. Use them only if you check sizes, indices and divisors yourself.
   * Other formats are checked either way.
   */
  public ModelOptions withTrustedInputs(boolean trusted) {
    return new ModelOptions(device, optimization, precision, trusted, maxQueued, name);
  }

  /**
   * Returns options that let at most this many of the model's asynchronous calls wait to start.
   * Further ones fail at once with {@link OverloadedException}. The default is 1,024. Blocking
   * calls are not counted, as their threads bound them.
   *
   * @throws IllegalArgumentException if {@code calls} is less than 1
   */
  public ModelOptions withMaxQueued(int calls) {
    if (calls < 1) {
      throw new IllegalArgumentException(
          "The queue needs room for at least 1 call, not " + calls + ".");
    }
    return new ModelOptions(device, optimization, precision, trustsInputs, calls, name);
  }

  /**
   * Returns options that name the model in reports, metrics and errors, in place of its file's
   * path.
   */
  public ModelOptions withName(String name) {
    return new ModelOptions(
        device, optimization, precision, trustsInputs, maxQueued, requireNonNull(name, "name"));
  }
}
