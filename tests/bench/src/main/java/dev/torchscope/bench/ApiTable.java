package dev.torchscope.bench;

import dev.torchscope.TensorScope;
import java.io.IOException;
import org.openjdk.jmh.Main;

/** Compares a tensor's way in and out with two memory copies, then runs {@link ApiBenchmark}. */
public final class ApiTable {
  private ApiTable() {}

  public static void main(String[] args) throws IOException {
    System.out.println("| Size | In and out | Two copies | Ratio |\n|---|--:|--:|--:|");
    for (int kibibytes : new int[] {16 << 10, 1 << 10, 2}) {
      float[] source = new float[256 * kibibytes];
      float[] middle = source.clone();
      float[] target = source.clone();
      Turns.compare(
          kibibytes + " KiB",
          () -> {
            try (TensorScope scope = TensorScope.open()) {
              scope.tensor(source).copyTo(target);
            }
          },
          () -> {
            System.arraycopy(source, 0, middle, 0, source.length);
            System.arraycopy(middle, 0, target, 0, source.length);
          });
    }
    Main.main(new String[] {"ApiBenchmark"});
  }
}
