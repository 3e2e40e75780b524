# /// script
# requires-python = ">=3.12"
# dependencies = ["sentence-transformers", "timm", "torch", "torchvision", "transformers>=5.27"]
# ///
"""Writes a Hugging Face, timm or torchvision model to one file that torchscope loads.

The file is checked against the original at other sizes, and exists only if that passes.
"""

import argparse
import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.jit import _script, _serialization  # PyTorch 2.16 no longer exports them.
from torch.utils._pytree import tree_leaves
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.transforms.functional import to_pil_image

Target = dict[str, Tensor] | None
ANY = torch.export.Dim.DYNAMIC

# Source for TorchModel.compile, which Python can run too.
PREPROCESS = """\
def forward(self, image):
    # From uint8 RGB of shape [height, width, 3] to a batch of one.
    height, width = image.size(0), image.size(1)
    size = {size}
    batch = F.interpolate(image.permute(2, 0, 1)[None], size, mode="{mode}", antialias=True)
    top, left = int({round}((size[0] - {rows}) / 2)), int({round}((size[1] - {columns}) / 2))
    batch = batch[:, :, top : top + {rows}, left : left + {columns}].float() / 255
    return (batch - torch.tensor({mean})[:, None, None]) / torch.tensor({std})[:, None, None]
"""


@dataclass
class Job:
    module: nn.Module
    # Export traces the first. The file is checked on the others, and the last is the usage example.
    requests: list[tuple[Any, ...]]
    # The sizes that vary. None makes the file TorchScript.
    dynamic_shapes: tuple[Any, ...] | None
    extra_files: dict[str, str]


