"""Exports ResNet-50 and a text encoder of MiniLM's shape: networks_on_host.py FOLDER.

The weights are random, so that nothing is downloaded. The reference outputs are the CPU's.
"""

import sys
from pathlib import Path

import timm
import torch
import transformers
from real_models import MiniLM, sentences
from reference import export, publish, script, trace


def resnet50(folder: Path) -> None:
    module = timm.create_model("resnet50", zero_init_last=False)
    for name, norm in module.named_modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            # As in a trained network, each block adds a little to what it was given.
            norm.weight.data.uniform_(0.5, 1.5).mul_(0.2 if name.endswith("bn3") else 1)
            norm.bias.data.uniform_(-0.1, 0.1)
    cases = [(torch.rand(1, 3, 224, 224),), (torch.rand(3, 3, 160, 192),)]
    publish("resnet50", {"scripted": script(module)}, module, cases, folder)
    export(module, cases[1], [[0, 2, 3]], folder / "resnet50-exported.pt2")


def encoder(folder: Path) -> None:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    # Written out, attention is there to be fused.
    config._attn_implementation = "eager"
    module = MiniLM(transformers.BertModel(config)).eval()
    cases = [sentences(2, 32), sentences(1, 7), sentences(16, 256)]
    publish("encoder", {"traced": trace(module, cases[0])}, module, cases, folder)
    export(module, cases[0], [[0, 1], [0, 1]], folder / "encoder-exported.pt2")


if __name__ == "__main__":
    torch.manual_seed(0)
    resnet50(Path(sys.argv[1]))
    encoder(Path(sys.argv[1]))
