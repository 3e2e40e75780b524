package dev.torchscope.bench;

import dev.torchscope.support.Chain;
import dev.torchscope.support.Fixtures;
import dev.torchscope.support.Threads;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Random;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import org.bytedeco.javacpp.Pointer;
import org.bytedeco.pytorch.JitModule;
import org.bytedeco.pytorch.QualifiedName;
import org.bytedeco.pytorch.global.torch;

/**
 * Runs the changing-shapes loop on JavaCPP, and draws it beside ours: SoakChart OURS.csv OUT.svg.
 */
public final class SoakChart {
  private static final int CAP_GIB = 12;
  private static final int MINUTES = 20;
  private static final int LEFT = 60;
  private static final int TOP = 40;
  private static final int WIDTH = 640;
  private static final int HEIGHT = 240;

  private record Point(double seconds, double bytes) {
    double x() {
      return LEFT + WIDTH * Math.min(1, seconds / 60 / MINUTES);
    }

    double y() {
      return TOP + HEIGHT * (1 - Math.min(1, bytes / (1 << 30) / CAP_GIB));
    }
  }

  private SoakChart() {}

  public static void main(String[] args) throws Exception {
    List<Point> ours = new ArrayList<>();
    List<String> lines = Files.readAllLines(Path.of(args[0]));
    for (int i = 0; i < lines.size(); i += 20) {
      String[] cells = lines.get(i).split(",", 2);
      ours.add(new Point(Double.parseDouble(cells[0]), Double.parseDouble(cells[1])));
    }
    List<Point> peer = runPeer();
    Point last = peer.get(peer.size() - 1);
    String outcome =
        String.format(
            Locale.ROOT,
            "JavaCPP with PointerScope: %.1f GiB after %.0f s",
            last.bytes / (1 << 30),
            last.seconds);
    System.out.println(outcome);
    Files.writeString(Path.of(args[1]), draw(ours, peer, outcome));
  }

  private static List<Point> runPeer() throws Exception {
    List<Point> points = new ArrayList<>();
    AtomicBoolean running = new AtomicBoolean(true);
    long start = System.nanoTime();
    Threads.run(
        4,
        thread -> {
          if (thread < 3) {
            serveWhile(running, new Random(thread));
          }
          while (running.get()) {
            Point now =
                new Point((System.nanoTime() - start) / 1e9, (double) Pointer.physicalBytes());
            points.add(now);
            running.set(now.seconds < 60 * MINUTES && now.bytes < (double) CAP_GIB * (1 << 30));
            LockSupport.parkNanos(TimeUnit.SECONDS.toNanos(2));
          }
        });
    return points;
  }

  private static void serveWhile(AtomicBoolean running, Random random) {
    List<JitModule> chain =
        List.of(
            compile(Chain.BEFORE),
            torch.load(Fixtures.path(Fixtures.IMAGE_SERVICE).toString()),
            compile(Chain.AFTER));
    while (running.get()) {
      JavaCpp.serve(
          chain,
          Request.parse(
              Request.describe(false, 1, 4, random.nextInt(768, 1280), random.nextInt(768, 1280))));
    }
  }

  private static JitModule compile(String source) {
    JitModule module = new JitModule(new QualifiedName("Step"));
    module.define(source);
    return module;
  }

  private static String draw(List<Point> ours, List<Point> peer, String outcome) {
    StringBuilder svg =
        new StringBuilder(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 730 320' font-family='sans-serif'"
                + " font-size='13'>\n");
    svg.append("<rect width='730' height='320' fill='white'/>\n");
    svg.append(
        text(
            LEFT,
            22,
            "start",
            "#222",
            "Resident memory: three threads, megapixel images of random size"));
    for (int gib = 0; gib <= CAP_GIB; gib += 2) {
      Point level = new Point(0, (double) gib * (1 << 30));
      svg.append(line("#ddd", 1, List.of(level, new Point(60 * MINUTES, level.bytes))));
      svg.append(text(LEFT - 8, level.y() + 4, "end", "#555", gib + " GiB"));
    }
    for (int minute = 0; minute <= MINUTES; minute += 5) {
      svg.append(
          text(
              new Point(60.0 * minute, 0).x(),
              TOP + HEIGHT + 22,
              "middle",
              "#555",
              minute + " min"));
    }
    Point end = peer.get(peer.size() - 1);
    boolean isLeft = end.x() < LEFT + WIDTH / 2.0;
    svg.append(line("#c0392b", 2, peer))
        .append(
            text(
                end.x() + (isLeft ? 10 : 0),
                end.y() + (isLeft ? 16 : -30),
                isLeft ? "start" : "end",
                "#c0392b",
                outcome));
    svg.append(line("#1f6fb2", 2, ours))
        .append(
            text(LEFT + WIDTH, ours.get(ours.size() - 1).y() + 22, "end", "#1f6fb2", "torchscope"));
    return svg.append("</svg>\n").toString();
  }

  private static String line(String color, int width, List<Point> points) {
    return points.stream()
        .map(point -> String.format(Locale.ROOT, "%.0f,%.1f", point.x(), point.y()))
        .collect(
            Collectors.joining(
                " ",
                "<polyline fill='none' stroke='"
                    + color
                    + "' stroke-width='"
                    + width
                    + "' points='",
                "'/>\n"));
  }

  private static String text(double x, double y, String anchor, String color, String text) {
    return String.format(
        Locale.ROOT,
        "<text x='%.0f' y='%.0f' text-anchor='%s' fill='%s'>%s</text>%n",
        x,
        y,
        anchor,
        color,
        text);
  }
}
