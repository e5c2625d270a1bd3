"""Changing a model without training: another threshold, new classes, cars to refuse. Each gives a new model."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lib.data.cameras import AnyCamera
from lib.data.notices import notify
from lib.data.views import derive, join
from lib.metrics import accuracy, threshold_keeping
from lib.models.recognition import BIAS, COOLING, SLOPE
from lib.recogniser.card import MAHALANOBIS
from lib.recogniser.evaluation import unseen_rows
from lib.recogniser.looking import Source, answers_on, features_of, fitting_workspace, opened, rows_of, widths_of
from lib.recogniser.model import Recogniser, require_unused
from lib.recogniser.promises import fit_cooling, fit_known, just_below, trade_off
from lib.scores import Gaussians

ModelOrFolder = str | Path | Recogniser
FEWEST_TO_CALIBRATE = 20  # photos of each kind; with fewer, a confidence that the model has is the better one


def _copy(model: ModelOrFolder, out: str | Path | None, device: str) -> Recogniser:
    if out:
        require_unused(out)
    return deepcopy(model) if isinstance(model, Recogniser) else opened(model, device)


def calibrate(
    model: ModelOrFolder,
    source: Source,
    out: str | Path | None = None,
    *,
    keep: float | None = None,
    let_through: float | None = None,
    device: str = "auto",
    **reading: Any,
) -> tuple[Recogniser, pd.DataFrame]:
    """The model with a threshold that keeps the share `keep` of the source's knowns, or lets at most `let_through` of
    its unknowns pass; and the trade-off as a table. Its confidence and its expected figures then are the source's too.
    """
    if (keep is None) == (let_through is None) or not 0 <= (let_through or 0) < 1:
        raise ValueError(
            "Give either the share of knowns to keep, such as 0.95, or of unknowns to let through, such as 0.1."
        )
    threshold_keeping([0], 1 if keep is None else keep)
    recogniser = _copy(model, out, device)
    card, rows = recogniser.card, unseen_rows(recogniser, source, **reading)
    labels = torch.tensor(pd.Index(card.classes).get_indexer(rows["label"]))
    known = labels >= 0
    if not known.any() or (keep is None and known.all()):
        raise ValueError(f"The source has no photo of {'an unknown' if known.any() else 'a known'} class. Add some.")
    probabilities, scores = answers_on(recogniser, rows)
    if keep is None:
        refused = scores[~known].sort(descending=True).values[int((let_through or 0) * (~known).sum() + 1e-9)]
        threshold = -just_below(-float(refused), -scores)
    else:
        threshold = just_below(threshold_keeping(scores[known], keep), scores)
    recogniser.set_threshold(threshold)
    probabilities, scores = answers_on(recogniser, rows)  # a refused car's score follows the threshold
    if min(known.sum(), (~known).sum()) >= (FEWEST_TO_CALIBRATE if card.calibrated else 1):
        _calibrate_confidence(recogniser, rows, scores, labels)
    accepted = scores >= threshold
    card.expected = {
        "validation_photos": int(known.sum()),
        "kept_apart_by": "you, for `calibrate`",
        "cropped": card.expected.get("cropped", False),
        "accuracy": float(accuracy(labels[known], probabilities[known].argmax(1))),
        "knowns_kept": float(accepted[known].double().mean()),
        "no_estimate": "the source has no unknown class.",
    }
    if not known.all():
        card.expected |= {"unknowns_let_through": float(accepted[~known].double().mean()), "own_unknowns": True}
        card.expected |= {
            "held_out_photos": int((~known).sum()),
            "held_out_classes": rows["label"][~known.numpy()].nunique(),
        }
        del card.expected["no_estimate"]
    if out:
        recogniser.save(out)
    return recogniser, trade_off(scores[known], scores[~known], threshold)


def _calibrate_confidence(recogniser: Recogniser, rows: pd.DataFrame, scores: Tensor, labels: Tensor) -> None:
    table, known = recogniser.network.by_width, labels >= 0
    table[:, SLOPE], table[:, BIAS] = fit_known(scores[known], scores[~known], float((~known).double().mean()))
    if not recogniser.card.calibrated:  # format 1, with its one expert
        expert = recogniser.routes(torch.tensor([0]))[0][0]
        features = features_of(recogniser, expert, rows[known.numpy()]).to(recogniser.device)
        logits = expert.decide(features, len(recogniser.card.classes))[0]
        table[:, COOLING] = fit_cooling(logits.detach().cpu(), labels[known])
    recogniser.card.calibrated = True


def enrol(
    model: ModelOrFolder,
    source: Source,
    out: str | Path | None = None,
    *,
    refuse: bool = False,
    device: str = "auto",
    **reading: Any,
) -> Recogniser:
    """The model with the source's classes as further class means; with `refuse`, as cars that are never known."""
    recogniser = _copy(model, out, device)
    card = recogniser.card
    if card.score != MAHALANOBIS:
        raise ValueError(
            "This model answers by its head, and lacks the class means and the covariance that enrolling adds to. "
            "Fit it again with any preset but `paper`."
        )
    rows = rows_of(source, recogniser.device, **reading)
    rows = rows[rows["split"] != "test"]
    old = rows["label"].isin(card.classes + card.refused)
    if old.all() or (refuse and rows["label"].isin(card.classes).any()):
        example = f", such as {rows['label'][old].iloc[0]!r}" if old.any() else ""
        raise ValueError(f"The model already has {'some of ' * (not old.all())}these classes{example}. Give new ones.")
    notify("Left as they are, because the model has them already", sorted(set(rows["label"][old])))
    rows = rows[~old]
    codes, names = pd.factorize(rows["label"], sort=True)
    for number, expert in enumerate(recogniser.network.experts):
        features = features_of(recogniser, expert, with_small(rows, recogniser) if number else rows)
        at = len(card.classes) + len(card.refused) * refuse
        expert.gaussians = _with_means(
            expert.gaussians, normalize(features), torch.tensor(codes).repeat(1 + number), at
        )
    if refuse:
        card.refused += names.tolist()
    else:
        card.classes, card.enrolled = card.classes + names.tolist(), card.enrolled + len(names)
        recogniser.network.classes = len(card.classes)
    if out:
        recogniser.save(out)
    return recogniser


