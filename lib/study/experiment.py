"""What both papers' studies share: parameters turned into photos, a place to train and a place for results."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from lib import __version__
from lib.data.catalog import load_catalog
from lib.data.splits import Split, sample_classes
from lib.data.views import Arrays, arrays, chain_keys, photo_names
from lib.engine.classification import outputs
from lib.engine.recipe import SETTINGS, Recipe
from lib.engine.store import stored_run
from lib.scores import Outputs, Score
from lib.show.live import live_curves
from lib.show.record import Record, paragraph
from lib.study.notebook import Notebook
from lib.study.parameters import Kind, checked
from lib.system.files import default_out
from lib.system.keys import key_of, text_key
from lib.system.own_code import file_and_name, read_own_file
from lib.system.workspace import Workspace
from lib.training.dispatch import train
from lib.training.presets import preset_name
from lib.trials import Arm, trials_of

BUILT_IN = "rendered"
SPLITS = {"published": "the source's own", "random": "random", "camera": "by camera", "hard": "hard"}
OWN_CODE = ("own_loss", "own_score")
PATHS = ("data", "web", "ssb", "class_map", "parts", "photo", *OWN_CODE)


class Experiment:
    """`parameters` are a notebook's; docs/notebooks.md lists them."""

    KINDS: ClassVar[dict[str, Kind]] = {
        **dict.fromkeys(("data", "preset", "device", "out", "split", "level", "track_pattern", "camera_pattern"), str),
        **{"seeds": [int], "overrides": dict, "classes": int, "skip_classes": int, "known": float},
    }

    @classmethod
    def of_notebook(cls, name: str, variables: dict[str, Any], **own: Kind) -> Self:
        """The study of the notebook whose `globals()` are given. `own` gives the type of each further parameter."""
        return cls(name, Notebook(variables, cls.KINDS | own, SETTINGS))

    def __init__(self, name: str, parameters: Mapping[str, Any] | Notebook) -> None:
        self.notebook = parameters if isinstance(parameters, Notebook) else None
        if isinstance(parameters, Notebook):
            given = parameters.parameters
        else:  # a script may name the known classes
            named: dict[str, Kind] = {"known": [str]} if isinstance(parameters.get("known"), list | tuple) else {}
            given = checked(parameters, self.KINDS | named, SETTINGS)
        self.parameters: dict[str, Any] = given | {name: _located(given[name]) for name in PATHS if given.get(name)}
        self.out = results_folder(given.get("out", ""))
        self.workspace = Workspace.at(self.out, given.get("device", "auto"))
        self.preset, self.overrides = preset_name(given.get("preset", "auto")), given.get("overrides", {})
        self.source = self.parameters.get("data", BUILT_IN)
        self.built_in = self.source.partition(":")[0] == BUILT_IN
        self.seeds = list(dict.fromkeys(given.get("seeds", [0]) or self.usual_seeds()))
        if self.source == BUILT_IN and self.preset == "smoke":
            self.source += ":tiny"
        self.catalog = self.read_catalog()
        settings = {name: value for name, value in given.items() if name not in ("out", "device")}
        self.signature = self._signature(settings)
        # Every split, view, trial and table descends from these rows, and so says which study made it.
        self.catalog = self.catalog.assign(made_by=self.signature)
        self.show = Record(self.out, name, self.signature, self._about(settings), self.require_current)
        if self.notebook:
            self.notebook.retire_all_but(self.signature)
        counts = self.catalog["domain"].value_counts().sort_index(ascending=False)
        photos = " and ".join(f"{count:,} {domain}" for domain, count in counts.items())
        text = f"{photos} photos of {self.catalog['label'].nunique()} classes. {self.show.caption()}."
        paragraph(text, metadata={"carstudy": {"notebook": name, "signature": self.signature}})

    def read_catalog(self) -> pd.DataFrame:
        """The photos that the study uses."""
        return self.everything

    def usual_seeds(self) -> range:
        """What an empty `seeds` stands for. A verdict needs three."""
        return range(3)

    def way_of_splitting(self) -> str:
        raise NotImplementedError

    def is_the_papers(self) -> bool:
        """Whether data and split are the paper's own."""
        return False

    def other_inputs(self) -> Any:
        """What the results depend on besides the parameters and the photos."""
        return None

    @cached_property
    def everything(self) -> pd.DataFrame:
        """All of the source's photos."""
        options = {name: self.parameters.get(name) or None for name in ("level", "track_pattern", "camera_pattern")}
        catalog, count = load_catalog(self.source, **options), self.parameters.get("classes")
        return sample_classes(catalog, count, self.parameters.get("skip_classes", 0)) if count else catalog

    def _signature(self, settings: dict[str, Any]) -> str:
        columns = (self.catalog[name].tolist() for name in ("label", "domain", "group", "camera", "split"))
        photos = sorted(map(str, zip(photo_names(self.catalog), chain_keys(self.catalog), *columns, strict=True)))
        own_code = [read_own_file(file_and_name(text)[0]) for name in OWN_CODE if (text := self.parameters.get(name))]
        inputs = text_key("".join(photos)), own_code, self.other_inputs()
        return key_of((__version__, settings | {"preset": self.preset}, inputs))[:12]

    def _about(self, given: dict[str, Any]) -> dict[str, Any]:
        origins = sorted(set(self.catalog["origin"]) - {"real"})
        name = "built-in set" if self.built_in else Path(self.source).absolute().name
        changed = any(value for name, value in given.items() if name.endswith("overrides"))
        exact = self.preset == "paper" and not (changed or origins or given.get("classes")) and self.is_the_papers()
        return {
            "data": f"{name} ({' and '.join(origins)})" if origins else name,
            "split": SPLITS[self.way_of_splitting()],
            "preset": f"{self.preset} with overrides" if changed else self.preset,
            "proxy": not exact,
            "seeds": self.seeds,
            "parameters": given,
        }

    def require_current(self) -> None:
        if self.notebook:
            self.notebook.require_unchanged()

    def by_preset(self, **choices: Any) -> Any:
        """The choice named after this study's preset, or else `other`."""
        return choices[self.preset] if self.preset in choices else choices["other"]

    def train(self, recipes: Iterable[Recipe | Arm]) -> None:
        """Train what the store lacks, and show its learning curve meanwhile."""
        self.require_current()
        with live_curves() as watch:
            train([item.recipe if isinstance(item, Arm) else item for item in recipes], self.workspace, watch)

    def outputs(self, recipe: Recipe, rows: pd.DataFrame) -> Outputs:
        return outputs(recipe, rows, self.workspace)

    def pictures(self, view: pd.DataFrame) -> Arrays:
        """A view's pictures or features, by row position. `.stack()` gives them as one tensor."""
        return arrays(view, self.workspace)

    def trials(
        self, arms: Sequence[Arm], scores: Mapping[str, Score] | None = None, *, tracks: bool = False
    ) -> pd.DataFrame:
        """Train what is missing and test each arm: by its own score, or once for each of `scores`.

        With `tracks`, the tag `per` says "photo", or "track" for a further answer to each track.
        """
        self.train(arms := list(arms))
        tables = [table for arm in arms for table in trials_of(arm, self.workspace, scores, tracks)]
        return pd.concat(tables, ignore_index=True)

    def histories(self, arms: Iterable[Arm] | Mapping[str, Recipe], by: str = "method") -> dict[str, pd.DataFrame]:
        """The first seed's losses and validation figure at each epoch, by name or by the arms' tag `by`."""
        if not isinstance(arms, Mapping):
            arms = {each.tags[by]: each.recipe for each in arms if each.recipe.seed == self.seeds[0]}
        return {name: stored_run(recipe, self.workspace).history for name, recipe in arms.items()}


def _calling_folder() -> Path:
    """Where `carstudy` was called, and relative paths start. JupyterLab starts a kernel one folder below that."""
    return Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()


def _located(path: str) -> str:
    here, there = (folder / Path(file_and_name(path)[0]).expanduser() for folder in (Path(), _calling_folder()))
    named = path.partition(":")[0] in (BUILT_IN, "hf")
    return str(_calling_folder() / path) if not named and not here.exists() and there.exists() else path


def results_folder(out: str) -> Path:
    return _calling_folder() / Path(out).expanduser() if out else default_out()


def with_unknowns(split: Split) -> Split:
    if split.test["label"].isin(split.known).all():
        raise ValueError("The test set holds no unknown class. Lower `known`, or add classes: three are the least.")
    return split
