"""OpenVINO in float32 as a contestant, which Contestant.java describes."""

import importlib.util
import itertools
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from requests_in import Request, parse, read_requests


class Caller:
    def __init__(self, model: Any, requests: list[Request], round_size: int, steps: int) -> None:
        self.inference = model.create_infer_request()
        self.requests = itertools.cycle(requests)
        self.round_size = round_size
        self.steps = steps

    def serve(self, request: Request) -> Any:
        for _ in range(self.steps):
            first, *state = self.inference.infer(request, share_inputs=True).to_tuple()
            request = [request[0], *state]
        return first

    def time(self, millis: float) -> float:
        start, served = time.perf_counter_ns(), 0
        while time.perf_counter_ns() - start < millis * 1e6:
            for request in itertools.islice(self.requests, self.round_size):
                self.serve(request)
            served += self.round_size
        return (time.perf_counter_ns() - start) / served


def main(starter: str, file: str, caller_count: int, round_size: int, steps: int) -> None:
    if importlib.util.find_spec("openvino_telemetry"):
        sys.exit("OpenVINO must be installed with --no-deps, or it sends telemetry.")
    import openvino

    core, requests = openvino.Core(), read_requests()
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    core.compile_model(starter, "CPU", settings)(parse("floats 16"))

    start = time.perf_counter_ns()
    model = core.compile_model(file, "CPU", settings)
    callers = [Caller(model, requests, round_size, steps) for _ in range(caller_count)]
    loaded = time.perf_counter_ns()
    outputs = [callers[0].serve(requests[0]) for _ in range(3)]
    first_calls = time.perf_counter_ns() - loaded
    print(abs(outputs[-1]).sum(dtype=float), loaded - start, first_calls, flush=True)

    with ThreadPoolExecutor(caller_count) as pool:
        for line in sys.stdin:
            turns = pool.map(Caller.time, callers, itertools.repeat(float(line)))
            print(statistics.mean(turns), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]))