def as_small(rows: pd.DataFrame, recogniser: Recogniser) -> pd.DataFrame:
    """The rows as the expert for small photos meets them: the wide ones through a poor camera."""
    below = recogniser.card.small_below
    wide = (widths_of(rows, fitting_workspace(recogniser.device)) >= below).numpy()
    return pd.concat([derive(rows[wide], AnyCamera((below / 3, below))), derive(rows[~wide])]).loc[rows.index]


def with_small(rows: pd.DataFrame, recogniser: Recogniser) -> pd.DataFrame:
    """What gives that expert its class means: the rows as they are, and then as it meets them."""
    return join(rows, as_small(rows, recogniser))


def _with_means(old: Any, features: Tensor, codes: Tensor, at: int) -> Gaussians:
    device, counts = old.centre.device, codes.bincount()
    whitened = (features - old.centre.cpu()) @ old.whitener.cpu()
    means = torch.zeros(len(counts), whitened.shape[1]).index_add(0, codes, whitened) / counts[:, None]
    some = slice(None, None, len(codes) // 1000 + 1)
    to_photos = torch.cdist(whitened[some], whitened[some]).square().fill_diagonal_(torch.inf)
    to_nearest = torch.cat([old.distances(features[some].to(device)).cpu(), to_photos], 1).amin(1).mean()
    # The mean of a few photos is itself off, so its class would seldom win. Making up for all of that error takes
    # many answers from the old classes. This head start cost them half a point on validation photos.
    lengths = means.square().sum(1) - 0.4 * to_nearest / counts**1.5
    for name, new in (("whitened_means", means), ("squared_lengths", lengths)):
        setattr(old, name, torch.cat([getattr(old, name)[:at], new.to(device), getattr(old, name)[at:]]))
    return old
