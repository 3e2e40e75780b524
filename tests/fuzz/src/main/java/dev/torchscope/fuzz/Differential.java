package dev.torchscope.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.Device;
import dev.torchscope.Optimization;
import dev.torchscope.TorchModel;
import dev.torchscope.support.Case;
import dev.torchscope.support.Devices;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.stream.Stream;

/** Runs random graphs under AUTO and NONE, which must not differ in anything but rounding. */
public final class Differential {
  /** Several, because a layer's packing and padding depend on the calls before. */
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
    String methods = RandomRequest.LAYOUTS + Observation.STRIDES;
    try (TorchModel helper = TorchModel.compile(methods, Devices.options(device))) {
      new Differential(device, helper).checkAll();
    }
  }

  private void checkAll() {
    int graphs = Effort.choose(500, 5000);
    List<String> faults = new ArrayList<>();
    for (long seed = Effort.FIRST_SEED; seed < Effort.FIRST_SEED + graphs; seed++) {
      check(seed).ifPresent(faults::add);
    }
    System.out.printf(
        "%d graphs, %d calls, %d answered, %d of those too sensitive to rounding to compare%n",
        graphs, graphs * CALLS_PER_GRAPH, answered, excused);
    faults.forEach(System.out::println);
    assertThat(faults).isEmpty();
    // A generator whose graphs always threw, or always overflowed, would prove nothing.
    assertThat(answered).isGreaterThan(graphs * CALLS_PER_GRAPH / 2);
    assertThat(excused).isLessThan(answered / 20);
  }

  private Optional<String> check(long seed) {
    SplittableRandom random = new SplittableRandom(seed);
    RandomGraph graph = new RandomGraph(random, device);
    List<RandomRequest> requests =
        Stream.generate(() -> RandomRequest.of(random)).limit(CALLS_PER_GRAPH).toList();
    List<Observation> expected = observe(graph.load(Optimization.NONE), requests);
    List<Observation> actual = observe(graph.load(Optimization.AUTO), requests);
    for (int call = 0; call < requests.size(); call++) {
      Optional<String> fault =
          compare(expected.get(call), actual.get(call), graph, requests.subList(0, call + 1));
      if (fault.isPresent()) {
        return Optional.of(
            "Seed %d, call %d: %s%n%s%n%s"
                .formatted(seed, call, fault.get(), requests.get(call), graph));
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
