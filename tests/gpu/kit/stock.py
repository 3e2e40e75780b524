"""Times requests on stock PyTorch, from arrays to arrays: stock.py DEVICE IMAGE_SERVICE FOLDER.

Each line of its output has a request's name, model file and inputs, then the median milliseconds of
the way in, the call, the way out and all three, then the requests a second from eight callers.
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.jit import _serialization
from torch.utils._pytree import tree_leaves

CALLERS = 8
WARM_UP_SECONDS = 0.7
MEASURED_SECONDS = 1.0

Phases = tuple[float, float, float, float]


def example(description: str) -> torch.Tensor:
    dtype, sizes = description.split(":")
    shape = [int(size) for size in sizes.split("x")]
    return torch.ones(shape, dtype=torch.int64) if dtype == "int64" else torch.rand(shape)


def repeat(request: Callable[[], Phases], seconds: float) -> list[Phases]:
    end = time.perf_counter() + seconds
    requests: list[Phases] = []
    with torch.inference_mode():
        # TorchScript optimises a graph during its first calls.
        while len(requests) < 5 or time.perf_counter() < end:
            requests.append(request())
    return requests


def measure(file: Path, inputs: str, device: torch.device) -> list[float]:
    model = _serialization.load(file, map_location=device)
    arrays = [example(description).numpy() for description in inputs.split()]

    def request(waits_after_call: bool = False) -> Phases:
        start = time.perf_counter()
        arguments = [torch.from_numpy(array).to(device) for array in arrays]
        uploaded = time.perf_counter()
        outputs = model(*arguments)
        if waits_after_call and device.type == "cuda":
            torch.cuda.synchronize(device)
        called = time.perf_counter()
        for output in tree_leaves(outputs):
            output.cpu().numpy()
        end = time.perf_counter()
        return uploaded - start, called - uploaded, end - called, end - start

    # The same threads each time, because cuDNN's plans belong to a thread.
    with ThreadPoolExecutor(CALLERS) as callers:

        def throughput(seconds: float) -> float:
            start = time.perf_counter()
            done = callers.map(lambda _: len(repeat(request, seconds)), range(CALLERS))
            return sum(done) / (time.perf_counter() - start)

        repeat(request, WARM_UP_SECONDS)
        throughput(WARM_UP_SECONDS)
        together = throughput(MEASURED_SECONDS)
    alone = repeat(lambda: request(waits_after_call=True), MEASURED_SECONDS)
    return [1000 * statistics.median(phase) for phase in zip(*alone, strict=True)] + [together]


def main(device: torch.device, image_service: Path, folder: Path) -> None:
    resnet, encoder = folder / "resnet50-scripted.pt", folder / "encoder-traced.pt"
    for name, file, inputs in [
        ("Image service, 512 by 512", image_service, "float32:1x4x512x512"),
        ("ResNet-50, batch 1", resnet, "float32:1x3x224x224"),
        ("ResNet-50, batch 16", resnet, "float32:16x3x224x224"),
        ("Text encoder, 1 by 32", encoder, "int64:1x32 int64:1x32"),
        ("Text encoder, 16 by 256", encoder, "int64:16x256 int64:16x256"),
    ]:
        if file.exists():
            print(name, file, inputs, *measure(file, inputs, device), sep="\t")


if __name__ == "__main__":
    main(torch.device(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
