package dev.torchscope;

/** The process-wide figures, in the order of the engine's {@code report.rs}. */
enum Figure {
  OUTSTANDING,
  POOLED,
  PEAK,
  LIMIT,
  SCOPED,
  MODEL,
  WRAPPED,
  RESIDENT,
  MALLOC,
  OPEN_HANDLES;

  long read() {
    return read(Device.cpu());
  }

  @SuppressWarnings("EnumOrdinal") // The engine's numbers are defined as these ordinals.
  long read(Device device) {
    Native.load();
    return Native.figure(ordinal(), device.code);
  }
}
