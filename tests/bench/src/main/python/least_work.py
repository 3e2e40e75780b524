"""Counts the least work in a model's matrix products: least_work.py ARCHIVE STEPS < requests.

It prints the operations and the bytes of weights for a request, on average. A 3x3 convolution with
a stride of 1 counts a quarter, as in Winograd's F(4x4, 3x3).
"""

import math
import sys
from typing import Any

import torch
import transformers.modeling_outputs  # noqa: F401  Loading needs the classes of the results.
from requests_in import read_requests
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}


class Counter(TorchDispatchMode):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.weights = {each.untyped_storage().data_ptr() for each in module.parameters()}
        self.operations = 0.0
        self.bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in PRODUCTS:
            self.add(args[-1], result.numel() * args[-1].shape[-2])
        elif name == "convolution":
            image, weight, _, stride, _, dilation, is_transposed, _, groups = args
            products = (image if is_transposed else result).numel() * math.prod(weight.shape[1:])
            is_winograd = weight.shape[2:] == (3, 3) and max(*stride, *dilation, groups) == 1
            self.add(weight, products / (4 if is_winograd else 1))
        return result

    def add(self, right: torch.Tensor, products: float) -> None:
        self.operations += 2 * products
        if right.untyped_storage().data_ptr() in self.weights:
            self.bytes += right.nbytes


def main(archive: str, steps: int) -> None:
    module, requests = torch.export.load(archive).module(), read_requests()
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), Counter(module) as counter:
        for request in requests:
            inputs = [torch.from_numpy(array) for array in request]
            for _ in range(steps):
                inputs = [inputs[0], *tree_leaves(module(*inputs))[1:]]
    print(counter.operations / len(requests), counter.bytes / len(requests))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
