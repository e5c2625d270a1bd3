"""What every notebook starts with: its parameters turned into photos, splits, recipes and a place for results."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lib.data.catalog import load_catalog
from lib.data.sources.stanford import ssb_classes
from lib.data.splits import Split, sample_classes, split_catalog
from lib.data.views import arrays, chain_keys, photo_names
from lib.engine.classification import outputs
from lib.engine.recipe import Data, Recipe
from lib.scores import Outputs, Score, msp
from lib.show.record import Record, paragraph
from lib.system.files import default_out
from lib.system.keys import key_of, text_key
from lib.system.workspace import Workspace
from lib.training.dispatch import train
from lib.training.presets import OPEN_SET, preset_name
from lib.trials import Arm

BUILT_IN = "rendered"


class Study:
    """The first paper's set-up. `parameters` are a notebook's; docs/notebooks.md lists them."""

    def __init__(self, notebook: str, parameters: Mapping[str, Any]) -> None:
        self.notebook = notebook
        self.parameters: dict[str, Any] = {
            name: str(value) if isinstance(value, Path) else value for name, value in parameters.items()
        }
        self.out = Path(self.parameters.get("out") or default_out()).expanduser().absolute()
        self.workspace = Workspace.at(self.out, self.parameters.get("device", "auto"))
        self.preset = preset_name(self.parameters.get("preset", "auto"), self.workspace.device)
        self.seeds = list(dict.fromkeys(self.parameters.get("seeds", [0])))
        if not self.seeds:
            raise ValueError("`seeds` is empty. Give at least one, as in [0, 1, 2].")
        self.source = self.parameters.get("data", BUILT_IN)
        if self.source == BUILT_IN and self.preset == "smoke":
            self.source += ":tiny"
        self.overrides = self.parameters.get("overrides", {})
        self.catalog = self.read_catalog()
        self.show = self._record()
        domains = " and ".join(sorted(set(self.catalog["domain"]), reverse=True))
        paragraph(
            f"{len(self.catalog):,} {domains} photos of {self.catalog['label'].nunique()} classes. {self.show.caption}."
        )

    def read_source(self) -> pd.DataFrame:
        options = {name: self.parameters.get(name) or None for name in ("level", "track_pattern", "camera_pattern")}
        catalog = load_catalog(self.source, **options)
        if count := self.parameters.get("classes"):
            return sample_classes(catalog, count, self.parameters.get("skip_classes", 0))
        return catalog

    def read_catalog(self) -> pd.DataFrame:
        catalog = self.read_source()
        domain = self.parameters.get("domain") or ("web" if self.source.partition(":")[0] == BUILT_IN else "all")
        if domain != "all" and domain not in set(catalog["domain"]):
            raise ValueError(f"The source has no {domain!r} photos, only: {', '.join(catalog['domain'].unique())}.")
        return catalog if domain == "all" else catalog[catalog["domain"] == domain]

    def _record(self) -> Record:
        origins = sorted(set(self.catalog["origin"]) - {"real"})
        name = "built-in set" if self.source.partition(":")[0] == BUILT_IN else Path(self.source).absolute().name
        data = f"{name} ({' and '.join(origins)})" if origins else name
        changed = [name for name, value in self.parameters.items() if name.endswith("overrides") and value]
        preset = f"{self.preset} with overrides" if changed else self.preset
        proxy = bool(origins) or preset != "paper"
        seeds = f"{len(self.seeds)} seed{'s' * (len(self.seeds) > 1)}"
        caption = f"Data: {data}. Preset: {preset}, {seeds}" + ". A proxy for the paper's experiment" * proxy
        settings = {name: value for name, value in self.parameters.items() if name not in ("out", "device")}
        columns = (self.catalog[name].tolist() for name in ("label", "domain", "group", "camera", "split"))
        photos = sorted(map(str, zip(photo_names(self.catalog), chain_keys(self.catalog), *columns, strict=True)))
        signature = key_of((settings, self.preset, text_key("".join(photos)), self.other_inputs()))[:12]
        about = {"data": data, "preset": preset, "proxy": proxy, "caption": caption, "seeds": self.seeds}
        return Record(self.out, self.notebook, signature, about | {"parameters": settings})

    def other_inputs(self) -> Any:
        """What the results depend on besides the parameters and the photos."""
        return self.ssb

    @cached_property
    def ssb(self) -> dict[str, tuple[str, ...]]:
        """The Semantic Shift Benchmark's known, easy and hard classes, if the `ssb` parameter names its file."""
        file = self.parameters.get("ssb")
        return ssb_classes(file, self.catalog["label"].unique(), source=self.source) if file else {}

    @cached_property
    def embeddings(self) -> np.ndarray:
        """The ImageNet features that the hard split measures distances in."""
        return arrays(OPEN_SET[self.preset].embedder.view(self.catalog), self.workspace).stack().numpy()

    def split(self, seed: int, how: str = "") -> Split:
        how = how or self.parameters.get("split", "auto")
        how = OPEN_SET[self.preset].split if how == "auto" else how
        known = self.ssb.get("known") or self.parameters.get("known", 0.5)
        features = self.embeddings if how == "hard" else None
        return with_unknowns(split_catalog(self.catalog, seed, how=how, known=known, features=features))

    def recipe(self, split: Split, seed: int) -> Recipe:
        """The preset's recipe with one-hot targets, under the user's overrides."""
        return OPEN_SET[self.preset](Data(split.rows, split.known), seed).change(**self.overrides)

    def by_preset(self, **choices: Any) -> Any:
        """The choice named after this study's preset, or else `other`."""
        return choices[self.preset] if self.preset in choices else choices["other"]

    def train(self, recipes: Iterable[Recipe | Arm]) -> None:
        train([item.recipe if isinstance(item, Arm) else item for item in recipes], self.workspace)

    def outputs(self, recipe: Recipe, rows: pd.DataFrame) -> Outputs:
        return outputs(recipe, rows, self.workspace)

    def trials(self, arms: Sequence[Arm], scores: Mapping[str, Score] | None = None) -> pd.DataFrame:
        """Train what is missing and test each arm: by the largest softmax value, or once for each of `scores`."""
        self.train(arms)
        tables = []
        for arm in arms:
            test = self.outputs(arm.recipe, arm.test)
            if scores is None:
                tables.append(arm.trials(test.logits, msp(test, test)))
            else:
                seen = self.outputs(arm.recipe, arm.recipe.data.train)
                tables += [arm.trials(test.logits, score(test, seen), score=name) for name, score in scores.items()]
        return pd.concat(tables, ignore_index=True)


def with_unknowns(split: Split) -> Split:
    if split.test["label"].isin(split.known).all():
        raise ValueError("The test set holds no unknown class. Lower `known`, or add classes: three are the least.")
    return split
