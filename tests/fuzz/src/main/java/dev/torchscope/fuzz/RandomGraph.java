package dev.torchscope.fuzz;

import dev.torchscope.Device;
import dev.torchscope.Optimization;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Devices;
import dev.torchscope.support.Fixtures;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.regex.Pattern;

/**
 * A random {@code forward} method on the weights of {@code parameters.pt}.
 *
 * <p>Every variable is meant to be a batch of 16-channel images that are 16 pixels wide, so that
 * any step can follow any other. In a template, {@code $a} is a recent variable and {@code $b} is
 * any. {@code SUM(…)} marks a result that depends on the order of a long sum, and {@code TERMS(…)}
 * marks what goes into one. {@code SQUARES(…)} does so where the terms are squared first.
 *
 * <p>{@code FINITE(…)} marks the input of {@code gelu}. PyTorch itself turns infinity into NaN
 * there in one memory layout, and leaves it in the other. It also marks attention's values, where a
 * weight below 1e-38 may become 0.
 */
final class RandomGraph {
  private static final List<String> ACTIVATIONS =
      List.of(
          "torch.relu($a)",
          "torch.relu($a)",
          "torch.relu_($a)",
          "torch.relu6($a)",
          "torch.hardtanh_($a, -1., 2.)",
          "torch.leaky_relu($a, 0.1)",
          "torch.leaky_relu_($a, 0.)",
          "torch.gelu(FINITE($a))",
          "torch.gelu($a, approximate='tanh')",
          "torch.silu_($a)",
          "torch.sigmoid($a)",
          "torch.tanh($a)",
          "torch.hardswish($a)",
          "torch.hardsigmoid($a)");

  private static final List<String> SUMS =
      List.of("torch.add($a, $b)", "torch.add($b, $a)", "torch.add_($a, $b)", "torch.add_($b, $a)");

  /** Each element's column as an integer, counted from 1. */
  private static final String COLUMNS = "torch.cumsum(torch.to(torch.ones_like($a), 4), -1)";

  private static final List<String> OTHERS =
      List.of(
          "torch.mul($a, torch.sigmoid($b))",
          "torch.mul(torch.sigmoid($b), $a)",
          "torch.sub($a, $b)",
          "torch.add($a, $b, alpha=2)",
          "torch.mul($a, 0.5)",
          "torch.div($a, 3)",
          "torch.add($a, s)",
          "torch.mul_($a, 0.9)",
          "torch.clone($a)",
          "torch.dropout($a, 0.5, False)",
          "torch.dropout_($a, 0.5, False)",
          "torch.max_pool2d($a, [3, 3], [1, 1], [1, 1])",
          "torch.avg_pool2d(TERMS($a), [3, 3], [1, 1], [1, 1])",
          "torch.mul($b, torch.sigmoid(SUM(torch.adaptive_avg_pool2d(TERMS($a), [1, 1]))))",
          "torch.add(SUM(torch.mean(TERMS($a), [2, 3], True)), $b)",
          "torch.add(SUM(torch.mean(TERMS($a), [1], True)), $b)",
          "torch.avg_pool2d(torch.upsample_nearest2d(TERMS($a), None, [2., 2.]), [2, 2])",
          "torch.upsample_bilinear2d($a, torch.size($b)[-2:], False, None)",
          "torch.slice(torch.cat([$a, $b], 1), 1, 8, 24)",
          "torch.slice(torch.cat([$a, $b], 0), 0, 0, None, 2)",
          "SUM(torch.layer_norm(SQUARES($a), [16], self.gain0, self.shift0))",
          "SUM(torch.group_norm(SQUARES($a), 4, self.gain1, self.shift1))",
          "torch.softmax($a, -1)",
          "torch.softmax($a, 1)",
          "torch.prelu($a, self.gain0)",
          "torch.clamp(torch.pow($a, 2), 0.1, 2.)",
          "torch.slice(torch.constant_pad_nd($a, [1, 0], 0.5), -1, 0, 16)",
          "torch.select(torch.stack([$a, $b], 1), 1, n % 2)",
          "torch.mul(torch.chunk(torch.cat([$a, $b], 1), 2, 1)[n % 2], torch.exp(self.gain1))",
          "torch.gather($a, -1, torch.add(torch.neg(" + COLUMNS + "), 16))",
          "torch.where(torch.gt(torch.mul(" + COLUMNS + ", n), 9), $a, $b)",
          "torch.roll($a, [3], [-1])",
          "torch.slice(torch.repeat($a, [1, 1, 1, 2]), -1, 5, 21)",
          "torch.avg_pool2d(torch.upsample_bilinear2d(TERMS($a), None, False, [2., 2.]), [2, 2])",
          "torch.mul($a, torch.rsqrt(torch.add(torch.mean(torch.pow($a, 2), [-1], True), 0.1)))",
          "torch.to($a, 6)",
          "torch.to(torch.add($a, torch.to($b, 7)), 6)");

