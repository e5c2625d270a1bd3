"""The first paper's set-up: one domain of photos, of which some classes stay unknown."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lib.data.sources.stanford import ssb_classes
from lib.data.splits import Split, has_given_split, split_catalog
from lib.engine.inputs import Trunk
from lib.engine.method import Method
from lib.engine.recipe import Data, Recipe
from lib.scores import Score
from lib.study.experiment import SPLITS, Experiment, with_unknowns
from lib.system.hints import require_known
from lib.system.own_code import file_and_name, read_own_file
from lib.training.open_set import OwnLoss, defined
from lib.training.presets import OPEN_SET


class Study(Experiment):
    KINDS = Experiment.KINDS | {"ssb": str, "domain": str, "own_loss": str, "own_score": str}
    KINDS |= {"loss_settings": dict, "score_settings": dict}

    def read_catalog(self) -> pd.DataFrame:
        catalog, domain = self.everything, self.parameters.get("domain") or ("web" if self.built_in else "all")
        require_known([domain], ["all", *catalog["domain"].unique()], "The source has no photos of the domain")
        return catalog if domain == "all" else catalog[catalog["domain"] == domain]

    def usual_seeds(self) -> range:
        """Among the built-in set's few classes it matters more which are unknown, and a head takes under a second."""
        return range(10 if self.built_in and self.preset == "quick" else 5)

    def way_of_splitting(self) -> str:
        require_known([how := self.parameters.get("split") or "auto"], ["auto", *SPLITS], "There is no split")
        return how if how != "auto" else "published" if has_given_split(self.catalog) else OPEN_SET[self.preset].split

    def is_the_papers(self) -> bool:
        compcars, half = "model_id" in self.catalog, self.parameters.get("known", 0.5) == 0.5
        return compcars and half and self.way_of_splitting() == "hard" and not self.parameters.get("level")

    def other_inputs(self) -> Any:
        return self.ssb

    @cached_property
    def ssb(self) -> dict[str, tuple[str, ...]]:
        """The Semantic Shift Benchmark's known, easy and hard classes, if the `ssb` parameter names its file."""
        file = self.parameters.get("ssb")
        return ssb_classes(file, self.catalog["label"].unique(), source=self.source) if file else {}

    def embeddings(self, rows: pd.DataFrame) -> np.ndarray:
        """The ImageNet features that the hard split measures distances in."""
        return self.pictures(OPEN_SET[self.preset].embedder.view(rows)).stack().numpy()

    def frozen_features(self, rows: pd.DataFrame) -> Tensor:
        """The pooled features of the preset's untuned backbone, a row a photo. They are cached."""
        preset = OPEN_SET[self.preset]
        return self.pictures(Trunk(replace(preset.model, tuned=0), preset.pixels.size).view(rows)).stack()

    def split(self, seed: int, how: str = "") -> Split:
        how, known = how or self.way_of_splitting(), self.ssb.get("known") or self.parameters.get("known", 0.5)
        features = self.embeddings(self.catalog) if how == "hard" else None
        return with_unknowns(split_catalog(self.catalog, seed, how=how, known=known, features=features))

    def recipe(self, split: Split, seed: int) -> Recipe:
        """The preset's recipe with one-hot targets, under the user's overrides."""
        return OPEN_SET[self.preset](Data(split.rows, split.known), seed).change(**self.overrides)

    def own_losses(self) -> dict[str, Method]:
        """The user's loss or method under each of its settings, by name."""
        return {name: OwnLoss.from_file(*place, **settings) for name, place, settings in self._own("loss")}

    def own_scores(self) -> dict[str, Score]:
        found = self._own("score")
        return {name: partial(defined(place[1], *read_own_file(place[0])), **own) for name, place, own in found}

    def _own(self, what: str) -> list[tuple[str, tuple[str, str], dict[str, Any]]]:
        text, settings = self.parameters.get(f"own_{what}"), self.parameters.get(f"{what}_settings", {})
        if not (text or settings):
            return []
        if not (place := file_and_name(text or ""))[1]:
            raise ValueError(f"`own_{what}` must be FILE.py:NAME, as in my_{what}.py:mine, not {text!r}.")
        axes = [values if isinstance(values, list) else [values] for values in settings.values()]
        choices = [dict(zip(settings, values, strict=True)) for values in product(*axes)]
        labels = [(", ".join(f"{key}={value}" for key, value in own.items()), own) for own in choices]
        # Marked, so that a user's `energy` or `ls` is never pooled with ours.
        return [(f"{place[1]}({label})", place, own) for label, own in labels]
