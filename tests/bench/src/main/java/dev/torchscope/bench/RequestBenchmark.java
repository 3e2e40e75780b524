package dev.torchscope.bench;

import java.util.List;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.infra.Blackhole;

/** Requests in the steady state, and the start of a model's life. {@link PeerTable} runs it. */
@State(Scope.Benchmark)
@SuppressWarnings("NullAway.Init") // JMH fills in the parameters and calls the set-up.
public class RequestBenchmark {
  @Param public Library library;
  @Param public Workload workload;

  private List<Request> requests;

  /** Kept, since a model that the collector finds is logged as a leak. */
  Library.Loaded starter;

  public RequestBenchmark() {}

  /** Starts the library, so that the model's own loading is what gets timed. */
  @Setup
  public void start() throws Exception {
    requests = workload.requests();
    starter = library.load(Workload.ADD_ONE.model());
    starter.get().serve(Workload.ADD_ONE.requests().get(0));
  }

  @State(Scope.Benchmark)
  public static class Shared {
    Library.Loaded model;

    public Shared() {}

    @Setup
    public void load(RequestBenchmark benchmark) throws Exception {
      model = benchmark.library.load(benchmark.workload.model());
    }
  }

  @State(Scope.Thread)
  public static class Caller {
    Library.Server server;
    int next;

    public Caller() {}

    @Setup
    public void connect(Shared shared) {
      server = shared.model.get();
    }
  }

  @Benchmark
  public void steady(Caller caller, Blackhole sink) throws Exception {
    for (int i = workload.round(); i > 0; i--) {
      sink.consume(caller.server.serve(requests.get(caller.next)));
      caller.next = caller.next + 1 == requests.size() ? 0 : caller.next + 1;
    }
  }

  @Benchmark
  public Object loading() throws Exception {
    return library.load(workload.model());
  }

  @Benchmark
  public void firstThreeCalls(Caller caller, Blackhole sink) throws Exception {
    for (int i = 0; i < 3; i++) {
      sink.consume(caller.server.serve(requests.get(0)));
    }
  }
}
