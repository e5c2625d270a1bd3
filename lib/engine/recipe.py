"""A recipe says everything that decides a run's result, as small frozen values, and nothing else."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import pandas as pd

from lib.data.views import VIEW_VERSION, chain_keys, derive, distinct_chains, photo_names
from lib.engine.weights import PRETRAINED, weights_file
from lib.system.hints import require_known
from lib.system.keys import fields_of, file_key, key_of, text_key

RESULT_VERSION = 1  # rises when the same recipe would train to another result


def _require(settings: Any, name: str, allowed: bool, wanted: str) -> None:
    if not allowed:
        raise ValueError(f"`{name}` must be {wanted}, not {getattr(settings, name)!r}.")


def _require_choice(settings: Any, name: str, *choices: str) -> None:
    _require(settings, name, getattr(settings, name) in choices, f"one of {', '.join(choices)}")


def _require_count(settings: Any, name: str, least: int, optional: bool = False) -> None:
    value = getattr(settings, name)
    allowed = (optional and value is None) or (isinstance(value, Integral) and int(value) >= least)
    _require(settings, name, allowed, f"a whole number from {least}")


def require_number(settings: Any, name: str, below: float = math.inf, *, positive: bool = False) -> None:
    value = getattr(settings, name)
    allowed = isinstance(value, Real) and 0 <= float(value) < below and not (positive and value == 0)
    wanted = "a positive number" if positive else "a number from 0"
    _require(settings, name, allowed, wanted if below == math.inf else f"{wanted} and below {below}")


class Data:
    """The train and validation rows of a view. Test rows never enter, so they can choose nothing."""

    def __init__(self, rows: pd.DataFrame, classes: Sequence[str]) -> None:
        rows = derive(rows[rows["side"] != "test"])
        chains = chain_keys(rows)
        facts = [photo_names(rows), chains, *(rows[name].tolist() for name in ("side", "domain", "label"))]
        identities = ["\0".join(fact) for fact in zip(*facts, strict=True)]
        # Sorted by content, so that moving or renaming photos changes neither the key nor the batches.
        order = sorted(range(len(rows)), key=identities.__getitem__)
        self.rows = rows.assign(row=rows.index).iloc[order].reset_index(drop=True)  # `row` is its index in the view
        self.classes, self.chain_keys = tuple(classes), set(chains)
        self.key = text_key("\n".join([*self.classes, *sorted(identities)]))

    @cached_property
    def train(self) -> pd.DataFrame:
        return self.rows[self.rows["side"] == "train"]

    @cached_property
    def val(self) -> pd.DataFrame:
        return self.rows[self.rows["side"] == "val"]

    def __repr__(self) -> str:
        return f"Data({len(self.train)} train, {len(self.val)} validation, {len(self.classes)} classes)"


@dataclass(frozen=True)
class Pixels:
    """How a photo becomes the network's input."""

    size: tuple[int, int]  # height, width
    framing: str = "stretch"  # "centre": the first paper's resize and centre crop; "half": for a network that enlarges
    augment: str = "none"  # "flip", or "paper": random crop, flip and RandAugment
    normalise: str = "backbone"  # the backbone's own mean and deviation, or those of the training "photos"
    longest: int | None = None  # random crops come from cached photos of this size; None decodes the originals

    def __post_init__(self) -> None:
        sides = tuple(self.size) if isinstance(self.size, list | tuple) else (self.size,) * 2
        whole = all(isinstance(side, Integral) and int(side) > 0 for side in sides)
        _require(self, "size", len(sides) == 2 and whole, "a side, or a height and a width, as in [112, 224]")
        object.__setattr__(self, "size", tuple(map(int, sides)))
        _require_choice(self, "framing", "stretch", "centre", "half")
        _require_choice(self, "augment", "none", "flip", "paper")
        _require_choice(self, "normalise", "backbone", "photos")
        _require_count(self, "longest", 1, optional=True)