  private static final List<String> VIEWS =
      List.of(
          "torch.view(torch.view($a, [-1]), torch.size($a))",
          "torch.reshape(torch.flatten($a, 1), torch.size($a))",
          "torch.contiguous($a)",
          "torch.contiguous($a, memory_format=2)",
          "torch.transpose($a, -1, -3)",
          "torch.transpose(torch.contiguous(torch.transpose($a, -1, -2)), -1, -2)",
          "torch.slice($a, 0, 0, 1)",
          "torch.detach($a)",
          "[$a, $b][n % 2]");

  /** Steps that most inputs do not survive, or that leave the usual shape. */
  private static final List<String> MISFITS =
      List.of(
          "torch.select($a, 0, 0)",
          "torch.unsqueeze($a, 0)",
          "torch.slice($a, 1, 0, 1)",
          "torch.expand_as(torch.slice($a, -1, 0, 1), $a)",
          "torch.to($a, 7)");

  private static final List<String> WRITES =
      List.of(
          "torch.copy_(torch.slice($a, 1, 0, 2), s)",
          "torch.fill_(torch.select($a, -1, 3), s)",
          "torch.add_(torch.select($a, 1, 0), 1.)",
          "torch.mul_($b, 0.5)",
          "torch.add($b, 1., out=$a)",
          "kept.append($a)",
          "torch.mul_(kept[-1], s)");

  private static final List<String> WRITES_TO_WEIGHTS =
      List.of(
          "torch.mul_(self.filters0, 0.5)",
          "torch.add_(self.bias0, s)",
          "torch.add_(self.mean0, 0.25)",
          "torch.mul_(self.matrix0, -1.)",
          "kept.append(self.filters1)",
          "self.bias1 = torch.neg(self.bias1)");

  /** What stands for the marks in {@link #jittered}. */
  private static final String JITTER =
      """
        def largest(self, t: Tensor) -> float:
          finite = torch.abs(torch.nan_to_num(t, 0., 0., 0.))
          return float(torch.max(finite)) if torch.numel(t) > 0 else 0.
        def SUM(self, t: Tensor) -> Tensor:
          return torch.add_(t, torch.mul(torch.randn_like(t), 1e-6 * self.largest(t)))
        def TERMS(self, t: Tensor) -> Tensor:
          if self.largest(t) > 1e35:
            ops.prim.RaiseException("a sum may overflow")
          return t
        def SQUARES(self, t: Tensor) -> Tensor:
          if self.largest(t) > 1e12:
            ops.prim.RaiseException("a variance may overflow, or be all rounding error")
          return t
        def FINITE(self, t: Tensor) -> Tensor:
          if bool(torch.any(torch.gt(t, 1e38))):
            ops.prim.RaiseException("infinity may become NaN")
          return t
      """;

  private static final Pattern MARK = Pattern.compile("\\b(SUM|TERMS|SQUARES|FINITE)\\(");

  private final Device device;
  private final SplittableRandom random;
  private final StringBuilder source = new StringBuilder();
  private List<String> variables = new ArrayList<>(List.of("y", "x"));
  private String indent = "    ";
  private int names;
  private int layers;

