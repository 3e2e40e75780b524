package dev.torchscope.junit;

import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/** Keeps a {@link Watch} over each test. */
final class LeakExtension implements BeforeEachCallback, AfterEachCallback {
  private static final ExtensionContext.Namespace NAMESPACE =
      ExtensionContext.Namespace.create(LeakExtension.class);

  @Override
  public void beforeEach(ExtensionContext context) {
    boolean parallel =
        context
            .getConfigurationParameter(
                "junit.jupiter.execution.parallel.enabled", Boolean::parseBoolean)
            .orElse(false);
    context
        .getStore(NAMESPACE)
        .put(Watch.class, new Watch(context.getRequiredTestMethod(), parallel));
  }

  @Override
  public void afterEach(ExtensionContext context) throws InterruptedException {
    Watch watch = context.getStore(NAMESPACE).remove(Watch.class, Watch.class);
    // There is none if an earlier extension failed the test before it began.
    if (watch != null) {
      Leak.failIfAny(watch.finish());
    }
  }
}
