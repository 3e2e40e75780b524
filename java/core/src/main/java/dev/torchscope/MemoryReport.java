package dev.torchscope;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.EnumMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;

/** Native memory at one moment: the figures of {@link NativeMemory}, and who holds what. */
public final class MemoryReport {
  private static final int HOLDERS_SHOWN = 50;

  /**
   * An open model, or an open scope without its children.
   *
   * @param isModel whether it is a model
   * @param name the name that it was given, or a model's path
   * @param age the time since it was opened
   * @param bytes the distinct storages that it keeps alive
   * @param handles a scope's tensors and results, or a model's handles
   * @param openedAt the line that opened it, if that was recorded
   * @param largestTensors up to five, largest first
   * @param sites up to five lines that made its tensors, of those that were recorded, largest first
   */
  public record Holder(
      boolean isModel,
      Optional<String> name,
      Duration age,
      long bytes,
      int handles,
      Optional<String> openedAt,
      List<TensorSummary> largestTensors,
      List<Site> sites) {}

  /**
   * A tensor that a holder has.
   *
   * @param bytes the size of its whole storage
   * @param dtype the type of its elements
   * @param shape its sizes
   */
  public record TensorSummary(long bytes, DType dtype, List<Long> shape) {}

  /**
   * What one line of the application has put into a scope.
   *
   * @param line as in a stack trace
   * @param handles how many tensors and results
   * @param bytes the sum of their storages
   */
  public record Site(String line, int handles, long bytes) {}

  /**
   * The figures of one device.
   *
   * @param device the host or a GPU
   * @param outstandingBytes what has been requested and not freed
   * @param scopedBytes the part that scopes hold
   * @param modelBytes the part that models hold
   * @param pooledBytes what is kept for reuse
   * @param peakBytes the most that has been outstanding
   * @param limit {@code Long.MAX_VALUE} if there is none
   */
  public record DeviceFigures(
      Device device,
      long outstandingBytes,
      long scopedBytes,
      long modelBytes,
      long pooledBytes,
      long peakBytes,
      long limit) {
    @Override
    public String toString() {
      return "%s: outstanding %s (scopes %s, models %s), pooled %s, peak %s, limit %s"
          .formatted(
              device,
              Text.size(outstandingBytes),
              Text.size(scopedBytes),
              Text.size(modelBytes),
              Text.size(pooledBytes),
              Text.size(peakBytes),
              limit == Long.MAX_VALUE ? "none" : Text.size(limit));
    }
  }

  private final Map<Device, Map<Figure, Long>> figures = new LinkedHashMap<>();
  private final List<Holder> holders;

  MemoryReport(Decoder in) {
    for (int left = in.count(); left > 0; left--) {
      Map<Figure, Long> ofDevice =
          figures.computeIfAbsent(in.device(), device -> new EnumMap<>(Figure.class));
      for (Figure figure : Figure.values()) {
        ofDevice.put(figure, in.number());
      }
    }
    holders = in.each(() -> readHolder(in));
  }

  private static Holder readHolder(Decoder in) {
    return new Holder(
        in.flag(),
        in.optionalText(),
        Duration.of(in.number(), ChronoUnit.MICROS),
        in.number(),
        in.count(),
        in.optionalText(),
        in.each(() ->
            new TensorSummary(in.number(), in.dtype(), Arrays.stream(in.shape()).boxed().toList())),
        in.each(() -> new Site(in.text(), in.count(), in.number())));
  }

  /** Returns the host's figures, then those of each GPU that has been used. */
  public List<DeviceFigures> devices() {
    return figures.keySet().stream()
        .map(device ->
            new DeviceFigures(
                device,
                get(device, Figure.OUTSTANDING),
                get(device, Figure.SCOPED),
                get(device, Figure.MODEL),
                get(device, Figure.POOLED),
                get(device, Figure.PEAK),
                get(device, Figure.LIMIT)))
        .toList();
  }

  /** Returns the open scopes and models, largest first. */
  public List<Holder> holders() {
    return holders;
  }

  /** See {@link NativeMemory#outstandingBytes}. */
  public long outstandingBytes() {
    return get(Figure.OUTSTANDING);
  }

  /** See {@link NativeMemory#scopedBytes}. */
  public long scopedBytes() {
    return get(Figure.SCOPED);
  }

  /** See {@link NativeMemory#modelBytes}. */
  public long modelBytes() {
    return get(Figure.MODEL);
  }

  /** See {@link NativeMemory#pooledBytes}. */
  public long pooledBytes() {
    return get(Figure.POOLED);
  }

  /** See {@link NativeMemory#peakBytes}. */
  public long peakBytes() {
    return get(Figure.PEAK);
  }

  /** See {@link NativeMemory#limit}. */
  public long limit() {
    return get(Figure.LIMIT);
  }

  /** See {@link NativeMemory#residentBytes}. */
  public long residentBytes() {
    return get(Figure.RESIDENT);
  }

  /** See {@link NativeMemory#mallocBytes}. */
  public long mallocBytes() {
    return get(Figure.MALLOC);
  }

  /** See {@link NativeMemory#openHandles}. */
  public long openHandles() {
    return get(Figure.OPEN_HANDLES);
  }

  /** Returns the bytes of buffers that scopes and models share through {@link TensorScope#wrap}. */
  public long wrappedBytes() {
    return get(Figure.WRAPPED);
  }

  private long get(Figure figure) {
    return get(Device.cpu(), figure);
  }

  private long get(Device device, Figure figure) {
    return Objects.requireNonNull(figures.getOrDefault(device, Map.of()).get(figure));
  }

  @Override
  public String toString() {
    StringBuilder table = new StringBuilder();
    devices().forEach(device -> table.append(device).append('\n'));
    table.append(
        "process: resident %s, malloc %s, wrapped %s, %d open handles\n"
            .formatted(
                Text.size(residentBytes()),
                Text.size(mallocBytes()),
                Text.size(wrappedBytes()),
                openHandles()));
    if (!holders.isEmpty()) {
      row(table, "bytes", "age", "handles", "holder");
    }
    holders.stream().limit(HOLDERS_SHOWN).forEach(holder -> append(table, holder));
    if (holders.size() > HOLDERS_SHOWN) {
      row(table, "", "", "", "and " + (holders.size() - HOLDERS_SHOWN) + " smaller ones");
    }
    return table.toString();
  }

  private static void append(StringBuilder table, Holder holder) {
    row(
        table,
        Text.size(holder.bytes()),
        String.format(Locale.ROOT, "%.1f s", holder.age().toMillis() / 1000.0),
        holder.handles(),
        (holder.isModel() ? "model " : "scope ")
            + holder.name().map(Text::quoted).orElse("(unnamed)")
            + holder.openedAt().map(line -> ", opened at " + line).orElse(""));
    for (Site site : holder.sites()) {
      row(table, Text.size(site.bytes()), "", site.handles(), "  from " + site.line());
    }
    for (TensorSummary tensor : holder.largestTensors()) {
      row(table, Text.size(tensor.bytes()), "", "", "  tensor " + tensor.dtype() + tensor.shape());
    }
  }

  private static void row(StringBuilder table, Object... cells) {
    table.append("%11s %10s %8s  %s\n".formatted(cells));
  }
}
