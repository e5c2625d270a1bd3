"""What the second paper's notebooks start with: two domains of photos, and the stages of each seed."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from lib.data.catalog import load_catalog
from lib.data.class_map import propose_class_map, read_class_map, write_class_map
from lib.data.detect import crop_to_vehicles
from lib.data.domains import in_domain, paired_sources, split_domains, with_surveillance
from lib.data.splits import Split
from lib.data.steps import Degrade
from lib.data.views import arrays, join
from lib.engine.inputs import Trunk
from lib.engine.objective import Objective
from lib.show.record import paragraph
from lib.study import Study, with_unknowns
from lib.study.parameters import one_of
from lib.system.files import is_dry_run
from lib.system.keys import fields_of, key_of
from lib.training.locating import PartChoice
from lib.training.stages import CROSS_DOMAIN, STAGES, Stages
from lib.trials import Arm, arm


class CrossDomainStudy(Study):
    def read_catalog(self) -> pd.DataFrame:
        catalog, source = self.read_source(), self.parameters.get("web")
        web = load_catalog(source) if source else in_domain(catalog, "web")
        if (detector := self.parameters.get("detector")) and len(web):
            web, before = crop_to_vehicles(web, detector, self.workspace.device), len(web)
            paragraph(f"{detector} found a car, truck or bus in {len(web):,} of {before:,} web photos.")
            catalog = catalog if source else join(in_domain(catalog, "surveillance"), web)
        if source:
            catalog = paired_sources(catalog, web, self._class_map(catalog, web))
        return with_surveillance(catalog, self.simulator)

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
        one_of("simulator", list(ranges), fields_of(Degrade()))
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
    def locator(self) -> Trunk:
        preset = CROSS_DOMAIN[self.preset].locator
        model = replace(preset.model, **self.parameters.get("stage_overrides", {}).get("locator", {}))
        return Trunk(model, preset.size, self.parameters.get("layer") or preset.layer)

    @property
    def choice_file(self) -> Path:
        """Where the `parts` widget saves a choice, and where `cross_domain` looks for one."""
        return self.out / "part_choice.json"

    @cached_property
    def saved_choice(self) -> PartChoice | None:
        named = self.parameters.get("parts", "auto")
        if named == "auto" or (not named and not self.choice_file.exists()):
            return None
        return PartChoice.load(Path(named or self.choice_file))

    def other_inputs(self) -> Any:
        return self.saved_choice

    def split(self, seed: int, how: str = "") -> Split:
        how = how or self.parameters.get("split", "auto")
        one_of("split", [how], ("auto", "random", "camera", "published"))
        split = split_domains(self.catalog, seed, how, self.parameters.get("known", 1.0))
        return with_unknowns(split) if "known" in self.parameters else split

    def stages(self, seed: int) -> Stages:
        split, overrides = self.split(seed), self.parameters.get("stage_overrides", {})
        one_of("stage_overrides", list(overrides), STAGES)
        return Stages(
            CROSS_DOMAIN[self.preset], split.rows, split.known, seed, overrides | {"classifier": self.overrides}
        )

    def arm(self, stages: Stages, view: pd.DataFrame, objective: Objective | None = None, **tags: Any) -> Arm:
        """The preset's classifier on `view`, tested on that view's test rows."""
        return arm(stages.classifier(view, objective), view[view["side"] == "test"], **tags)

    def widths(self, stages: Stages) -> tuple[int, int]:
        """The range of widths of the surveillance training photos, less the few most extreme, in pixels."""
        photos = arrays(stages.target_only.data.train.sort_values("digest").head(200), self.workspace)
        narrow, wide = pd.Series([photos[at].shape[2] for at in range(len(photos))]).quantile([0.02, 0.98])
        return round(narrow), round(wide)

    def control_camera(self, stages: Stages, copy: int = 1) -> Degrade:
        """What degrades web photos for the control. On simulated data it is told the simulator's own settings."""
        return replace(self.simulator, copy=copy, width=self.simulator.width if self.simulated else self.widths(stages))

    def probabilities(self, each: Arm, rows: pd.DataFrame | None = None) -> Tensor:
        return self.outputs(each.recipe, each.test if rows is None else rows).logits.double().softmax(1)
