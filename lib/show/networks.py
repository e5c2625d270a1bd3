"""A recipe's network as a table."""

from itertools import groupby
from typing import Any

import pandas as pd
import torch
from torch import nn

from lib.engine.recipe import Recipe
from lib.models.backbones import Frozen, create_backbone, cut, feature_width
from lib.models.classifier import Classifier
from lib.models.hallucination import half_size


def network_table(recipe: Recipe) -> pd.DataFrame:
    """A row for each layer, or run of like layers, in the order that a photo passes them."""
    model, size, rows = recipe.model, recipe.pixels.size, []
    with torch.device("meta"):  # shapes alone, with no weights to load
        if hasattr(recipe.objective, "extra_width"):
            trunk, tail = cut(create_backbone(model.backbone, size, None), model.tuned)
            width, count = feature_width(model.backbone, size), len(recipe.data.classes)
            top = Classifier(tail, width, count, standardise=model.standardised, hidden=model.hidden)
            network: nn.Module = nn.Sequential(Frozen(trunk), top)
            layers = trunk | tail | {name: getattr(top, name) for name in ("standardise", "fc6", "fc7", "head")}
        else:
            network, size = recipe.objective.network(recipe), half_size(size)
            layers = {name: layer for name, layer in network.named_modules() if list(layer.parameters(recurse=False))}

        def note(name: str, layer: nn.Module, output: Any) -> None:
            count, trains = (
                sum(each.numel() for each in layer.parameters()),
                any(p.requires_grad for p in layer.parameters()),
            )
            rows.append((name, type(layer).__name__, " × ".join(map(str, output.shape[1:])), count, "yes" * trains))

        for name, layer in layers.items():
            if not isinstance(layer, nn.Identity):
                layer.register_forward_hook(lambda layer, _, output, name=name: note(name, layer, output))  # type: ignore[misc]
        network.eval()(torch.zeros(1, 3, *size, dtype=torch.uint8))
    table = [("photo", "", " × ".join(map(str, (3, *size))), "", "")]
    for (kind, shape, count, trains), alike in groupby(rows, lambda row: row[1:]):
        names = [row[0] for row in alike]
        name = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
        table.append((name, kind, shape, f"{count * len(names):,}" if count else "", trains))
    return pd.DataFrame(table, columns=["layer", "kind", "output", "weights", "trains"])
