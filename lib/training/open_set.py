"""The objectives of Wolf et al. 2024, the methods that it compares with, and a user's own loss."""

import inspect
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import cross_entropy

from lib.engine.classification import Classification, ClassifierTask, Criterion, outputs
from lib.engine.loader import Batch, balanced
from lib.engine.loop import Task
from lib.engine.recipe import Recipe, require_number
from lib.losses import distilled_targets, logit_norm_loss, smoothed_targets, teacher_confusion
from lib.models.api_net import PairwiseInteraction
from lib.models.classifier import Classifier
from lib.system.workspace import Workspace


@dataclass(frozen=True)
class CrossEntropy(Classification):
    """One-hot targets (Eq. 1)."""

    def criterion(self, recipe: Recipe, workspace: Workspace) -> Criterion:
        return cross_entropy


@dataclass(frozen=True)
class LabelSmoothing(Classification):
    """Eq. 2: α is spread evenly over the other classes."""

    alpha: float

    def __post_init__(self) -> None:
        require_number(self, "alpha", below=1)

    def criterion(self, recipe: Recipe, workspace: Workspace) -> Criterion:
        return lambda logits, labels: cross_entropy(logits, smoothed_targets(labels, logits.shape[1], self.alpha))


@dataclass(frozen=True)
class DistilledSmoothing(LabelSmoothing):
    """KD-LS (Eq. 3): α is spread as the teacher confuses the classes."""

    teacher: Recipe
    true_logit: float = 0.0  # the paper's choice; -inf leaves the true class out of Σ altogether

    def confusion(self, workspace: Workspace) -> Tensor:
        """Σ, from the finished teacher's logits on its own training photos."""
        seen = outputs(self.teacher, self.teacher.data.train, workspace)
        return teacher_confusion(seen.logits, seen.labels, self.true_logit)

    def criterion(self, recipe: Recipe, workspace: Workspace) -> Criterion:
        if self.teacher.data.classes != recipe.data.classes:
            raise ValueError("A teacher must know the same classes as its student.")
        confusion = self.confusion(workspace).to(workspace.device)
        return lambda logits, labels: cross_entropy(logits, distilled_targets(labels, confusion, self.alpha))


@dataclass(frozen=True)
class LogitNorm(Classification):
    """Wei et al. 2022: cross-entropy on unit-length logits over τ, here with targets smoothed by `alpha`."""

    temperature: float = 0.05
    alpha: float = 0

    def __post_init__(self) -> None:
        require_number(self, "temperature", positive=True)
        require_number(self, "alpha", below=1)

    def criterion(self, recipe: Recipe, workspace: Workspace) -> Criterion:
        return lambda logits, labels: logit_norm_loss(
            logits, smoothed_targets(labels, logits.shape[1], self.alpha), self.temperature
        )


class _PairwiseTask(ClassifierTask):
    def __init__(self, network: Classifier, recipe: Recipe) -> None:
        super().__init__(network, recipe)
        self.interaction = PairwiseInteraction(network.head.in_features)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        features = self.network.features(batch["photo"])
        return {"loss": self.interaction(features, batch["photo_label"], self.network.head)}


@dataclass(frozen=True)
class ApiNet(CrossEntropy):
    """Zhuang et al. 2020. A batch holds `per_class` photos of each of its classes; pairs exist in training only."""

    per_class: int = 4

    def draw(self, labels: Tensor, recipe: Recipe, generator: Generator) -> list[Tensor]:
        classes = max(2, recipe.schedule.batch // self.per_class)
        return balanced(labels, classes, self.per_class, recipe.schedule.steps_for(len(labels)), generator)

    def task(self, recipe: Recipe, workspace: Workspace) -> Task:
        return _PairwiseTask(self.calibrated(recipe, workspace), recipe)


@dataclass(frozen=True)
class OwnLoss(Classification):
    """A user's function `loss(logits, labels, **settings)`.

    The recipe carries the file's text. So the key always matches the code that runs, whatever a kernel has imported
    before, and a cluster job needs no copy of the file.
    """

    source: str
    function: str
    settings: dict[str, Any]

    @classmethod
    def from_file(cls, path: str | Path, function: str, **settings: Any) -> "OwnLoss":
        loss = cls(Path(path).read_bytes().decode("utf-8-sig"), function, settings)
        loss.load()  # a mistake shows now, not after other arms have trained
        return loss

    def load(self) -> Criterion:
        names: dict[str, Any] = {"__name__": "own_loss"}
        with torch.random.fork_rng(devices=[]):
            exec(compile(self.source, "<own loss>", "exec"), names)
        if not callable(names.get(self.function)):
            raise ValueError(f"The loss file defines no function {self.function!r}.")
        try:
            inspect.signature(names[self.function]).bind("logits", "labels", **self.settings)
        except TypeError as error:
            raise ValueError(f"{self.function} must take logits, labels and the settings given: {error}.") from error
        return partial(names[self.function], **self.settings)

    def criterion(self, recipe: Recipe, workspace: Workspace) -> Criterion:
        return self.load()

    def __str__(self) -> str:
        return self.function
