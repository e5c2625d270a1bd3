"""Any backbone as one sequence of named layers, from pixels (0 to 255) to pooled features, so that it can be cut."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

import timm
import torch
import torchvision
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import ResNet, VisionTransformer
from torch import Tensor, nn

from lib.models.swin import fuse_attention

Layers = dict[str, nn.Module]


class Normalise(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.as_tensor(mean).view(3, 1, 1))
        self.register_buffer("deviation", torch.as_tensor(deviation).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels / 255 - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)


class Frozen(nn.Sequential):
    """Layers that never learn: no gradients of their own, no dropout, fixed batch statistics."""

    def __init__(self, layers: Layers) -> None:
        super().__init__(OrderedDict(layers))
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class Tokens(nn.Module):
    """A vision transformer's patch, position and class embeddings."""

    def __init__(self, transformer: VisionTransformer) -> None:
        super().__init__()
        transformer.blocks, transformer.norm = nn.Sequential(), nn.Identity()
        self.transformer = transformer

    def forward(self, pixels: Tensor) -> Tensor:
        return self.transformer.forward_features(pixels)


class TokenPool(nn.Module):
    """The first (class) token beside the mean patch."""

    def __init__(self, norm: nn.Module, prefix: int) -> None:
        super().__init__()
        self.norm, self.prefix = norm, prefix

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.norm(tokens)
        return torch.cat([tokens[:, 0], tokens[:, self.prefix :].mean(1)], 1)


def create_backbone(name: str, size: tuple[int, int], weights: Path | None, drop_path: float = 0) -> Layers:
    """The layers of a timm model or of "alexnet". Transformers, ResNets and AlexNet come apart; others are whole."""
    if name == "alexnet":
        return {"normalise": Normalise(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD), **_alexnet(weights)}
    model = _timm_model(name, size, weights, drop_path)
    config = model.pretrained_cfg
    layers: Layers = {
        "normalise": Normalise(config.get("mean", IMAGENET_DEFAULT_MEAN), config.get("std", IMAGENET_DEFAULT_STD))
    }
    if type(model) is VisionTransformer:
        # On a CPU two plain products beat PyTorch's fused attention: by a fifth forwards, and by more backwards.
        for block in model.blocks:
            block.attn.fused_attn = torch.cuda.is_available()  # type: ignore[union-attr]
        blocks = {f"block{number}": block for number, block in enumerate(model.blocks, 1)}
        pool = TokenPool(model.fc_norm if isinstance(model.norm, nn.Identity) else model.norm, model.num_prefix_tokens)
        model.fc_norm = nn.Identity()
        return layers | {"stem": Tokens(model), **blocks, "pool": pool}
    if type(model) is ResNet:
        stem = nn.Sequential(model.conv1, model.bn1, model.act1, model.maxpool)
        stages = {f"layer{number}": getattr(model, f"layer{number}") for number in range(1, 5)}
        return layers | {"stem": stem, **stages, "pool": model.global_pool}
    return layers | {"pool": fuse_attention(model)}


@cache
def feature_width(name: str, size: tuple[int, int]) -> int:
    if name == "alexnet":
        return 4096
    with torch.device("meta"):
        model = _timm_model(name, size, None, 0)
    return 2 * model.num_features if type(model) is VisionTransformer else model.head_hidden_size


def cut(layers: Layers, tuned: int | None) -> tuple[Layers, Layers]:
    """The frozen trunk and the tail that trains: the last `tuned` blocks, none for 0, everything for None."""
    names = list(layers)
    blocks = [name for name in names if name.startswith(("block", "layer", "conv", "fc"))]
    if tuned and tuned > len(blocks):
        raise ValueError(f"This backbone comes apart into {len(blocks)} blocks, so `tuned` cannot be {tuned}.")
    return _cut_at(layers, 0 if tuned is None else names.index(blocks[-tuned]) if tuned else len(names))


def split_after(layers: Layers, last: str) -> tuple[Layers, Layers]:
    if last not in (names := list(layers)):
        raise ValueError(f"This backbone has no layer {last!r}. Choose from: {', '.join(names[1:])}.")
    return _cut_at(layers, names.index(last) + 1)


def _cut_at(layers: Layers, at: int) -> tuple[Layers, Layers]:
    return dict(list(layers.items())[:at]), dict(list(layers.items())[at:])


def _timm_model(name: str, size: tuple[int, int], weights: Path | None, drop_path: float) -> Any:
    options: dict[str, Any] = {"drop_path_rate": drop_path} if drop_path else {}
    config = timm.get_pretrained_cfg(name)
    if config and config.fixed_input_size:
        options["img_size"] = tuple(size)
    if weights:
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False}}
    try:
        return timm.create_model(name, num_classes=0, **options)
    except RuntimeError as error:
        raise ValueError(f"{name} could not be built from {weights or 'a random start'}: {error}"[:400]) from error


def _alexnet(weights: Path | None) -> Layers:
    model = torchvision.models.alexnet()
    if weights:
        own = weights.suffix == ".safetensors"
        model.load_state_dict(load_file(weights) if own else torch.load(weights, weights_only=True))
    features, top = model.features, model.classifier
    ends = [0, 2, 5, 8, 10, 12]  # each convolution with its ReLU, after the pooling before it
    convolutions = {f"conv{number}": features[ends[number - 1] : ends[number]] for number in range(1, 6)}
    pool = nn.Sequential(features[12], model.avgpool, nn.Flatten())
    return convolutions | {"pool": pool, "fc6": top[:3], "fc7": top[3:6]}