  RandomGraph(SplittableRandom random, Device device) {
    this.device = device;
    this.random = random;
    source.append(
        "  def forward(self, x: Tensor, y: Tensor, s: Tensor, n: int) -> List[Tensor]:\n");
    line("kept = [y]");
    steps(random.nextInt(1, 7));
    for (String variable : variables) {
      if (random.nextInt(6) == 0) {
        line("kept.append(" + variable + ")");
      }
    }
    line("return [x, " + last() + "] + kept");
  }

  TorchModel load(Optimization optimization) {
    return load(toString(), optimization);
  }

  /**
   * The same graph with a rounding error's worth of noise on each long sum. It throws if such a sum
   * may overflow, since the result then depends on the order of its terms.
   */
  TorchModel jittered() {
    return load(JITTER + MARK.matcher(source).replaceAll("self.$1("), Optimization.NONE);
  }

  @Override
  public String toString() {
    return MARK.matcher(source).replaceAll("(");
  }

  private TorchModel load(String methods, Optimization optimization) {
    return TorchModel.load(
        Fixtures.withMethods(methods), Devices.options(device).withOptimization(optimization));
  }

  private void steps(int count) {
    for (int step = 0; step < count; step++) {
      switch (random.nextInt(20)) {
        case 0, 1, 2, 3, 4 -> convolution();
        case 5 -> {
          convolution();
          line(fill(pick(chance(60) ? WRITES.subList(0, 2) : WRITES)));
          convolution();
        }
        case 6, 7 -> linear();
        case 8, 9 -> attention();
        case 10, 11 -> assign(pick(OTHERS));
        case 12 -> assign(pick(chance(25) ? MISFITS : VIEWS));
        case 13 -> assign(pick(VIEWS));
        case 14, 15 -> line(fill(pick(chance(15) ? WRITES_TO_WEIGHTS : WRITES)));
        case 16 -> assign(pick(chance(50) ? ACTIVATIONS : SUMS));
        case 17 -> nest("if n > 1:", "else:");
        default -> nest("for _ in range(n):");
      }
    }
  }

  /** Writes a block after each header. All of them assign their last value to one variable. */
  private void nest(String... headers) {
    if (indent.length() > 6) {
      return;
    }
    if (chance(70)) {
      convolution();
    }
    String before = last();
    assign(chance(40) ? before : "torch.zeros_like(x)");
    String carried = last();
    List<String> outer = variables;
    if (chance(50)) {
      // What is only used inside has a single use in the code, and many when it runs.
      outer.remove(before);
    }
    for (String header : headers) {
      line(header);
      indent += "  ";
      variables = new ArrayList<>(outer);
      if (chance(70)) {
        variables.add(before);
      }
      if (chance(60)) {
        assign(chance(50) ? "torch.mul_($a, 0.9)" : pick(ACTIVATIONS));
        line(fill(pick(WRITES)));
      }
      steps(random.nextInt(0, 3));
      line(carried + " = " + (chance(50) ? last() : "torch.add(" + carried + ", " + last() + ")"));
      indent = indent.substring(2);
    }
    variables = outer;
  }

  private void convolution() {
    // Most layers have weights of their own, because only those are fused.
    int layer = chance(85) ? layers++ % 6 : random.nextInt(6);
    String bias = chance(80) ? "self.bias" + layer : "None";
    String usual = "[1, 1], [1, 1], [1, 1]";
    String call =
        switch (random.nextInt(12)) {
          case 0 -> "conv2d(TERMS($a), self.pointwise, %s)".formatted(bias);
          case 1 -> "conv2d(TERMS($a), self.depthwise, %s, %s, 16)".formatted(bias, usual);
          case 2 -> "conv2d(TERMS($a), self.grouped, %s, %s, 4)".formatted(bias, usual);
          case 3 -> "conv2d(TERMS($a), self.channels_last, %s, %s)".formatted(bias, usual);
          case 4 ->
              "conv2d(TERMS($a), self.filters%d, None, [1, 1], [2, 2], [2, 2])".formatted(layer);
          case 5 ->
              "conv_transpose2d(TERMS($a), self.filters%d, None, [1, 1], [1, 1])".formatted(layer);
          case 6 -> "conv2d(TERMS($a), self.to_one_channel, None, %s)".formatted(usual);
          case 7 ->
              "_convolution(TERMS($a), self.filters%d, %s, %s, False, [0, 0], 1, False, False, True, True)"
                  .formatted(layer, bias, usual);
          default -> "conv2d(TERMS($a), self.filters%d, %s, %s)".formatted(layer, bias, usual);
        };
    assign("SUM(torch." + call + ")");
    if (call.contains("to_one_channel")) {
      assign(pick(List.of("torch.mul($a, $b)", "torch.add($b, $a)", "torch.add($a, $b)")));
    } else if (chance(40)) {
      assign(
          "torch.batch_norm($a, self.gain#, self.shift#, self.mean#, self.variance#, False, 0.1, 1e-5, True)"
              .replace("#", String.valueOf(layer % 2)));
    }
    epilogue();
  }

