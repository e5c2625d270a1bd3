"""What the second paper's notebooks start with: two domains of photos, and the stages of each seed."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from lib.data.cameras import Degrade
from lib.data.catalog import load_catalog
from lib.data.class_map import propose_class_map, read_class_map, write_class_map
from lib.data.detect import crop_to_vehicles
from lib.data.domains import in_domain, paired_sources, split_domains, with_surveillance
from lib.data.sides import stable_uniform
from lib.data.sources.boxcars import BOXCARS_21K
from lib.data.splits import Split, has_given_split
from lib.data.views import derive, join
from lib.engine.inputs import Trunk
from lib.engine.method import Method
from lib.engine.recipe import Recipe
from lib.show.record import paragraph
from lib.study.experiment import Experiment, with_unknowns
from lib.system.files import is_dry_run
from lib.system.hints import require_known
from lib.system.keys import fields_of, key_of, text_key
from lib.training.locating import PartChoice, automatic_choice
from lib.training.stages import CROSS_DOMAIN, STAGES, CrossDomainPreset, Stages
from lib.trials import Arm, arm


class CrossDomainStudy(Experiment):
    KINDS = Experiment.KINDS | dict.fromkeys(("web", "class_map", "detector", "parts", "layer"), str)
    KINDS |= {"simulator": dict, "stage_overrides": dict, "share": float, "photos_a_class": int}

    def read_catalog(self) -> pd.DataFrame:
        catalog, source = self.everything, self.parameters.get("web")
        web = load_catalog(source) if source else in_domain(catalog, "web")
        if (detector := self.parameters.get("detector")) and len(web):
            web, before = crop_to_vehicles(web, detector, self.workspace.device), len(web)
            paragraph(f"{detector} found a car, truck or bus in {len(web):,} of {before:,} web photos.")
            catalog = catalog if source else join(in_domain(catalog, "surveillance"), web)
        if source:
            catalog = paired_sources(catalog, web, self._class_map(catalog, web))
        catalog = with_surveillance(catalog, self.simulator)
        return catalog[catalog["label"].isin(in_domain(catalog, "surveillance")["label"])]

    def _class_map(self, surveillance: pd.DataFrame, web: pd.DataFrame) -> dict[str, str]:
        if edited := self.parameters.get("class_map"):
            mapping = read_class_map(edited)
            # With `classes`, the map rightly names more classes than are in use.
            used = set(surveillance["label"]) if self.parameters.get("classes") else mapping
            return {name: partner for name, partner in mapping.items() if name in used}
        mapping = propose_class_map(surveillance, web)
        path = self.out / f"class_map-{key_of(mapping)[:6]}.yaml"
        if not path.exists() and not is_dry_run():  # an edited one is never overwritten
            write_class_map(mapping, path)
        paragraph(
            f"{sum(map(bool, mapping.values()))} of {len(mapping)} surveillance classes have a web partner. "
            f"To change that, edit {path} and pass it as `class_map`."
        )
        return mapping

    @cached_property
    def simulator(self) -> Degrade:
        ranges = self.parameters.get("simulator", {})
        require_known(ranges, fields_of(Degrade()), "The simulator has no setting")
        for name, value in ranges.items():
            pair = isinstance(value, list | tuple) and len(value) == 2 and 0 <= value[0] <= value[1]
            if isinstance(getattr(Degrade, name), tuple) and not pair:
                raise ValueError(
                    f"The simulator's `{name}` is a range, such as {list(getattr(Degrade, name))}, not {value!r}."
                )
        return Degrade(**ranges)

    @property
    def simulated(self) -> bool:
        return bool(self.catalog["origin"].eq("simulated").any())

    @property
    def settings(self) -> CrossDomainPreset:
        return CROSS_DOMAIN["quick, built-in" if self.built_in and self.preset == "quick" else self.preset]

    def way_of_splitting(self) -> str:
        how = self.parameters.get("split") or "auto"
        require_known([how], ("auto", "random", "camera", "published"), "There is no split")
        given = has_given_split(in_domain(self.catalog, "surveillance"))
        return how if how != "auto" else "published" if given else "random"

    def is_the_papers(self) -> bool:
        whole = not self.parameters.get("photos_a_class") and self.parameters.get("known", 1) == 1
        return whole and self.way_of_splitting() == "published" and bool(BOXCARS_21K.find_root(Path(self.source)))

    def split(self, seed: int) -> Split:
        split = split_domains(self.catalog, seed, self.way_of_splitting(), self.parameters.get("known", 1.0))
        if count := self.parameters.get("photos_a_class"):
            train = in_domain(split.train, "surveillance")
            train = train.iloc[stable_uniform(train["group"].tolist(), "few", seed).argsort(kind="stable")]
            split = replace(split, rows=split.rows.drop(train.index[train.groupby("label").cumcount() >= count]))
        return with_unknowns(split) if "known" in self.parameters else split

    def stages(self, seed: int, *, for_pictures: bool = False, **changes: Any) -> Stages:
        """`changes` replace parts of the preset, as in `upscale=MyUpscale()`."""
        split, overrides = self.split(seed), self.parameters.get("stage_overrides", {})
        require_known(overrides, STAGES, "There is no stage")
        larger = for_pictures and self.settings is CROSS_DOMAIN["quick, built-in"]
        preset = replace(CROSS_DOMAIN["quick, built-in pictures"] if larger else self.settings, **changes)
        return Stages(preset, split.rows, split.known, seed, overrides | {"classifier": self.overrides})

    def with_originals(self, stages: Stages) -> pd.DataFrame:
        """Degraded photos that no hallucination network has trained on, and whose sharp originals exist."""
        if self.simulated:
            return stages.test
        widest = stages.camera.width[1]
        return derive(stages.twin.data.val, replace(self.simulator, width=(0.6 * widest, widest), blur=(0.3, 0.8)))

    def arm(self, stages: Stages, view: pd.DataFrame, objective: Method | None = None, **tags: Any) -> Arm:
        """The preset's classifier, tuned on `view` and tested on that view's test rows."""
        return arm(stages.classifier(view, objective), view[view["side"] == "test"], **tags)

    def nearest_class_arm(self, recipe: Recipe, test: pd.DataFrame, **tags: Any) -> Arm:
        """The nearest class among the photos that `recipe` trains on answers, in place of its head."""
        return arm(recipe, test, recipe.objective.gallery(recipe), **tags)

    def probabilities(self, each: Arm, side: str) -> pd.DataFrame:
        """A row for each "val" or "test" photo, and a column a class. A photo's parts are averaged."""
        rows = each.test if side == "test" else each.recipe.data.val.set_index("row")
        probabilities = each.answers(rows, self.workspace)[0]
        return (probabilities.groupby(rows["photo"]).mean() if "photo" in rows else probabilities).sort_index()

    @property
    def locator(self) -> Trunk:
        preset = self.settings.locator
        model = replace(preset.model, **self.parameters.get("stage_overrides", {}).get("locator", {}))
        return Trunk(model, preset.size, self.parameters.get("layer") or preset.layer)

    @cached_property
    def photos_key(self) -> str:
        return text_key("".join(sorted(self.catalog["digest"])))

    @property
    def choice_file(self) -> Path:
        """Where the `parts` widget saves. A choice made on other photos or by another network is never overwritten."""
        first = self.out / "part_choice.json"
        own = first.with_stem(f"part_choice-{key_of((self.photos_key, self.locator.model))[:8]}")
        return own if own.exists() or (first.exists() and not self._suits(PartChoice.load(first))) else first

    def _suits(self, choice: PartChoice) -> bool:
        return choice.locator.model == self.locator.model and choice.chosen_on in (self.photos_key, "")

    @property
    def saved_choice(self) -> PartChoice | None:
        if named := self.parameters.get("parts", ""):
            return None if named == "auto" else PartChoice.load(Path(named))
        return PartChoice.load(self.choice_file) if self.choice_file.exists() else None

    def automatic_choice(self, rows: pd.DataFrame) -> PartChoice:
        choice = automatic_choice(self.locator, rows, self.parameters.get("share", 0.4), self.workspace)
        return replace(choice, chosen_on=self.photos_key)

    @cached_property
    def parts(self) -> PartChoice | None:
        """The saved choice as it was at the set-up, in a notebook that has the parameter `parts`."""
        return self.saved_choice if "parts" in self.parameters else None

    def other_inputs(self) -> Any:
        return self.parts
