"""Compiles AOTInductor packages for a device: package_on_host.py DEVICE FOLDER."""

import sys
from pathlib import Path

import torch
from packages import compile_package
from torch import Tensor, nn
from torch.export import Dim


class Tally(nn.Module):
    """Has two dynamic sizes, 4 MiB of weights, and a buffer that a compiled kernel writes."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((1024, 1024), 0.5), requires_grad=False)
        self.total = nn.Buffer(torch.zeros(1024))

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        rows = x @ self.weight * mask[..., None]
        self.total.add_(rows.sum((0, 1)))
        return rows, self.total.clone()


def main(device: torch.device, folder: Path) -> None:
    sizes = {0: Dim("batch", max=64), 1: Dim("length", max=128)}
    inputs = torch.ones(2, 5, 1024, device=device), torch.ones(2, 5, device=device)
    program = torch.export.export(Tally().to(device), inputs, dynamic_shapes=(sizes, sizes))
    compile_package(program, folder / "tally.pt2", freeze=False)

    table, ids = nn.Embedding(10, 4, device=device), torch.ones(8, dtype=torch.int64, device=device)
    compile_package(torch.export.export(table, (ids,)), folder / "lookup.pt2", freeze=False)


if __name__ == "__main__":
    main(torch.device(sys.argv[1]), Path(sys.argv[2]))
