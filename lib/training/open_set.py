"""The targets of Wolf et al. 2024, LogitNorm, which it compares with, and a user's own loss."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lib.engine.classification import Classification, outputs
from lib.engine.loader import Batch
from lib.engine.method import Method, Terms
from lib.engine.recipe import Recipe, require_number
from lib.losses import distilled_targets, logit_norm_loss, smoothed_targets, teacher_confusion
from lib.models.classifier import Classifier
from lib.system.hints import did_you_mean
from lib.system.keys import added
from lib.system.own_code import read_own_file, run_own_file
from lib.system.workspace import Workspace


@dataclass(frozen=True)
class CrossEntropy(Classification):
    """Eq. 1: one-hot targets."""

    def loss(self, network: Classifier, batch: Batch) -> Tensor | Terms:
        return cross_entropy(network(batch["photo"]), batch["label"])


@dataclass(frozen=True)
class LabelSmoothing(Classification):
    """Eq. 2: α is spread evenly over the other classes."""

    alpha: float

    def __post_init__(self) -> None:
        require_number(self, "alpha", below=1)

    def loss(self, network: Classifier, batch: Batch) -> Tensor:
        logits = network(batch["photo"])
        return cross_entropy(logits, smoothed_targets(batch["label"], logits.shape[1], self.alpha))


@dataclass(frozen=True)
class DistilledSmoothing(Classification):
    """Eq. 3, KD-LS: α is spread as the teacher confuses the classes."""

    alpha: float
    teacher: Recipe
    true_logit: float = 0.0  # the paper's choice; -inf leaves the true class out of Σ altogether

    def __post_init__(self) -> None:
        require_number(self, "alpha", below=1)

    def helpers(self, network: Classifier, recipe: Recipe, workspace: Workspace) -> dict[str, Tensor]:
        """Σ, from the finished teacher's logits on its own training photos."""
        if self.teacher.data.classes != recipe.data.classes:
            raise ValueError("A teacher must know the same classes as its student.")
        seen = outputs(self.teacher, self.teacher.data.train, workspace)
        return {"confusion": teacher_confusion(seen.logits, seen.labels, self.true_logit)}

    def loss(self, network: Classifier, batch: Batch, confusion: Tensor) -> Tensor:
        return cross_entropy(network(batch["photo"]), distilled_targets(batch["label"], confusion, self.alpha))


@dataclass(frozen=True)
class LogitNorm(Classification):
    """Wei et al. 2022: cross-entropy on unit-length logits over τ, here with targets smoothed by `alpha`."""

    temperature: float = 0.05
    alpha: float = 0

    def __post_init__(self) -> None:
        require_number(self, "temperature", positive=True)
        require_number(self, "alpha", below=1)

    def loss(self, network: Classifier, batch: Batch) -> Tensor:
        logits = network(batch["photo"])
        return logit_norm_loss(logits, smoothed_targets(batch["label"], logits.shape[1], self.alpha), self.temperature)


@dataclass(frozen=True)
class OwnLoss(Classification):
    """A user's function `loss(logits, labels, **settings)`.

    The recipe carries the text of its file, and of the user's modules that it imports. So the key always matches the
    code that runs, whatever a kernel has imported before, and a cluster job needs no copy of them.
    """

    source: str
    function: str
    settings: dict[str, Any]
    modules: dict[str, str] | None = added(None)

    @classmethod
    def from_file(cls, path: str | Path, function: str, **settings: Any) -> Method:
        """`function` may also name a method's class, which is then made with the `settings`."""
        source, modules = read_own_file(path)
        found = defined(function, source, modules)
        try:
            if isinstance(found, type) and issubclass(found, Method):
                return found(**settings)
            inspect.signature(found).bind("logits", "labels", **settings)
        except TypeError as error:
            raise ValueError(f"{function} must take logits, labels and the settings given: {error}.") from error
        return cls(source, function, settings, modules or None)

    def helpers(self, network: Classifier, recipe: Recipe, workspace: Workspace) -> dict[str, Any]:
        return {"own": partial(defined(self.function, self.source, self.modules or {}), **self.settings)}

    def loss(self, network: Classifier, batch: Batch, own: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return own(network(batch["photo"]), batch["label"])

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return f"{self.function}({settings})" if settings else self.function


def defined(name: str, source: str, modules: dict[str, str]) -> Callable[..., Any]:
    """The function or class of that name in a user's file."""
    with torch.random.fork_rng(devices=[]):
        names = {name: item for name, item in run_own_file(source, modules).items() if callable(item)}
    if name not in names:
        raise ValueError(f"The file defines no function {name!r}.{did_you_mean(name, names)}")
    return names[name]