@dataclass(frozen=True)
class Model:
    backbone: str  # a timm name, or "alexnet"
    weights: str = PRETRAINED  # "random", or a safetensors file
    tuned: int | None = None  # how many of the last blocks train: 0 for the head alone, None for everything
    hidden: int = 0  # the width of an added fc6
    drop_path: float = 0
    drop_patches: float = 0  # the share of a transformer's patches that tuned blocks skip in training
    warm_head: bool = False  # the head starts as a linear discriminant, so that tuned blocks get useful gradients
    mixed: bool = True  # 16-bit arithmetic where the device has it

    def __post_init__(self) -> None:
        _require(self, "backbone", isinstance(self.backbone, str), "a name")
        _require(self, "weights", isinstance(self.weights, str | Path), "pretrained, random or a file")
        _require_count(self, "tuned", 0, optional=True)
        _require_count(self, "hidden", 0)
        for name in ("drop_path", "drop_patches"):
            require_number(self, name, below=1)
        for name in ("warm_head", "mixed"):
            _require(self, name, getattr(self, name) in (True, False), "True or False")

    @property
    def standardised(self) -> bool:
        """Whether the head reads standardised features, as it does wherever it must suit the pretrained ones."""
        return self.tuned is not None or self.warm_head

    def resolved(self) -> dict[str, Any]:
        """The starting weights count by their content, not by their name or place."""
        path = weights_file(self.backbone, self.weights)
        return fields_of(self) | {"weights": _weights_key(path, path.stat().st_ctime_ns) if path else self.weights}


@lru_cache
def _weights_key(path: Path, changed: int) -> str:
    return file_key(path)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int
    rate: float
    decay: float = 0.05
    optimiser: str = "adamw"  # or "adam", whose decay is an L2 penalty
    warmup: float = 0  # epochs over which the rate climbs from a thousandth
    final_rate: float = 0.01  # where the cosine ends, as a share of `rate`; 1 keeps the rate constant
    backbone_rate: float = 1  # the backbone's rate, as a share of `rate`
    layer_decay: float = 1  # each of the backbone's layers learns at this share of the next one's rate
    steps: int | None = None  # steps an epoch; None makes an epoch one pass over the training rows
    least_steps: int = 1  # a small set is passed over again until an epoch has this many steps

    def __post_init__(self) -> None:
        for name in ("epochs", "batch", "least_steps"):
            _require_count(self, name, 1)
        _require_count(self, "steps", 1, optional=True)
        _require_choice(self, "optimiser", "adamw", "adam")
        require_number(self, "rate", positive=True)
        for name in ("decay", "warmup", "final_rate", "backbone_rate", "layer_decay"):
            require_number(self, name)

    def steps_for(self, rows: int) -> int:
        return self.steps or max(rows // self.batch, self.least_steps)


@dataclass(frozen=True, eq=False)
class Recipe:
    data: Data
    pixels: Pixels
    model: Model
    objective: Any  # a Method: see lib/training/__init__.py
    schedule: Schedule
    seed: int

    @cached_property
    def key(self) -> str:
        return key_of((RESULT_VERSION, VIEW_VERSION, fields_of(self)))

    def is_outdated(self) -> bool:
        """Whether a user's code, or a value that it reads, has changed since the key was taken."""
        return self.key != replace(self).key or self.data.chain_keys != set(chain_keys(self.data.rows))

    def change(self, **settings: Any) -> "Recipe":
        """A copy with other settings, named as fields of the recipe or of its pixels, model, objective or schedule."""
        whole = fields_of(self)
        whole |= {name: settings.pop(name) for name in whole if name in settings}
        known = []
        for part in ("pixels", "model", "objective", "schedule"):
            known += (names := list(fields_of(whole[part])))
            if own := {name: settings.pop(name) for name in names if name in settings}:
                whole[part] = replace(whole[part], **own)
        require_known(settings, known, "A recipe has no setting")
        return Recipe(**whole)

    @cached_property
    def dependencies(self) -> list["Recipe"]:
        """The recipes that must be trained first: a teacher, an earlier stage, a network among the rows' steps."""
        return list(_recipes_in((self.objective, *distinct_chains(self.data.rows).values())))

    def __str__(self) -> str:
        return f"{self.objective}, {self.model.backbone}, seed {self.seed}"


def _recipes_in(value: Any) -> Iterator[Recipe]:
    if isinstance(value, Recipe):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _recipes_in(item)
    elif isinstance(value, dict):
        yield from _recipes_in(list(value.values()))
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _recipes_in(vars(value))  # a subclass without @dataclass holds more than its fields


SETTINGS = [field.name for part in (Pixels, Model, Schedule) for field in fields(part)]
