"""Photos that are probably mislabelled, or show no vehicle."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lib.data.sides import stable_uniform
from lib.data.views import arrays
from lib.engine.inputs import Trunk
from lib.recogniser.looking import Source, fitting_workspace, rows_of
from lib.scores import Gaussians
from lib.system.devices import pick_device
from lib.training.presets import OPEN_SET, preset_name

FOLDS = 5
# A cosine to the average photo, as a share of the usual one. Cars lie above 0.44, and other things below 0.31.
UNLIKE_A_CAR = 0.4


def suspect_labels(source: Source, *, preset: str = "auto", device: str = "auto", **reading: Any) -> pd.DataFrame:
    """The source's rows, the most suspect first, with the `likely` class ("" for no vehicle) and the `suspicion`.

    A photo is judged by class means that neither it nor its copies have a part in. Above 0, another class is nearer.
    """
    workspace, frozen = (
        fitting_workspace(pick_device(device)),
        OPEN_SET["smoke" if preset_name(preset) == "smoke" else "quick"],
    )
    rows = rows_of(source, workspace.device, **reading).reset_index(drop=True)
    features = arrays(Trunk(frozen.model, frozen.pixels.size).view(rows), workspace).stack()
    codes, names = pd.factorize(rows["label"], sort=True)
    if len(names) < 2 or rows["group"].nunique() < 4:
        raise ValueError("Checking labels needs two classes or more, with a few distinct photos each.")
    folds = pd.Series(stable_uniform(rows["group"].tolist(), "labels", 0)).rank(method="dense").astype(int) % FOLDS
    suspicion, likely = suspicions(features, torch.tensor(codes), torch.tensor(folds.to_numpy()))
    rows = rows.assign(likely=names.append(pd.Index([""]))[likely.numpy()], suspicion=suspicion.numpy())
    return rows.sort_values("suspicion", ascending=False)


def suspicions(features: Tensor, labels: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """Each photo's suspicion, and its likely class: -1 for no vehicle."""
    features, trusted = normalize(features), torch.ones(len(features), dtype=torch.bool)
    for _ in range(2):  # the second time, the worst suspects no longer blur the class means
        distances = _out_of_fold(features, labels, folds, trusted, int(labels.max()) + 1)
        rival, likely = distances.scatter(1, labels[:, None], torch.inf).min(1)
        # A class with no other photo cannot be judged.
        margin = (distances.gather(1, labels[:, None])[:, 0] - rival).nan_to_num(0, 0, 0)
        suspicion = margin / margin.abs().median().clamp(min=1e-12)
        trusted = suspicion <= max(float(suspicion.quantile(0.9)), 0)
    # A car is nearer to the average car than anything else is, whatever its class.
    likeness = features @ normalize(features.mean(0), dim=0)
    no_vehicle = likeness < UNLIKE_A_CAR * likeness.median()
    suspicion = torch.where(no_vehicle, suspicion.max().clamp(min=0) + 1 - likeness, suspicion)
    return suspicion, torch.where(margin > 0, likely, labels).masked_fill(no_vehicle, -1)


def _out_of_fold(features: Tensor, labels: Tensor, folds: Tensor, trusted: Tensor, classes: int) -> Tensor:
    distances = torch.full((len(features), classes), torch.inf)
    for fold in folds.unique():
        if (others := trusted & (folds != fold)).any():
            distances[folds == fold] = Gaussians.fit(features[others], labels[others], classes).distances(
                features[folds == fold]
            )
    return distances
