"""A recipe's network as a table."""

from collections import Counter
from functools import partial
from itertools import groupby
from typing import Any

import pandas as pd
import torch
from torch import nn

from lib.engine.recipe import Recipe
from lib.models.backbones import Frozen, Layers, create_backbone, cut, feature_width
from lib.models.classifier import Classifier
from lib.models.hallucination import half_size


def _kind(layer: nn.Module) -> str:
    """A mere sequence is named by its parts that have weights, as in "2 × BasicBlock"."""
    if not isinstance(layer, nn.Sequential):
        return type(layer).__name__
    kinds = Counter(map(_kind, [part for part in layer if list(part.parameters())] or layer))
    return ", ".join(kind if count == 1 else f"{count} × {kind}" for kind, count in kinds.items())


def _layers(recipe: Recipe) -> tuple[nn.Module, Layers, tuple[int, int]]:
    """The network, the layers to list, and the size of photo that it takes."""
    model, size = recipe.model, recipe.pixels.size
    if not hasattr(recipe.objective, "extra_width"):  # a hallucination network
        network = recipe.objective.network(recipe)
        weighted = {name: layer for name, layer in network.named_modules() if list(layer.parameters(recurse=False))}
        return network, weighted, half_size(size)
    trunk, tail = cut(create_backbone(model.backbone, size, None), model.tuned)
    width, count = feature_width(model.backbone, size), len(recipe.data.classes)
    top = Classifier(tail, width, count, standardise=model.standardised, hidden=model.hidden)
    layers = trunk | tail | {name: getattr(top, name) for name in ("standardise", "fc6", "fc7", "head")}
    if list(trunk | tail) == ["normalise", "pool"]:  # a backbone that is not cut into stages
        layers = {"backbone" if name == "pool" else name: layer for name, layer in layers.items()}
    return nn.Sequential(Frozen(trunk), top), layers, size


def network_table(recipe: Recipe) -> pd.DataFrame:
    """A row for each layer, or run of like layers, in the order that a photo passes them."""
    rows = []

    def note(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        weights = list(layer.parameters())
        trains = "" if not weights else "yes" if any(each.requires_grad for each in weights) else "frozen"
        rows.append((name, _kind(layer), output.shape[1:], sum(each.numel() for each in weights), trains))

    with torch.device("meta"):  # shapes alone, with no weights to load
        network, layers, size = _layers(recipe)
        for name, layer in layers.items():
            if not isinstance(layer, nn.Identity):
                layer.register_forward_hook(partial(note, name))
        network.eval()(torch.zeros(1, 3, *size, dtype=torch.uint8))
    table = []
    for (kind, shape, count, trains), alike in groupby([("photo", "", (3, *size), 0, ""), *rows], lambda row: row[1:]):
        names = [row[0] for row in alike]
        name = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
        table.append((name, kind, " × ".join(map(str, shape)), count * len(names) or None, trains))
    return pd.DataFrame(table, columns=["layer", "kind", "output", "weights", "trains"])
