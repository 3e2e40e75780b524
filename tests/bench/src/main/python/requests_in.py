"""Reads the requests that the benchmark sends, as Contestant.java describes them."""

import sys

import numpy as np
from numpy.typing import NDArray

type Request = list[NDArray[np.float32] | NDArray[np.int64]]


def parse(line: str) -> Request:
    request: Request = []
    for kind, *sizes in (text.split() for text in line.split(",")):
        shape = [int(size) for size in sizes]
        ramp = np.resize(np.arange(17, dtype=np.float32) / np.float32(16), shape)
        request.append(np.ones(shape, np.int64) if kind == "tokens" else ramp)
    return request


def read_requests() -> list[Request]:
    return [parse(line) for line in iter(lambda: sys.stdin.readline().strip(), "")]
