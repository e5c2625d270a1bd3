"""From finished runs to a recogniser with class means, a threshold and a confidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lib.data.cameras import AnyCamera, SimulatedCamera
from lib.data.steps import Resize
from lib.data.views import chains_of, derive, distinct_chains, with_chains
from lib.engine.classification import Classification, outputs
from lib.engine.inputs import has_cached_trunk, labels_of, starting_layers
from lib.engine.recipe import Recipe
from lib.engine.store import stored_run, trained_network
from lib.models.backbones import cut
from lib.models.hallucination import HallucinationNetwork, UNet
from lib.models.recognition import Expert
from lib.recogniser.adjusting import as_small, with_small
from lib.recogniser.card import MAHALANOBIS, MSP, Card
from lib.recogniser.looking import features_of, widths_of
from lib.recogniser.model import Recogniser
from lib.recogniser.promises import Check
from lib.scores import Gaussians
from lib.system.own_code import is_own
from lib.system.workspace import Workspace
from lib.training.dispatch import train
from lib.training.hallucinating import Hallucinate
from lib.training.presets import SMALL_BELOW

SIMULATED_PHOTOS = 600  # at each width
FOLDS = 5


def assembled(recipes: Sequence[Recipe], workspace: Workspace, score: str) -> Recogniser:
    """A recogniser with no threshold yet. A second recipe is its expert for small photos. Missing runs are trained."""
    if score not in (MAHALANOBIS, MSP):
        raise ValueError(f"A recogniser scores by {MAHALANOBIS} or {MSP}, not {score!r}.")
    first, *small = recipes
    stage, model, classes = _hallucination_stage(first), first.model, list(first.data.classes)
    with torch.random.fork_rng(devices=[]):
        settings = _describable(first, stage)
        train(recipes, workspace)
        shape = list(first.pixels.size), first.pixels.framing, model.tuned, model.hidden, model.standardised
        card = Card(classes, model.backbone, *shape, settings, score, draft=False)
        for recipe in small:
            card.small_backbone, card.small_size, card.small_below = (
                recipe.model.backbone,
                recipe.pixels.size,
                SMALL_BELOW,
            )
        recogniser = Recogniser(card, card.network(), workspace.device)
    for expert, recipe in zip(recogniser.network.experts, recipes, strict=True):
        _load(expert, recipe, stage, workspace)
    return recogniser


def _load(expert: Expert, recipe: Recipe, stage: Recipe | None, workspace: Workspace) -> None:
    state = expert.state_dict()
    for layer, module in cut(starting_layers(recipe.model, recipe.pixels.size), recipe.model.tuned)[0].items():
        state |= module.state_dict(prefix=f"trunk.{layer}.")
    if stage:
        state |= trained_network(stage, workspace).state_dict(prefix="hallucinator.")
    places = {"backbone.trunk.": "trunk.", "front.0.": "hallucinator.", "": "classifier."}
    for name, value in stored_run(recipe, workspace).weights().items():
        start = next(start for start in places if name.startswith(start))
        state[places[start] + name.removeprefix(start)] = value
    expert.load_state_dict(state)


def _hallucination_stage(recipe: Recipe) -> Recipe | None:
    """The validation photos show what must be done to a new photo, apart from what only simulates a camera."""
    steps = [step for chain in distinct_chains(recipe.data.val).values() for step in chain]
    plain = all(isinstance(step, SimulatedCamera | Resize | Hallucinate) for step in steps)
    if not isinstance(recipe.objective, Classification) or recipe.objective.extra_width or not plain:
        raise ValueError(
            "Only a classifier of whole photos can be saved as a recogniser: a new photo has no 3D box or marked "
            "parts, and a hallucination stage is saved with the classifier behind it."
        )
    stage = next((step.recipe for step in steps if isinstance(step, Hallucinate)), None)
    if stage and (stage.pixels.size != recipe.pixels.size or recipe.pixels.framing != "stretch"):
        raise ValueError("A saved classifier reads its hallucination stage's output as it is: same `size`, stretched.")
    return stage


def _describable(recipe: Recipe, stage: Recipe | None) -> dict | None:
    """The settings of the hallucination network, if there is one. A card can describe only the kit's own networks."""
    network: nn.Module = recipe.objective.network(recipe)
    enlarger = (
        stage.objective.network(stage) if stage else next(getattr(network, "front", nn.Sequential()).children(), None)
    )
    network.front, stock = nn.Sequential(), Classification.network(recipe.objective, recipe)
    ours = not is_own(type(network)) and repr(network) == repr(stock)
    if not ours or (enlarger and type(enlarger) not in (HallucinationNetwork, UNet)):
        raise ValueError(
            f"{type(enlarger if ours else network).__name__} is a network of your own. Opening a saved model runs no "
            "code but the kit's, so this one cannot be saved. Its run is kept, and `study.outputs` uses it."
        )
    return enlarger.settings if enlarger else None  # type: ignore[return-value]


