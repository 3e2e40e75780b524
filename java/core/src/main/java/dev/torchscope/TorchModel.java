package dev.torchscope;

import dev.torchscope.loader.FileNames;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.ref.Reference;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.LongFunction;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A {@code torch.export} archive, a TorchScript model or an AOTInductor package, ready for
 * inference. Load it once and share it between threads.
 *
 * <p>Calls run in eval and inference mode. They run concurrently, except that a method which
 * changes the model's own state, or an object that it is given, has that to itself. Such calls are
 * served in order. A model file is code: load only those that you trust.
 *
 * <p>Loading throws {@link ModelLoadException} for a file or source that cannot be used, {@link
 * MemoryLimitException} if the weights pass the process limit, and {@link IllegalArgumentException}
 * for a device that is not available.
 */
public final class TorchModel implements NativeResource {
  private final String name;
  private final Lifetime lifetime;

  /** The scope that keeps this handle, which the collector must not reclaim before it. */
  @SuppressWarnings("UnusedVariable")
  private final @Nullable TensorScope keeper;

  private TorchModel(String name, long handle, @Nullable TensorScope keeper) {
    this.name = name;
    this.keeper = keeper;
    this.lifetime =
        new Lifetime(this, handle, "Model", name, keeper == null ? null : keeper.lifetime());
  }

  /** Loads a model file. */
  public static TorchModel load(Path file) {
    return load(file, ModelOptions.defaults());
  }

  /** Loads a model file, from any file system. */
  public static TorchModel load(Path file, ModelOptions options) {
    String name = Objects.requireNonNullElse(options.name, file.toString());
    if (file.getFileSystem().equals(FileSystems.getDefault())) {
      return open(name, FileNames.encode(file), false, options);
    }
    try (InputStream stream = Files.newInputStream(file)) {
      return load(stream, options.withName(name));
    } catch (IOException failure) {
      throw unreadable(name, failure);
    }
  }

  /** Loads a model from a stream, such as a class-path resource. */
  public static TorchModel load(InputStream stream) {
    return load(stream, ModelOptions.defaults());
  }

  /**
   * Loads a model from a stream, which is read to its end and left open. It passes through a file
   * in {@code java.io.tmpdir}, so that memory holds only the model itself.
   */
  public static TorchModel load(InputStream stream, ModelOptions options) {
    Objects.requireNonNull(
        stream, "The stream is null, as getResourceAsStream's is for a missing resource.");
    String name = Objects.requireNonNullElse(options.name, "stream");
    try {
      Path copy = Files.createTempFile("torchscope-model", null);
      try {
        try (OutputStream out = Files.newOutputStream(copy)) {
          stream.transferTo(out);
        }
        return open(name, FileNames.encode(copy), false, options);
      } finally {
        Files.deleteIfExists(copy);
      }
    } catch (IOException failure) {
      throw unreadable(name, failure);
    }
  }

  /**
   * Compiles TorchScript method definitions, such as {@code def forward(self, x): return x + 1}.
   */
  public static TorchModel compile(String source) {
    return compile(source, ModelOptions.defaults());
  }

  /**
   * Compiles TorchScript method definitions. The source may be indented, and may use {@code torch},
   * {@code F} and {@code math}. It is code, so never build it from a request's data.
   *
   * @throws IllegalArgumentException if the source is longer than 256 KiB
   */
  public static TorchModel compile(String source, ModelOptions options) {
    return open(
        Objects.requireNonNullElse(options.name, "compiled"), Text.utf8(source), true, options);
  }

  /**
   * Loads a shared library of custom operators for the life of the process, so that models which
   * use them can be loaded. It must have been built for this version of libtorch.
   *
   * @throws ModelLoadException if the library cannot be loaded
   */
  public static void loadOperators(Path library) {
    Native.load();
    Native.loadOperators(FileNames.encode(library));
  }

  /** Calls {@code forward}. See {@link #call}. */
  public TorchValue forward(TensorScope scope, @Nullable Object @Nullable ... args) {
    return call(scope, "forward", args);
  }