  private void linear() {
    if (chance(25)) {
      assign("SUM(torch.linear(TERMS(torch.slice($a, -2, 0, 1)), self.widening))");
      String wide = variables.remove(variables.size() - 1);
      String hidden = pick(ACTIVATIONS).replace("$a", wide);
      assign("torch.add($b, SUM(torch.linear(TERMS(" + hidden + "), self.narrowing, self.bias5)))");
    } else if (chance(20)) {
      assign(
          "SUM(torch.matmul(TERMS($a), "
              + pick(List.of("self.matrix0", "torch.t(self.matrix1)"))
              + "))");
    } else {
      String bias = chance(70) ? ", self.bias4" : "";
      assign("SUM(torch.linear(TERMS($a), self.matrix" + random.nextInt(2) + bias + "))");
    }
    epilogue();
  }

  /** What tends to follow a layer. */
  private void epilogue() {
    if (chance(35)) {
      assign(pick(SUMS));
    }
    if (chance(60)) {
      assign(pick(ACTIVATIONS));
    }
  }

  private void attention() {
    String image = last();
    String heads = "torch.reshape(%s, [torch.size(x, 0), " + random.nextInt(1, 3) + ", -1, 16])";
    String keys = "torch.slice(" + heads + ", 2, 0, " + pick(List.of(4, 15, 17, 64, 200)) + ")";
    String q = define(heads.formatted("$a"));
    String k = define(keys.formatted("$b"));
    String v = define(keys.formatted("$b"));
    String row = "torch.slice(torch.select(%s, -1, 0), 1, 0, 1)";
    String mask =
        define(
            pick(
                List.of(
                    "torch.unsqueeze(" + row.formatted(k) + ", 2)",
                    "torch.unsqueeze(" + row.formatted(q) + ", 3)",
                    "torch.log(torch.relu(torch.unsqueeze(" + row.formatted(k) + ", 2)))",
                    "s")));
    String scores = "SUM(torch.matmul(%s, torch.transpose(%s, -1, -2)))".formatted(q, k);
    scores =
        pick(List.of("%s", "torch.div(%s, 4.)", "torch.mul(%s, 0.25)", "torch.mul(%s, s)"))
            .formatted(scores);
    if (chance(40)) {
      scores = "torch.add(%s, %s)".formatted(scores, mask);
    }
    String mixed = "SUM(torch.matmul(torch.softmax(%s, -1), FINITE(%s)))".formatted(scores, v);
    assign("torch.view(%s, torch.size(%s))".formatted(mixed, image));
  }

  /** Gives an expression a name that later steps do not pick. */
  private String define(String template) {
    String name = "v" + names++;
    line(name + " = " + fill(template));
    return name;
  }

  private void assign(String template) {
    variables.add(define(template));
  }

  private String fill(String template) {
    return template
        .replace("$a", chance(85) ? last() : pick(variables))
        .replace("$b", pick(variables));
  }

  private void line(String text) {
    source.append(indent).append(text).append('\n');
  }

  private String last() {
    return variables.get(variables.size() - 1);
  }

  private <T> T pick(List<T> options) {
    return options.get(random.nextInt(options.size()));
  }

  private boolean chance(int percent) {
    return random.nextInt(100) < percent;
  }
}