class Wrapper(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model


class TextEncoder(Wrapper):
    """Takes the same three inputs whatever the model, and passes on those that it names."""

    def __init__(self, model: nn.Module, names: list[str], result: str) -> None:
        super().__init__(model)
        self.names, self.result = names, result

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Any:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if "token_type_ids" in self.names:
            inputs["token_type_ids"] = token_type_ids
        is_pipeline = isinstance(self.model, nn.Sequential)
        outputs = self.model(inputs) if is_pipeline else self.model(**inputs)
        return outputs[self.result] if self.result in outputs else dict(outputs)


class Decoder(Wrapper):
    """Returns the next token's logits, and the cache: each layer's keys, then its values."""

    def forward(self, input_ids: Tensor, cache: list[Tensor]) -> dict[str, Any]:
        past = transformers.DynamicCache(zip(cache[::2], cache[1::2], strict=True))
        logits = self.model(input_ids, cache=past, logits_to_keep=1).logits
        return {"logits": logits[:, -1], "cache": flatten(past)}


class Classifier(Wrapper):
    def forward(self, images: Tensor) -> Any:
        outputs = self.model(images)
        return outputs if isinstance(outputs, Tensor) else outputs.get("logits", dict(outputs))


class Detector(Wrapper):
    def forward(self, images: Tensor) -> list[dict[str, Tensor]]:
        outputs = self.model(images.unbind())
        # Once scripted, a detector returns its losses too.
        return outputs[1] if torch.jit.is_scripting() else outputs  # type: ignore[no-any-return]


class ExactResize(GeneralizedRCNNTransform):  # type: ignore[misc]
    """Once scripted, torchvision's own works out its scale in float32, and can lose a row."""

    def resize(self, image: Tensor, target: Target = None) -> tuple[Tensor, Target]:
        if not torch.jit.is_scripting():
            return super().resize(image, target)  # type: ignore[no-any-return]
        sides = image.shape[1:]
        scale = min(self.min_size[-1] / min(sides), self.max_size / max(sides))
        size = [int(side * scale) for side in sides]
        return nn.functional.interpolate(image[None], size, mode="bilinear")[0], target


def flatten(cache: Any) -> list[Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def lines(labels: Iterable[str]) -> str:
    return "".join(f"{label}\n" for label in labels)


def tokenizer_files(tokenizer: Any, most_tokens: int | None) -> dict[str, str]:
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    if most_tokens is not None:
        backend.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
        backend.enable_truncation(most_tokens)
    return {"tokenizer.json": backend.to_str()}


def text_encoder(model: nn.Module, tokenizer: Any, result: str, files: dict[str, str]) -> Job:
    def request(batch: int, length: int) -> tuple[Tensor, ...]:
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[1:, length // 2 :] = 0
        return torch.randint(len(tokenizer), mask.shape), mask, torch.zeros_like(mask)

    module = TextEncoder(model, tokenizer.model_input_names, result)
    requests = [request(2, 9), request(5, 70), request(1, 16)]
    files = files | tokenizer_files(tokenizer, min(tokenizer.model_max_length, 1 << 20))
    return Job(module, requests, ({0: ANY, 1: ANY},) * 3, files)


def decoder(model: nn.Module, tokenizer: Any) -> Job:
    def request(batch: int, new: int, old: int) -> tuple[Any, ...]:
        ids = torch.randint(len(tokenizer), (batch, old + new))
        cache = flatten(model(ids, use_cache=True).cache)
        return ids[:, old:].clone(), [tensor[:, :, :old].clone() for tensor in cache]

    requests = [request(2, 4, 9), request(3, 1, 30), request(1, 1, 1), request(1, 16, 0)]
    sizes = ({0: ANY, 1: ANY}, [{0: ANY, 2: ANY}] * len(requests[0][1]))
    return Job(Decoder(model), requests, sizes, tokenizer_files(tokenizer, None))


def classifier(
    model: nn.Module, labels: Iterable[str], transform: Callable[[Any], Tensor], **settings: Any
) -> Job:
    """`resize` among the settings is the shorter side, or else both sides."""
    resize, (rows, columns) = settings["resize"], settings["crop"]
    scaled = f"[{resize} * side // min(height, width) for side in [height, width]]"
    source = PREPROCESS.format(
        size=scaled if isinstance(resize, int) else list(resize),
        rows=rows,
        columns=columns,
        mean=[float(mean) for mean in settings["mean"]],
        std=[float(std) for std in settings["std"]],
        mode=settings["mode"],
        round=settings.get("round", "round"),
    )
    names: dict[str, Any] = {"torch": torch, "F": nn.functional}
    exec(source, names)
    noise = torch.randint(256, (3, 375, 500), dtype=torch.uint8)
    difference = names["forward"](None, noise.permute(1, 2, 0))[0] - transform(to_pil_image(noise))
    # Pillow and PyTorch may round a resized pixel differently.
    if difference.abs().max() * min(settings["std"]) > 2.5 / 255:
        raise ValueError("its preprocessing is more than a resize, a centre crop and a norm")
    requests = [(torch.randn(batch, 3, rows, columns),) for batch in (2, 3, 1)]
    files = {"labels.txt": lines(labels), "preprocess.py": source}
    return Job(Classifier(model), list(requests), ({0: ANY},), files)


def from_timm(name: str, pretrained: bool) -> Job:
    model: Any = timm.create_model(name, pretrained=pretrained)
    config = timm.data.resolve_model_data_config(model)
    crop = config["input_size"][1:]
    resize = [int(side / config["crop_pct"]) for side in crop]
    labels = model.pretrained_cfg.get("label_names") or map(str, range(model.num_classes))
    if subset := timm.data.infer_imagenet_subset(model):
        labels = timm.data.ImageNetInfo(subset).label_descriptions()
    return classifier(
        model,
        labels,
        timm.data.create_transform(**config),
        resize=resize if config["crop_mode"] == "squash" else resize[0],
        crop=crop,
        mode=config["interpolation"],
        mean=config["mean"],
        std=config["std"],
    )


def from_torchvision(name: str, pretrained: bool) -> Job:
    models = torchvision.models
    weights = models.get_model_weights(name).DEFAULT
    chosen, labels = weights if pretrained else None, weights.meta.get("categories", [])
    if name in models.list_models(models.detection):
        model = models.get_model(name, weights=chosen, weights_backbone=None)
        model._has_warned = True  # About the losses, which the wrapper drops.
        if model.transform.fixed_size is None:
            model.transform.__class__ = ExactResize
        shapes = [(2, 3, 200, 300), (2, 3, 333, 250), (1, 3, 427, 640)]
        images: list[tuple[Any, ...]] = [(torch.rand(shape),) for shape in shapes]
        return Job(Detector(model), images, None, {"labels.txt": lines(labels)})
    if name not in models.list_models(models):
        raise ValueError("of torchvision's models, only classifiers and detectors are covered")
    steps = weights.transforms()
    return classifier(
        models.get_model(name, weights=chosen),
        labels,
        steps,
        resize=steps.resize_size[0],
        crop=steps.crop_size * 2,
        mode=steps.interpolation.value,
        mean=steps.mean,
        std=steps.std,
    )


def image_classifier(model: Any, processor: Any, labels: list[str]) -> Job:
    size = dict(processor.size)
    resize = size.get("shortest_edge") or (size["height"], size["width"])
    crop = (resize, resize) if isinstance(resize, int) else resize
    if getattr(processor, "crop_pct", None) and isinstance(resize, int):
        resize = int(resize / processor.crop_pct) if resize < 384 else crop
    elif getattr(processor, "do_center_crop", False):
        crop = processor.crop_size["height"], processor.crop_size["width"]
    return classifier(
        model,
        labels,
        lambda image: processor(image, return_tensors="pt").pixel_values[0],
        resize=resize,
        crop=crop,
        round="int",
        mode="bicubic" if processor.resample == 3 else "bilinear",
        mean=processor.image_mean,
        std=processor.image_std,
    )


def from_hugging_face(name: str) -> Job:
    config = transformers.AutoConfig.from_pretrained(name)
    kind = (config.architectures or ["AutoModel"])[0]
    if config.is_encoder_decoder:
        raise ValueError(f"{kind} has an encoder and a decoder, which this script does not cover")
    if kind.endswith("Model"):
        import sentence_transformers  # It takes seconds to import.

        if sentence_transformers.util.is_sentence_transformer_model(name):
            pipeline = sentence_transformers.SentenceTransformer(name, device="cpu").float()
            return text_encoder(pipeline, pipeline.tokenizer, "sentence_embedding", {})
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    labels = [label for _, label in sorted((config.id2label or {}).items())]
    if model.main_input_name == "pixel_values":
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        return image_classifier(model, processor, labels)
    if model.main_input_name != "input_ids":
        raise ValueError(f"{kind} takes {model.main_input_name}, and not text or images")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if model.can_generate():
        return decoder(model, tokenizer)
    return text_encoder(model, tokenizer, "logits", {"labels.txt": lines(labels)})


@torch.no_grad()
def find(name: str, pretrained: bool = True) -> Job:
    torch.manual_seed(0)
    library, _, short = name.rpartition("/")
    if library == "timm" or (not library and timm.is_model(short)):
        return from_timm(short, pretrained)
    if library == "torchvision" or (not library and short in torchvision.models.list_models()):
        return from_torchvision(short, pretrained)
    if not pretrained:
        raise ValueError("--random-weights is for timm's and torchvision's models")
    return from_hugging_face(name)


def describe(argument: Tensor | list[Tensor]) -> tuple[str, str]:
    """Returns the argument as `./dev demo` takes it, and Java that makes one like it."""
    if isinstance(argument, list):
        shape, java = describe(argument[0])
        return f"{len(argument)}*{shape}", f"Collections.nCopies({len(argument)}, {java})"
    dtype, sizes = str(argument.dtype).removeprefix("torch."), list(map(str, argument.shape))
    return f"{'x'.join(sizes)}:{dtype}", f"scope.zeros(DType.{dtype.upper()}, {', '.join(sizes)})"


def save(job: Job, file: Path) -> Any:
    """Returns the model that PyTorch reads back."""
    example = " ".join(describe(argument)[0] for argument in job.requests[-1])
    extra_files = job.extra_files | {"inputs.txt": example}
    if job.dynamic_shapes is None:
        _script.script(job.module).save(str(file), _extra_files=extra_files)
        return _serialization.load(file)
    program = torch.export.export(job.module, job.requests[0], dynamic_shapes=job.dynamic_shapes)
    torch.export.save(program, file, extra_files=extra_files)
    return torch.export.load(file).module()


def check(job: Job, saved: Any) -> None:
    for request in job.requests[1:]:
        results = tree_leaves(saved(*request)), tree_leaves(job.module(*request))
        for actual, expected in zip(*results, strict=True):
            largest = float(expected.abs().max()) if expected.numel() else 0
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * largest)


def usage(job: Job, file: Path) -> str:
    names = job.module.forward.__code__.co_varnames[1 : 1 + len(job.requests[-1])]
    inputs = zip(names, job.requests[-1], strict=True)
    return "\n".join(
        [
            "import dev.torchscope.*;\n\nvoid main() {",
            f"  try (TorchModel model = TorchModel.load(Path.of({json.dumps(str(file))}));",
            "      TensorScope scope = TensorScope.open()) {",
            *(f"    var {name} = {describe(argument)[1]};" for name, argument in inputs),
            f"    IO.println(model.forward(scope, {', '.join(names)}));\n  }}\n}}",
        ]
    )


@torch.no_grad()
def export(job: Job, name: str, file: Path | None = None) -> None:
    job.module.eval()
    file = file or Path(Path(name).name + (".pt2" if job.dynamic_shapes else ".pt"))
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "model.pt2")
        check(job, save(job, draft))
        draft.replace(file)
    extras = ", ".join(job.extra_files)
    print(f"Wrote {file}, with {extras}.", file=sys.stderr)
    print("This Java calls it. docs/recipes.md shows how to fill the inputs.\n", file=sys.stderr)
    print(usage(job, file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="such as distilbert/distilgpt2, timm/NAME or torchvision/NAME")
    parser.add_argument("file", type=Path, nargs="?", help="by default NAME.pt2, or NAME.pt")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    arguments = parser.parse_args()
    if arguments.file and not arguments.file.parent.is_dir():
        parser.error(f"there is no folder {arguments.file.parent}")
    warnings.simplefilter("ignore")
    try:
        export(find(arguments.name, not arguments.random_weights), arguments.name, arguments.file)
    except Exception as failure:
        sys.exit(f"Cannot export {arguments.name}: {type(failure).__name__}: {failure}")


if __name__ == "__main__":
    main()