  /**
   * Calls a method, and gives its result to {@code scope}.
   *
   * <p>Arguments are converted by the method's own signature. They may be a {@link Tensor}, {@link
   * TorchValue}, number, {@code Boolean}, {@code String}, enum, {@link Device}, {@link DType},
   * {@code null}, {@code Optional}, array, {@code List} or {@code Map}, nested up to 128 deep;
   * Scala's collections, options and tuples; or one {@link Args}. An array whose class is not
   * exactly {@code Object[]} is one argument. Tensors are shared with the model, and containers are
   * copied.
   *
   * @throws IllegalArgumentException if the method does not exist or the arguments do not fit it
   * @throws IllegalStateException if the model, the scope or an argument is closed
   * @throws ModelExecutionException if the model throws
   * @throws MemoryLimitException if the call needs more than the scope or the process may have
   * @throws DeadlineExceededException if the scope's timeout passes, or the call has waited so long
   *     that it would
   * @throws CallCancelledException if the scope is closed during the call, or the thread is
   *     interrupted before or during it. The thread stays interrupted
   */
  public TorchValue call(TensorScope scope, String method, @Nullable Object @Nullable ... args) {
    Recording recording = Recording.ofCall(name, method);
    try {
      if (Thread.currentThread().isInterrupted()) {
        throw Call.interrupted();
      }
      Call call = new Call();
      TorchValue result =
          Decoder.result(
              call.await(start(call, Call.Kind.ofCurrentThread(), scope, method, args)), scope);
      recording.end(null);
      return result;
    } catch (RuntimeException failure) {
      recording.end(failure);
      throw failure;
    }
  }

  /** Starts a call of {@code forward}. See {@link #callAsync}. */
  public CompletableFuture<TorchValue> forwardAsync(
      TensorScope scope, @Nullable Object @Nullable ... args) {
    return callAsync(scope, "forward", args);
  }

  /**
   * Starts a {@linkplain #call call}, and returns without waiting for it. Keep {@code scope} open
   * until the result has been read. The model and the arguments may be closed at once.
   *
   * <p>Cancelling the future, completing it by other means or closing the scope stops the call.
   * Cancelling a stage that depends on the future does not. A result that nobody takes is freed
   * with the scope.
   *
   * <p>The future is completed on a virtual thread of its own, so its callbacks may block and may
   * call the model again. It fails with what {@link #call} would throw, and with {@link
   * OverloadedException} if the model's {@linkplain ModelOptions#withMaxQueued queue} is full.
   */
  public CompletableFuture<TorchValue> callAsync(
      TensorScope scope, String method, @Nullable Object @Nullable ... args) {
    Recording recording = Recording.ofCall(name, method);
    try {
      Call call = new Call();
      return FutureResult.of(
          call, start(call, Call.Kind.ASYNC, scope, method, args), scope, recording);
    } catch (RuntimeException failure) {
      recording.end(failure);
      return CompletableFuture.failedFuture(failure);
    }
  }

  /**
   * {@linkplain #call Calls} a method by itself, and returns where its time went in place of its
   * result. Make a few calls first, as the first ones are slower.
   */
  public CallProfile profile(
      TensorScope scope, String method, @Nullable Object @Nullable ... args) {
    try (TensorScope own = scope.child()) {
      Call call = new Call();
      return CallProfile.read(
          new Decoder(call.await(start(call, Call.Kind.PROFILER, own, method, args)), 1));
    }
  }

  @SuppressWarnings("EnumOrdinal") // The engine's kinds are defined as these ordinals.
  private byte[] start(
      Call call,
      Call.Kind kind,
      TensorScope scope,
      String method,
      @Nullable Object @Nullable [] args) {
    try {
      long model = lifetime.requireOpen();
      return Native.call(
          model,
          scope.requireOpen(),
          Encoder.request(method, Args.from(args)),
          call,
          kind.ordinal());
    } finally {
      Reference.reachabilityFence(this);
      Reference.reachabilityFence(args);
    }
  }

