"""Prints the milliseconds of a 512 by 512 request on stock PyTorch: stock.py MODEL DEVICE."""

import statistics
import sys
import time

import torch
from torch.jit import _serialization


def main(file: str, device: str) -> None:
    model = _serialization.load(file, map_location=device)
    image = torch.zeros(1, 4, 512, 512)
    seconds = []
    with torch.inference_mode():
        for _ in range(101):
            start = time.perf_counter()
            model(image.clone().to(device)).cpu().clone()
            seconds.append(time.perf_counter() - start)
    print(1000 * statistics.median(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
