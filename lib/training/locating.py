"""Finding parts in a view's photos (section 4.3 of Lin et al.), and a choice of channels as a file."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from lib.data.steps import CropPart, Resize
from lib.data.stores import remembered
from lib.data.views import NetworkStep, arrays, derive, join
from lib.engine.inputs import Trunk, starting_layers
from lib.engine.recipe import Model
from lib.parts import hits, peaks, pick_channels, rank_channels
from lib.system.files import PACKAGE, atomic
from lib.system.keys import file_key
from lib.system.workspace import Workspace

CHOICE_FORMAT = 2
HIT_RADIUS = 0.08  # of the photo's width
SURVEY_PHOTOS = 350  # of each domain; with half as many, the picks on the built-in set were unsteady
_PARTS_CODE = file_key(PACKAGE / "parts.py")


@dataclass(frozen=True)
class Peaks(NetworkStep):
    """Where each of a layer's channels peaks. The maps themselves would be a hundred times as much to keep."""

    locator: Trunk

    def variant(self, workspace: Workspace) -> str:
        return self.locator.variant(workspace)

    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]:
        maps = self.locator.prepare(workspace)
        return lambda pixels, rows: peaks(maps(pixels, rows))


@dataclass(frozen=True)
class PartChoice:
    locator: Trunk
    channels: dict[str, int]  # by the part's name
    share: float  # of the photo's width and height that a part's box takes
    chosen_on: str = ""  # a key of the photos that the parts were picked on; empty in format 1

    def centres(self, rows: pd.DataFrame, workspace: Workspace) -> Tensor:
        """Photos × parts × (x, y), as shares of the photo's width and height."""
        found = arrays(derive(rows, Resize(self.locator.size), Peaks(self.locator)), workspace).stack()
        if strangers := [channel for channel in self.channels.values() if not 0 <= channel < found.shape[1]]:
            raise ValueError(f"{self.locator.layer} has {found.shape[1]} channels, so no channel {strangers[0]}.")
        return found[:, list(self.channels.values())]

    def crops(self, rows: pd.DataFrame, workspace: Workspace) -> pd.DataFrame:
        """A view of every row's first part, then of every row's second, and so on. `photo` names the row."""
        parts = self.centres(rows, workspace).transpose(0, 1).tolist()
        marked = (
            rows.assign(photo=rows.index, part=part, part_centre=list(map(tuple, at))) for part, at in enumerate(parts)
        )
        return derive(join(*marked), CropPart(self.share))

    def save(self, path: Path) -> None:
        model, size, layer = self.locator.model, self.locator.size, self.locator.layer
        network = {"backbone": model.backbone, "weights": str(model.weights), "mixed": model.mixed, "size": size}
        choice = {"layer": layer, "share": self.share, "channels": self.channels, "chosen_on": self.chosen_on}
        with atomic(path) as scratch:
            scratch.write_text(json.dumps({"format": CHOICE_FORMAT, **network, **choice}, indent=1))

    @classmethod
    def load(cls, path: Path) -> "PartChoice":
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] > CHOICE_FORMAT or not saved["channels"] or not 0 < saved["share"] <= 1:
                raise ValueError("it needs format 1 or 2, at least one channel, and a share above 0 and up to 1")
            model = Model(saved["backbone"], saved["weights"], mixed=saved["mixed"])
            locator = Trunk(model, tuple(saved["size"]), saved["layer"])
            channels = {name: int(channel) for name, channel in saved["channels"].items()}
            return cls(locator, channels, saved["share"], saved.get("chosen_on", ""))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a choice of parts as the `parts` notebook saves it: {error}") from error


def nearby_layers(locator: Trunk) -> list[str]:
    """The locator's layer and the network's last three convolution stages."""
    stages = [name for name in starting_layers(locator.model, locator.size) if name.startswith(("conv", "layer"))]
    return sorted({*stages[-3:], locator.layer})


def part_hits(choice: PartChoice, rows: pd.DataFrame, workspace: Workspace) -> tuple[Tensor, Tensor]:
    """On rendered photos: whether each peak lies on a true part, and the share of each car's area that does."""
    from matplotlib.path import Path as Polygon  # here, since training needs no matplotlib

    picked, chance = [], []
    grid = torch.cartesian_prod(*[(torch.arange(32) + 0.5) / 32] * 2)
    for row, centres in zip(rows.itertuples(), choice.centres(rows, workspace), strict=True):
        true_parts = torch.tensor([point for points in row.parts.values() for point in points]).view(-1, 2)
        points = _in_pixels(grid, row.box)
        on_car = points[Polygon(row.silhouette).contains_points(points.numpy())]
        picked.append(hits(_in_pixels(centres, row.box), true_parts, HIT_RADIUS * row.width).float())
        chance.append(hits(on_car, true_parts, HIT_RADIUS * row.width).float().mean())
    return torch.stack(picked), torch.stack(chance)


def parts_hit(choice: PartChoice, rows: pd.DataFrame, workspace: Workspace) -> list[str]:
    """On rendered photos: the kind of true part that each channel's peak most often lies on, and how often."""
    found = [
        {
            kind: hits(_in_pixels(centres, row.box), torch.tensor(points), HIT_RADIUS * row.width)
            for kind, points in row.parts.items()
        }
        for row, centres in zip(rows.itertuples(), choice.centres(rows, workspace), strict=True)
    ]
    shares = pd.concat(map(pd.DataFrame, found)).astype(float).groupby(level=0).sum() / len(rows)
    return [f"{own.idxmax()} {own.max():.0%}" for _, own in shares.iterrows()]


def _in_pixels(shares: Tensor, box: tuple[float, ...]) -> Tensor:
    corner, opposite = torch.tensor(box).view(2, 2)
    return corner + (opposite - corner) * shares


def survey_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """A sample of each domain's training photos, which alone may choose a channel."""
    return rows[rows["side"] == "train"].sort_values(["digest", "label"]).groupby("domain").head(SURVEY_PHOTOS)


def surveyed(locator: Trunk, rows: pd.DataFrame, workspace: Workspace) -> dict[str, Tensor]:
    """`rank_channels` on these photos, the "picked" channels, and each map's "peaks" and "heights"; all cached."""
    stored, domains = arrays(locator.view(rows), workspace), rows["domain"].tolist()

    def survey() -> dict[str, Tensor]:
        maps = stored.stack()
        found = {"picked": torch.tensor(pick_channels(maps, domains)), "heights": maps.flatten(2).amax(2).float()}
        return rank_channels(maps, domains) | found | {"peaks": peaks(maps)}

    return remembered(workspace.cache, survey, _PARTS_CODE, stored.key, domains)


def automatic_choice(locator: Trunk, rows: pd.DataFrame, share: float, workspace: Workspace) -> PartChoice:
    channels = surveyed(locator, survey_rows(rows), workspace)["picked"].tolist()
    return PartChoice(locator, {f"channel {channel}": channel for channel in channels}, share)
