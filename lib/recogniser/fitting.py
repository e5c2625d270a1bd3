"""From a source, or from any finished run, to a recogniser with a threshold."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lib.data.catalog import load_catalog
from lib.data.detect import crop_to_vehicles
from lib.data.sides import VALIDATION_SHARE, by_camera
from lib.data.splits import Split, inner_fold, split_catalog
from lib.data.steps import Degrade, Resize
from lib.data.views import arrays, chains_of, derive, distinct_chains, with_chains
from lib.engine.classification import Classification, outputs
from lib.engine.inputs import starting_layers
from lib.engine.loader import in_order
from lib.engine.recipe import Data, Recipe
from lib.engine.store import stored_run
from lib.metrics import accuracy, false_accepts, threshold_keeping
from lib.recogniser.model import MAHALANOBIS, MSP, Card, Recogniser, require_unused
from lib.scores import Gaussians
from lib.system.devices import inference_batch, pick_device
from lib.system.files import cache_home
from lib.system.workspace import Workspace
from lib.training.dispatch import train
from lib.training.hallucinating import Hallucinate, trained_hallucinator
from lib.training.joint import Joint
from lib.training.presets import preset_name, recogniser_recipe

CLOSE = 0.25  # of the scores' deviation; 16-bit arithmetic moves a score by a few hundredths of it


def fit(
    source: str | Path,
    out: str | Path,
    *,
    preset: str = "auto",
    keep: float = 0.95,
    seed: int = 0,
    device: str = "auto",
    level: str | None = None,
    track_pattern: str | None = None,
    camera_pattern: str | None = None,
    detector: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Recogniser:
    """Train on `source` and save to the folder `out`. The threshold keeps the share `keep` of validation photos."""
    require_unused(Path(out).expanduser())
    threshold_keeping([0], keep)  # a bad share is refused now, not after training
    workspace = Workspace(cache_home() / "fitting", pick_device(device))
    preset = preset_name(preset, workspace.device)
    catalog = load_catalog(source, level=level, track_pattern=track_pattern, camera_pattern=camera_pattern)
    classes = set(catalog["label"])
    if detector:
        catalog = crop_to_vehicles(catalog, detector, workspace.device)
    split, apart_by = _honest_split(catalog, seed, cameras_wanted=bool(camera_pattern))

    def recogniser_of(photos: Split) -> tuple[Recogniser, Recipe]:
        recipe = recogniser_recipe(preset, Data(photos.rows, photos.known), seed, overrides or {})
        return from_run(recipe, workspace, MSP if preset == "paper" else MAHALANOBIS, keep), recipe

    recogniser, _ = recogniser_of(split)
    recogniser.card.left_out = sorted(classes - set(split.known))
    recogniser.card.expected["kept_apart_by"] = apart_by
    try:
        fold = inner_fold(split, seed)
    except ValueError as error:
        recogniser.card.expected["no_estimate"] = str(error)
    else:
        # The model knows every class, so only a second one can meet unknowns.
        _, scores, labels = _decisions(*recogniser_of(fold), fold.test, workspace)
        del recogniser.card.expected["no_estimate"]
        recogniser.card.expected |= {
            "unknowns_let_through": false_accepts(scores[labels >= 0], scores[labels < 0], keep),
            "held_out_photos": int((labels < 0).sum()),
            "held_out_classes": fold.test["label"].nunique() - len(fold.known),
        }
    recogniser.save(out)
    return recogniser


def _honest_split(catalog: pd.DataFrame, seed: int, cameras_wanted: bool) -> tuple[Split, str]:
    """Train and validation. A published test set stays unseen, so that its owner can still test on it."""
    if catalog["split"].eq("train").any():
        held = catalog["split"] == "test"
        catalog = catalog[~catalog["group"].isin(catalog.loc[held, "group"])]
    how, apart_by = "random", "track" if catalog["track"].ne("").any() else "picture"
    if catalog["split"].eq("val").any() and catalog["split"].eq("train").any():
        how, apart_by = "published", "the source's own split"
    elif cameras_wanted or (catalog["camera"].ne("").all() and catalog["camera"].nunique() > 1):
        sides = pd.Series(by_camera(catalog, VALIDATION_SHARE, "val", seed), catalog.index)
        # A class that the cameras of only one side saw is still learned, and is divided as if it had no cameras.
        one_sided = sides.where(sides != "").groupby(catalog["label"]).transform("nunique") < 2
        catalog = catalog.assign(split=sides.mask(one_sided, "train"))[one_sided | (sides != "")]
        count = catalog["label"][one_sided].nunique()
        exception = f" (by {apart_by} for {count} of the classes, which too few cameras saw)"
        how, apart_by = "published", "camera" + exception * bool(count)
    return split_catalog(catalog, seed, how=how, known=1.0, test_share=0), apart_by


def from_run(recipe: Recipe, workspace: Workspace, score: str = MAHALANOBIS, keep: float = 0.95) -> Recogniser:
    """A classifier's recipe, trained if need be, with its frozen trunk and any hallucination network before it."""
    if score not in (MAHALANOBIS, MSP):
        raise ValueError(f"A recogniser scores by {MAHALANOBIS} or {MSP}, not {score!r}.")
    enlarger = _hallucination_stage(recipe)
    train([recipe], workspace)
    hallucinator = trained_hallucinator(enlarger, workspace) if enlarger else None
    model, pixels, data = recipe.model, recipe.pixels, recipe.data
    settings = hallucinator.settings if hallucinator else None
    card = Card(
        list(data.classes),
        model.backbone,
        list(pixels.size),
        pixels.framing,
        model.tuned,
        model.hidden,
        model.standardised,
        settings,
        score,
    )
    network = card.network(starting_layers(model, pixels.size))
    state = network.state_dict()
    for name, value in stored_run(recipe, workspace).weights().items():
        if name.startswith("backbone.trunk."):
            state[name.removeprefix("backbone.")] = value
        elif not name.startswith("front."):  # a jointly trained hallucination network
            state[f"classifier.{name}"] = value
    network.load_state_dict(state)
    network.hallucinator = hallucinator
    if score == MAHALANOBIS:
        seen = outputs(recipe, data.train, workspace)
        network.gaussians = Gaussians.fit(normalize(seen.features), seen.labels, len(data.classes))
    recogniser = Recogniser(card, network, workspace.device)
    predictions, scores, labels = _decisions(recogniser, recipe, data.val, workspace)
    # The run's features may be 16-bit. Where that could cross the threshold, the recogniser scores the photo itself.
    close = (scores - threshold_keeping(scores, keep)).abs() <= CLOSE * scores.std(correction=0)
    scores[close] = _own_scores(recogniser, data.val[close.numpy()], workspace)
    # A hair lower, or the validation photo that sets it could fall below it by rounding alone.
    card.threshold = threshold_keeping(scores, keep) - 1e-3 * float(scores.std(correction=0))
    card.expected = {
        "validation_photos": len(labels),
        "kept_apart_by": "the run's own split",
        "cropped": bool(data.train["box"].notna().any()),
        "accuracy": accuracy(labels, predictions),
        "knowns_kept": float((scores >= card.threshold).double().mean()),
        "no_estimate": "no classes were held out.",
    }
    return recogniser