  /**
   * Returns the figures of this model's calls, with those of any other open model of the same name.
   */
  public CallMetrics metrics() {
    return use(_ ->
        CallMetrics.of(name).orElseThrow(() -> new IllegalStateException(this + " is closed.")));
  }

  /**
   * Returns a copy of an attribute, parameter or buffer, owned by {@code scope}.
   *
   * @param path its name, after those of its submodules: {@code encoder.0.weight}
   * @throws IllegalArgumentException if there is none; the message lists what there is
   */
  public TorchValue attribute(TensorScope scope, String path) {
    Call call = new Call();
    byte[] reply =
        use(model -> Native.attribute(model, scope.requireOpen(), Text.utf8(path), call));
    return Decoder.result(call.await(reply), scope);
  }

  /** Returns the methods that can be called. */
  public List<MethodSignature> methods() {
    return readMethods(new Decoder(use(Native::describe)));
  }

  /** Returns the names of the extra files that were saved with the model. */
  public List<String> extraFiles() {
    Decoder description = new Decoder(use(Native::describe));
    readMethods(description);
    return description.each(description::text);
  }

  /**
   * Returns the content of an extra file.
   *
   * @throws IllegalArgumentException if there is none of that name
   */
  public byte[] extraFile(String name) {
    return use(model -> Native.extraFile(model, Text.utf8(name)));
  }

  @Override
  public long bytes() {
    return lifetime.bytes(this);
  }

  @Override
  public boolean isOpen() {
    return lifetime.isOpen();
  }

  /**
   * Closes this handle. Calls that have been made finish, and the weights are freed when they and
   * every scope that {@linkplain TensorScope#keep(TorchModel) keeps} the model have ended. This
   * never blocks, and does nothing the second time.
   */
  @Override
  public void close() {
    lifetime.close();
  }

  @Override
  public String toString() {
    return lifetime.toString();
  }

  TorchModel share(TensorScope scope) {
    return use(model -> new TorchModel(name, Native.keepModel(scope.requireOpen(), model), scope));
  }

  private <T> T use(LongFunction<T> action) {
    try {
      return action.apply(lifetime.requireOpen());
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  private static List<MethodSignature> readMethods(Decoder description) {
    return description.each(() -> MethodSignature.read(description));
  }

  private static TorchModel open(String name, byte[] text, boolean isSource, ModelOptions options) {
    Recording recording = Recording.ofLoad(name, options.device);
    try {
      long handle = offCarrier(() -> openHandle(name, text, isSource, options));
      TorchModel model = new TorchModel(name, handle, null);
      Sites.sample(handle, Long.MAX_VALUE);
      Sites.announce(model, CallMetrics::announceLoad);
      recording.end(null);
      return model;
    } catch (RuntimeException failure) {
      recording.end(failure);
      throw failure;
    }
  }

  @SuppressWarnings("EnumOrdinal") // The engine's precisions are defined as these ordinals.
  private static long openHandle(String name, byte[] text, boolean isSource, ModelOptions options) {
    Native.load();
    return Native.openModel(
        Text.utf8(name),
        text,
        isSource,
        options.device.code,
        options.optimization == Optimization.AUTO,
        options.precision.ordinal(),
        options.trustsInputs,
        options.maxQueued);
  }

  /**
   * A virtual thread would keep its carrier for the whole of a native method, so it waits for a
   * platform thread.
   */
  private static long offCarrier(Supplier<Long> work) {
    if (!Thread.currentThread().isVirtual()) {
      return work.get();
    }
    try {
      return CompletableFuture.supplyAsync(work, Thread.ofPlatform().name("torchscope-load")::start)
          .join();
    } catch (CompletionException wrapper) {
      throw wrapper.getCause() instanceof RuntimeException failure ? failure : wrapper;
    }
  }

  private static ModelLoadException unreadable(String name, IOException cause) {
    return new ModelLoadException("Cannot load " + Text.quoted(name) + ": " + cause, cause);
  }
}
