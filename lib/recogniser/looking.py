"""A recogniser's features and answers on a catalog's photos. They are cached, so a second question is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import xxhash
from torch import Tensor

from lib.data.cameras import SimulatedCamera
from lib.data.catalog import load_catalog
from lib.data.detect import crop_to_vehicles
from lib.data.steps import Whole
from lib.data.views import NetworkStep, arrays, chains_of, derive
from lib.models.arithmetic import half_type
from lib.models.recognition import Expert
from lib.recogniser.model import Recogniser
from lib.system.files import cache_home
from lib.system.workspace import Workspace

type Source = str | Path | pd.DataFrame  # or a catalog's rows


@dataclass(frozen=True)
class ExpertFeatures(NetworkStep):
    """An expert's features. It counts by `key` alone."""

    key: str
    features: Callable[[Tensor], Tensor]

    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]:
        return lambda pixels, _: self.features(pixels)


def fitting_workspace(device: torch.device) -> Workspace:
    return Workspace(cache_home() / "fitting", device)


def opened(model: str | Path | Recogniser, device: str = "auto") -> Recogniser:
    return model if isinstance(model, Recogniser) else Recogniser.load(model, device)


def rows_of(source: Source, device: torch.device, detector: str | None = None, **reading: Any) -> pd.DataFrame:
    """`reading` are `load_catalog`'s options. With a `detector`, each photo is cropped to its largest vehicle."""
    rows = source if isinstance(source, pd.DataFrame) else load_catalog(source, **reading)
    return crop_to_vehicles(rows, detector, device) if detector else rows


def widths_of(rows: pd.DataFrame, workspace: Workspace) -> Tensor:
    """How wide each photo is when the recogniser gets it."""
    boxes = zip(rows["box"], rows["width"], strict=True)
    widths = torch.tensor([int(min(box[2], width) - max(box[0], 0)) if box else width for box, width in boxes])
    if simulated := [
        at for at, steps in enumerate(chains_of(rows)) if any(isinstance(s, SimulatedCamera) for s in steps)
    ]:
        photos = arrays(rows.iloc[simulated], workspace)
        widths[simulated] = torch.tensor([photos[at].shape[2] for at in range(len(photos))])
    return widths


def features_of(recogniser: Recogniser, expert: Expert, rows: pd.DataFrame) -> Tensor:
    digest = xxhash.xxh3_128(str(half_type(recogniser.device, recogniser.mixed)).encode())
    for name, value in expert.state_dict().items():
        if not name.startswith("gaussians."):
            digest.update(value.cpu().contiguous().numpy().reshape(-1).view("u1"))
    step = ExpertFeatures(digest.hexdigest(), partial(recogniser.features, expert))
    view = derive(rows, *([] if recogniser.card.draft else [Whole()]), recogniser.frame, step)
    return arrays(view, fitting_workspace(recogniser.device)).stack()


@torch.no_grad()
def answers_on(recogniser: Recogniser, rows: pd.DataFrame) -> tuple[Tensor, Tensor]:
    """`Recogniser.look` on a catalog's rows."""
    device, widths = recogniser.device, widths_of(rows, fitting_workspace(recogniser.device))
    probabilities, scores = torch.empty(len(rows), len(recogniser.card.classes)), torch.empty(len(rows))
    for expert, own in recogniser.routes(widths):
        features = features_of(recogniser, expert, rows.iloc[own.numpy()]).to(device)
        answers = recogniser.network.answer(expert, features, widths[own].to(device))
        probabilities[own], scores[own] = (answer.cpu() for answer in answers)
    return probabilities, scores
