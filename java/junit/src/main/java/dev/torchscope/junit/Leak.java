package dev.torchscope.junit;

import static java.util.stream.Collectors.joining;

import dev.torchscope.NativeMemory;
import dev.torchscope.NativeResource;
import dev.torchscope.TensorScope;
import dev.torchscope.TorchModel;
import java.lang.ref.WeakReference;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A scope or model that a test left open. */
final class Leak {
  private static final Set<String> OPENERS =
      Set.of(TensorScope.class.getName(), TorchModel.class.getName());

  private final String description;
  private final String line;
  private final List<StackTraceElement> stack;
  private final @Nullable TensorScope scope;
  private final WeakReference<NativeResource> resource;

  private Leak(NativeResource open, List<StackTraceElement> fullStack) {
    stack =
        fullStack.stream().dropWhile(frame -> !isOpener(frame)).dropWhile(Leak::isOpener).toList();
    line = stack.isEmpty() ? "" : stack.get(0).toString();
    description = "%s holds %,d bytes. It was opened at %s".formatted(open, open.bytes(), line);
    scope = open instanceof TensorScope each ? each : null;
    resource = new WeakReference<>(open);
  }

  static Optional<Leak> of(NativeResource resource, List<StackTraceElement> stack) {
    try {
      return Optional.of(resource)
          .filter(NativeResource::isOpen)
          .map(open -> new Leak(open, stack));
    } catch (IllegalStateException closedMeanwhile) {
      return Optional.empty();
    }
  }

  /** Closes the leaked scopes, so that later tests start clean. The collector closes the models. */
  static void failIfAny(List<Leak> suspects) {
    if (suspects.stream().anyMatch(suspect -> suspect.scope == null)) {
      System.gc();
    }
    // A model that something still refers to is being shared.
    List<Leak> leaks =
        suspects.stream()
            .filter(each -> each.scope != null || each.resource.get() == null)
            .toList();
    if (leaks.isEmpty()) {
      return;
    }
    AssertionError failure =
        new AssertionError(
            leaks.stream()
                .limit(10)
                .map(leak -> leak.description + tensorSites(leak.line))
                .collect(
                    joining(
                        "\n  ",
                        "The test left " + leaks.size() + " scope(s) or model(s) open:\n  ",
                        "")));
    failure.setStackTrace(leaks.get(0).stack.toArray(StackTraceElement[]::new));
    for (Leak leak : leaks) {
      if (leak.scope != null) {
        leak.scope.close();
      }
    }
    throw failure;
  }

  private static boolean isOpener(StackTraceElement frame) {
    return OPENERS.contains(frame.getClassName());
  }

  private static String tensorSites(String openedAt) {
    return NativeMemory.report().holders().stream()
        .filter(holder -> holder.openedAt().equals(Optional.of(openedAt)))
        .flatMap(holder -> holder.sites().stream())
        .map(site -> "\n    with tensors from " + site.line())
        .distinct()
        .collect(joining());
  }
}