@torch.no_grad()
def _decisions(
    recogniser: Recogniser, recipe: Recipe, rows: pd.DataFrame, workspace: Workspace
) -> tuple[Tensor, Tensor, Tensor]:
    """Predictions, scores and labels, from the run's cached features."""
    seen = outputs(recipe, rows, workspace)
    probabilities, scores = recogniser.network.decide(seen.features.to(workspace.device))
    return probabilities.argmax(1).cpu(), scores.cpu(), seen.labels


def _own_scores(recogniser: Recogniser, rows: pd.DataFrame, workspace: Workspace) -> Tensor:
    before = [tuple(takewhile(lambda step: not isinstance(step, Hallucinate), chain)) for chain in chains_of(rows)]
    framed = arrays(derive(with_chains(rows, before), recogniser.frame), workspace)
    return torch.cat(
        [recogniser.look(framed.stack(at))[1] for at in in_order(len(rows), inference_batch(workspace.device))]
    )


def _hallucination_stage(recipe: Recipe) -> Recipe | None:
    """The validation photos show what must be done to a new photo, apart from what only simulates a camera."""
    steps = [step for chain in distinct_chains(recipe.data.val).values() for step in chain]
    plain = all(isinstance(step, Degrade | Resize | Hallucinate) for step in steps)
    if not isinstance(recipe.objective, Classification) or recipe.objective.code_width or not plain:
        raise ValueError(
            "Only a classifier of whole photos can be saved as a recogniser: a new photo has no 3D box or marked "
            "parts, and a hallucination stage is saved with the classifier behind it."
        )
    if isinstance(recipe.objective, Joint):
        return recipe
    stage = next((step.recipe for step in steps if isinstance(step, Hallucinate)), None)
    if stage and (stage.pixels.size != recipe.pixels.size or recipe.pixels.framing != "stretch"):
        raise ValueError("A saved classifier reads its hallucination stage's output as it is: same `size`, stretched.")
    return stage
