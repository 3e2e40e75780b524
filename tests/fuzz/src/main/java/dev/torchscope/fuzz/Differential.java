package dev.torchscope.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.Device;
import dev.torchscope.Optimization;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Case;
import dev.torchscope.support.Devices;
import dev.torchscope.support.Fixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.stream.Stream;

/** Runs random graphs under AUTO and NONE, which must not differ in anything but rounding. */
public final class Differential {
  /** Several, because a graph may write to its own weights. */
  private static final int CALLS_PER_GRAPH = 6;

  /** How many times the effect of one rounding error a result may be off by. */
  private static final double NOISE_FACTOR = 20;

  private final Device device;
  private final TorchModel helper;
  private int answered;
  private int excused;

  private Differential(Device device, TorchModel helper) {
    this.device = device;
    this.helper = helper;
  }

  /** Takes a device. On a GPU, start it with NVIDIA_TF32_OVERRIDE=0, or rounding hides faults. */
  public static void main(String[] args) {
    run(Devices.named(args[0]));
  }

  static void run(Device device) {
    try (TorchModel helper = helperOn(device)) {
      Differential differential = new Differential(device, helper);
      differential.report(Effort.seeds(500, 5000).mapToObj(differential::checkScript).toList());
    }
  }

  /**
   * The same graphs as archives, which PyTorch exports into {@code folder}, against their scripts.
   */
  static void runExported(Path folder) throws IOException, InterruptedException {
    List<Trial> trials = Effort.seeds(100, 1500).mapToObj(Trial::ofOneShape).toList();
    for (Trial trial : trials) {
      RandomRequest first = trial.requests().getFirst();
      String request = List.of(first.x().shape(), first.y().shape(), first.n()).toString();
      Files.writeString(folder.resolve(trial.seed() + ".txt"), request + "\n" + trial.graph());
    }
    Path exporter = Fixtures.root().resolve("tests/fixtures/generator/random_programs.py");
    ProcessBuilder python =
        new ProcessBuilder(
            System.getProperty("project.python"), "-B", exporter.toString(), folder.toString());
    assertThat(python.redirectError(ProcessBuilder.Redirect.INHERIT).start().waitFor()).isZero();

    try (TorchModel helper = helperOn(Device.cpu())) {
      Differential differential = new Differential(Device.cpu(), helper);
      List<Optional<String>> outcomes = new ArrayList<>();
      for (Trial trial : trials) {
        Path archive = folder.resolve(trial.seed() + ".pt2");
        if (Files.exists(archive)) {
          outcomes.add(differential.check(trial, TorchModel.load(archive)));
        }
      }
      assertThat(outcomes).hasSizeGreaterThan(trials.size() / 2);
      differential.report(outcomes);
    }
  }

  private record Trial(long seed, RandomGraph graph, List<RandomRequest> requests) {
    static Trial of(long seed, Device device) {
      SplittableRandom random = new SplittableRandom(seed);
      RandomGraph graph = new RandomGraph(random, device);
      return new Trial(
          seed,
          graph,
          Stream.generate(() -> RandomRequest.of(random)).limit(CALLS_PER_GRAPH).toList());
    }

    /** An archive is for the shapes, the strides and the integer that it was exported with. */
    static Trial ofOneShape(long seed) {
      Trial trial = of(seed, Device.cpu());
      RandomRequest first = trial.requests().getFirst();
      return new Trial(
          seed,
          trial.graph(),
          trial.requests().stream().map(each -> each.shapedLike(first)).toList());
    }
  }

  private static TorchModel helperOn(Device device) {
    return TorchModel.compile(RandomRequest.LAYOUTS + Observation.STRIDES, Devices.options(device));
  }

  /** Takes each graph's fault, if it had one. */
  private void report(List<Optional<String>> outcomes) {
    int calls = outcomes.size() * CALLS_PER_GRAPH;
    List<String> faults = outcomes.stream().flatMap(Optional::stream).toList();
    System.out.printf(
        "%d graphs, %d calls, %d answered, %d of those too sensitive to rounding to compare%n",
        outcomes.size(), calls, answered, excused);
    faults.forEach(System.out::println);
    assertThat(faults).isEmpty();
    // A generator whose graphs always threw, or always overflowed, would prove nothing.
    assertThat(answered).isGreaterThan(calls / 2);
    assertThat(excused).isLessThan(answered / 20);
  }

  private Optional<String> checkScript(long seed) {
    Trial trial = Trial.of(seed, device);
    return check(trial, trial.graph().load(Optimization.AUTO));
  }

  private Optional<String> check(Trial trial, TorchModel optimized) {
    List<RandomRequest> requests = trial.requests();
    List<Observation> actual = observe(optimized, requests);
    List<Observation> expected = observe(trial.graph().load(Optimization.NONE), requests);
    for (int call = 0; call < requests.size(); call++) {
      Optional<String> fault =
          compare(
              expected.get(call), actual.get(call), trial.graph(), requests.subList(0, call + 1));
      if (fault.isPresent()) {
        return Optional.of(
            "Seed %d, call %d: %s%n%s%n%s"
                .formatted(trial.seed(), call, fault.get(), requests.get(call), trial.graph()));
      }
    }
    return Optional.empty();
  }

  private Optional<String> compare(
      Observation none, Observation auto, RandomGraph graph, List<RandomRequest> callsSoFar) {
    if (!auto.structure().equals(none.structure())) {
      return Optional.of(
          "NONE gave %s%nAUTO gave %s".formatted(none.structure(), auto.structure()));
    }
    answered += none.threw() ? 0 : 1;
    for (int result = 0; result < none.values().size(); result++) {
      double error = none.distance(auto, result);
      double tolerance = Case.TOLERANCE * none.largestFinite(result);
      if (error <= tolerance) {
        continue;
      }
      Observation jittered = observe(graph.jittered(), callsSoFar).get(callsSoFar.size() - 1);
      if (!jittered.threw() && error > tolerance + NOISE_FACTOR * none.distance(jittered, result)) {
        return Optional.of(
            "result %d is off by %s, and its largest value is %s"
                .formatted(result, error, none.largestFinite(result)));
      }
      excused++;
      break;
    }
    return Optional.empty();
  }

  private List<Observation> observe(TorchModel model, List<RandomRequest> requests) {
    try (model) {
      return requests.stream().map(request -> Observation.of(model, request, helper)).toList();
    }
  }
}