def as_taken(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows as a saved model would get them."""
    return with_chains(
        rows, [tuple(takewhile(lambda s: isinstance(s, SimulatedCamera), own)) for own in chains_of(rows)]
    )


@dataclass
class Examiner:
    """Gives a recogniser its class means, and checks it on photos that they do not rest on.

    With `folds`, one for each of `rows`, those rows join the class means too. A row is then checked without its fold.
    """

    recogniser: Recogniser
    recipes: Sequence[Recipe]
    rows: pd.DataFrame
    workspace: Workspace
    folds: Tensor | None = None

    def checks(self, simulated: Sequence[int], exact: bool) -> dict[int, Check]:
        """By width: the rows as they are, and through a poor camera at each `simulated` width below theirs."""
        recogniser, card, rows = self.recogniser, self.recogniser.card, as_taken(self.rows)
        widths, everyone = widths_of(rows, self.workspace), torch.arange(len(rows))
        native = max(min(int(widths.median()), card.size[1]), card.small_below)
        some = torch.tensor(rows["digest"].argsort().to_numpy()[:SIMULATED_PHOTOS])
        narrower = [width for width in simulated if width < max(0.8 * native, card.small_below)]
        views = {width: (some, derive(rows, AnyCamera((width, width)))) for width in narrower}
        views[native] = (everyone[widths >= card.small_below], rows)
        card.checked_width = min(*views, int(widths.min()))
        found: dict[int, Check] = {}
        for number, expert in enumerate(recogniser.network.experts):
            seen = {}
            for width, (at, view) in views.items():
                if (width < card.small_below) == bool(number):
                    seen[width] = at, self._features(number, view.iloc[at.numpy()], exact and width == native)
            found |= self._decided(expert, number, seen, native)
        recogniser.mixed = False
        return found

    def _features(self, number: int, view: pd.DataFrame, exact: bool) -> Tensor:
        """`exact` ones are those that `predict` would compute. Others may come from a trunk that two models share."""
        recipe, expert = self.recipes[number], self.recogniser.network.experts[number]
        if not exact and has_cached_trunk(recipe.pixels, recipe.model) and not (expert.size or expert.hallucinator):
            return outputs(recipe, view, self.workspace).features
        self.recogniser.mixed = recipe.model.mixed and not exact
        return features_of(self.recogniser, expert, view)

    @torch.no_grad()
    def _decided(
        self, expert: Expert, number: int, seen: dict[int, tuple[Tensor, Tensor]], native: int
    ) -> dict[int, Check]:
        classes, device = self.recipes[0].data.classes, self.recogniser.device
        labels = labels_of(self.rows, classes)
        found = {
            w: Check(torch.empty(len(at), len(classes)), torch.empty(len(at)), labels[at])
            for w, (at, _) in seen.items()
        }
        for unseen in self._class_means(expert, number, seen.get(native)):
            for width, (at, features) in seen.items():
                logits, scores, _ = expert.decide(features[unseen[at]].to(device), len(classes))
                found[width].logits[unseen[at]], found[width].scores[unseen[at]] = logits.cpu(), scores.cpu()
        return found

    def _class_means(self, expert: Expert, number: int, native: tuple[Tensor, Tensor] | None) -> Iterator[Tensor]:
        """Sets the means for each fold in turn and yields the rows that they leave out. It ends on the final means."""
        recipe, everyone = self.recipes[number], torch.ones(len(self.rows), dtype=torch.bool)
        if expert.gaussians is None:
            yield everyone
            return
        rows = with_small(recipe.data.train, self.recogniser) if number else recipe.objective.gallery(recipe)
        train = outputs(recipe, rows, self.workspace)

        def fit(features: Tensor, labels: Tensor) -> None:
            both = normalize(torch.cat([train.features, features])), torch.cat([train.labels, labels])
            expert.gaussians = Gaussians.fit(*both, len(recipe.data.classes)).to(self.recogniser.device)

        if self.folds is None:
            fit(train.features[:0], train.labels[:0])
            yield everyone
            return
        at, features = native or (
            everyone.nonzero()[:, 0],
            outputs(recipe, as_small(self.rows, self.recogniser), self.workspace).features,
        )
        labels = labels_of(self.rows, recipe.data.classes)[at]
        for fold in self.folds.unique():
            fit(features[self.folds[at] != fold], labels[self.folds[at] != fold])
            yield self.folds == fold
        fit(features, labels)
