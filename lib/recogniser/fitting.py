"""From a source, or from any finished run, to a recogniser."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from lib.data.class_map import propose_class_map
from lib.data.detect import crop_to_vehicles
from lib.data.domains import in_domain, paired_sources, with_web
from lib.data.notices import notify
from lib.data.splits import Split, fitting_split, inner_fold
from lib.engine.recipe import Data, Recipe
from lib.metrics import threshold_keeping
from lib.recogniser.assembling import FOLDS, Examiner, assembled
from lib.recogniser.card import MAHALANOBIS, MSP
from lib.recogniser.looking import Source, fitting_workspace, rows_of, widths_of
from lib.recogniser.model import Recogniser, require_unused
from lib.recogniser.promises import Check, promise
from lib.system.devices import pick_device
from lib.system.workspace import Workspace
from lib.training.dispatch import train
from lib.training.presets import SMALL_BELOW, preset_name, recogniser_recipes

CHECKED_WIDTHS = (32, 48, 72, 108, SMALL_BELOW)


def fit(
    source: Source,
    out: str | Path | None = None,
    *,
    web: Source | None = None,
    small: bool = False,
    sharp_only: bool = False,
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
    """Train on `source` and save to the folder `out`. The threshold keeps the share `keep` of known cars at each size.

    `web` adds web photos of a camera's classes. `small` distils into a quicker backbone. `sharp_only` saves the time
    of training for small photos.
    """
    if out:
        require_unused(out)
    threshold_keeping([0], keep)  # a bad share is refused now, not after training
    workspace, preset = fitting_workspace(pick_device(device)), preset_name(preset)
    catalog = rows_of(source, workspace.device, level=level, track_pattern=track_pattern, camera_pattern=camera_pattern)
    classes = set(catalog["label"])
    catalog = catalog if web is None else _with_partners(catalog, rows_of(web, workspace.device))
    catalog = crop_to_vehicles(catalog, detector, workspace.device) if detector else catalog
    split, apart_by = _split(catalog, seed, bool(camera_pattern))
    score = MSP if preset == "paper" else MAHALANOBIS

    def recipes(photos: Split, roles: Sequence[str], rehearsal: bool = False) -> list[Recipe]:
        found = recogniser_recipes(preset, Data(photos.rows, photos.known), seed, overrides or {}, small, rehearsal)
        return [found[role] for role in roles]

    def examined(roles: Sequence[str]) -> tuple[Recogniser, dict[int, Check], Sequence[str]]:
        own = recipes(split, roles)
        recogniser, rows = assembled(own, workspace, score), own[0].data.val
        # Rows that share a camera or a vehicle must not help to judge one another.
        folds = pd.factorize(rows["camera" if split.how == "camera" else "group"])[0] % FOLDS
        return (
            recogniser,
            Examiner(recogniser, own, rows, workspace, torch.tensor(folds)).checks(CHECKED_WIDTHS, True),
            roles,
        )

    candidates = _candidates(split, workspace, small, sharp_only or score == MSP)
    try:
        fold, no_estimate = inner_fold(split, seed), ""
    except ValueError as error:
        fold, no_estimate = None, str(error)
    if fold and len(candidates) == 1:  # in one call, so that the time left is known from the start
        train([*recipes(split, candidates[0]), *recipes(fold, candidates[0], True)], workspace)
    recogniser, checks, roles = max(map(examined, candidates), key=lambda found: found[1][max(found[1])].accuracy)
    rehearsals: dict[int, Check] = {}
    facts: dict[str, Any] = {"no_estimate": no_estimate}
    if fold:
        second = recipes(fold, roles, True)
        rehearsals = Examiner(assembled(second, workspace, score), second, fold.test, workspace).checks(
            CHECKED_WIDTHS, False
        )
        unknown = fold.test["label"][~fold.test["label"].isin(fold.known)]
        facts = {"held_out_photos": len(unknown), "held_out_classes": unknown.nunique()}
    recogniser.card.left_out = sorted(classes - set(split.known))
    _expect(recogniser, split.train, checks, rehearsals, keep, facts | {"kept_apart_by": apart_by})
    if out:
        recogniser.save(out)
    return recogniser


def from_run(recipe: Recipe, workspace: Workspace, score: str = MAHALANOBIS, keep: float = 0.95) -> Recogniser:
    """A classifier's recipe, trained if need be, with its frozen trunk and any hallucination network before it."""
    recogniser = assembled([recipe], workspace, score)
    checks = Examiner(recogniser, [recipe], recipe.data.val, workspace).checks((), exact=True)
    facts = {"kept_apart_by": "the run's own split", "no_estimate": "no classes were held out."}
    _expect(recogniser, recipe.data.train, checks, {}, keep, facts)
    return recogniser


def _expect(
    recogniser: Recogniser,
    seen: pd.DataFrame,
    checks: dict[int, Check],
    rehearsals: dict[int, Check],
    keep: float,
    facts: dict,
) -> None:
    facts = facts | {"validation_photos": len(checks[max(checks)].labels), "cropped": bool(seen["box"].notna().any())}
    recogniser.card.expected = facts | promise(recogniser, checks, rehearsals, keep)


def _with_partners(camera: pd.DataFrame, web: pd.DataFrame) -> pd.DataFrame:
    partners = propose_class_map(camera, web)
    if not any(partners.values()):
        raise ValueError("No class of the camera has web photos. Give the classes the same names in both sources.")
    notify("Classes with no web photos under their name", (name for name, partner in partners.items() if not partner))
    return paired_sources(camera, web, partners)


def _split(catalog: pd.DataFrame, seed: int, cameras_wanted: bool) -> tuple[Split, str]:
    """Where cameras saw every class, their photos alone validate, and all web photos train."""
    cameras, web = in_domain(catalog, "surveillance"), in_domain(catalog, "web")
    if web.empty or not web["label"].isin(cameras["label"]).all():
        return fitting_split(catalog, seed, cameras_wanted)
    split, apart_by = fitting_split(cameras, seed, cameras_wanted)
    web = web[~web["group"].isin(cameras["group"][cameras["split"] == "test"])]
    return with_web(split, web), f"{apart_by}, all from the camera"


def _candidates(split: Split, workspace: Workspace, small: bool, sharp_only: bool) -> list[tuple[str, ...]]:
    """The sets of experts to choose from."""
    if small or sharp_only:
        return [("student",) if small else ("teacher",)]
    if widths_of(split.val, workspace).median() >= SMALL_BELOW:
        return [("teacher", "student")]
    # The photos are small already. With wide ones beside them to learn from, the student may be the better.
    has_wide = (widths_of(split.train, workspace) >= SMALL_BELOW).double().mean() > 0.1
    return [("teacher",), ("student",)] if has_wide else [("teacher",)]
