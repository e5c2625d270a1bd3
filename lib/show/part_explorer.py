"""Browsing a network's channels for parts (Figure 7 of Lin et al.), and saving a choice of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import pandas as pd
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from lib.data.photos import read_photo
from lib.data.steps import Shrink, resize
from lib.data.views import arrays
from lib.engine.inputs import Trunk
from lib.parts import part_box, peaks
from lib.show.explorer import Explorer, menu, photo_upload
from lib.show.pictures import Thumbnails, picture, with_heat
from lib.show.sheets import Section, Tile, sheet
from lib.system.workspace import Workspace
from lib.training.locating import PartChoice, surveyed

ROW = 8
PAGE = 2 * ROW


def marked(photo: Image.Image, heat: Tensor, share: float) -> Image.Image:
    """The photo under one channel's heat map, with its peak and its box."""
    photo = photo.resize((160, max(1, round(160 * photo.height / photo.width))), Image.Resampling.BILINEAR)
    image, peak = with_heat(photo, heat), peaks(heat[None, None])[0, 0]
    draw, (left, top, right, bottom) = ImageDraw.Draw(image), part_box(peak, *image.size, share)
    draw.rectangle((left, top, right - 1, bottom - 1), outline="#00e5ff", width=2)
    draw.circle((float(peak[0]) * image.width, float(peak[1]) * image.height), 3, "#00e5ff")
    return image


def part_sheet(choice: PartChoice, rows: pd.DataFrame, workspace: Workspace) -> Image.Image:
    """A row for each chosen channel, on the same few photos."""
    rows = rows.sort_values("digest").head(6)
    photos, maps = Thumbnails(rows, workspace), arrays(choice.locator.view(rows), workspace)
    return sheet(
        [
            (name, [Tile(marked(photo, maps[at][channel], choice.share)) for at, photo in enumerate(photos)])
            for name, channel in choice.channels.items()
        ]
    )


class LayerSurvey:
    """One layer's maps on the surveyed photos, with all that a redraw needs worked out beforehand."""

    def __init__(self, locator: Trunk, rows: pd.DataFrame, workspace: Workspace) -> None:
        self.locator = locator
        self.maps, found = arrays(locator.view(rows), workspace), surveyed(locator, rows, workspace)
        self.criteria = {name: found[name] for name in ("on_car", "sharp", "steady", "same_thing", "score")}
        self.ranked: list[int] = found["score"].argsort(descending=True, stable=True).tolist()
        self.peaks, self.heights = found["peaks"], found["heights"]
        self.maps_of: Callable[..., Tensor] = locator.prepare(workspace)


class PartExplorer(Explorer):
    """`choice` is the starting pick, saved or automatic, and `rows` the photos to browse. Save writes `file`."""

    def __init__(
        self, choice: PartChoice, layers: Sequence[str], rows: pd.DataFrame, file: Path, workspace: Workspace
    ) -> None:
        self.choice, self.file, self.device = choice, file, workspace.device
        layers = sorted({*layers, choice.locator.layer})
        self.surveys = {layer: LayerSurvey(replace(choice.locator, layer=layer), rows, workspace) for layer in layers}
        self.photos = Thumbnails(rows, workspace)
        self.domains = {name: torch.tensor(at) for name, at in rows.groupby("domain").indices.items()}
        self.own: tuple[Any, Tensor] | None = None
        ranked = self.surveys[choice.locator.layer].ranked
        self.name = widgets.Text(placeholder="a name, such as headlamp")
        buttons = {"Pick": self.pick, "Clear picks": self.clear, "Save": self.save}
        self.buttons = {text: widgets.Button(description=text) for text in buttons}
        for text, action in buttons.items():
            self.buttons[text].on_click(action)
        super().__init__(
            self.channel_sheet,
            self.name,
            *self.buttons.values(),
            layer=menu(layers, value=choice.locator.layer),
            rank=widgets.IntSlider(1, 1, len(ranked)),
            share=widgets.FloatSlider(choice.share, min=0.05, max=1, step=0.05, description="box size"),
            page=widgets.IntSlider(1, 1, -(-min(map(len, self.domains.values())) // ROW), description="vehicles"),
            upload=photo_upload(),
        )
        self.controls["layer"].observe(self._limit_rank, "value")
        saved = file.exists() and PartChoice.load(file) == choice
        self._report(f"Your saved choice, from {file.name}" if saved else "Picked automatically")

    def _limit_rank(self, change: Any) -> None:
        self.controls["rank"].max = len(self.surveys[change.new].ranked)

    def _crop(self, survey: LayerSurvey, photo: int, channel: int, share: float) -> Image.Image:
        image = self.photos[photo]
        return image.crop(part_box(survey.peaks[photo, channel], *image.size, share))

    def channel_sheet(self, layer: str, rank: int, share: float, page: int, upload: Sequence[Any] = ()) -> Image.Image:
        survey = self.surveys[layer]
        rank = min(rank, len(survey.ranked))
        channel, first, web = survey.ranked[rank - 1], (rank - 1) // PAGE * PAGE, self.domains["web"]
        best = float(survey.criteria["score"].max().clamp_min(1e-9))
        gallery = [
            Tile(
                self._crop(survey, int(web[survey.heights[web, other].argmax()]), other, share),
                f"{'► ' * (other == channel)}{number}: channel {other}",
                [float(survey.criteria["score"][other]) / best],
            )
            for number, other in enumerate(survey.ranked[first : first + PAGE], first + 1)
        ]
        merits = ", ".join(
            f"{name.replace('_', ' ')} {values[channel]:.2f}" for name, values in survey.criteria.items()
        )
        sections: list[Section] = [(f"Channels of {layer} by rank, each with its strongest crop (bar: score)", gallery)]
        sections.append((f"Channel {channel}: {merits}", []))
        for domain, photos in sorted(self.domains.items(), reverse=True):
            shown = photos[(page - 1) * ROW : page * ROW].tolist()
            strongest = photos[survey.heights[photos, channel].argsort(descending=True)[:ROW]].tolist()
            heated = [Tile(marked(self.photos[at], survey.maps[at][channel], share)) for at in shown]
            crops = [Tile(self._crop(survey, at, channel, share)) for at in strongest]
            sections.append((f"{domain.capitalize()}: heat map, peak and box; below, the strongest crops", heated))
            sections.append(("", crops))
        if upload:
            sections.insert(2, ("Your photo", self._own_tiles(survey, upload[-1], channel, share)))
        return sheet(sections, ROW)

    @torch.no_grad()
    def _own_tiles(self, survey: LayerSurvey, upload: Any, channel: int, share: float) -> list[Tile]:
        if self.own is None or self.own[0] is not upload:
            self.own = upload, Shrink(640)(read_photo(upload["content"], None, survey.locator.size), None)
        photo = self.own[1]
        heat = survey.maps_of(resize(photo, survey.locator.size)[None].to(self.device), None)[0, channel].cpu()
        image = picture(photo)
        box = part_box(peaks(heat[None, None])[0, 0], *image.size, share)
        return [Tile(image), Tile(marked(image, heat, share)), Tile(image.crop(box))]

    def pick(self, button: Any = None) -> None:
        """A pick that would cost an earlier one is refused."""
        survey, picks = self.surveys[self.controls["layer"].value], self.choice.channels
        channel = survey.ranked[self.controls["rank"].value - 1]
        name = self.name.value.strip() or f"channel {channel}"
        if picks and survey.locator != self.choice.locator:
            self._report("Not picked, as all parts come from one layer. Go back to it, or clear the picks. You have")
        elif channel in picks.values():
            self._report(f"Channel {channel} is picked already. You have")
        elif name in picks:
            self._report(f"Not picked, as the name “{name}” is taken. Type another. You have")
        else:
            self.choice = replace(self.choice, locator=survey.locator, channels=picks | {name: channel})
            self.name.value = ""
            self._report("Picked, not yet saved")

    def clear(self, button: Any = None) -> None:
        self.choice = replace(self.choice, channels={})
        self._report("Nothing is picked")

    def save(self, button: Any = None) -> None:
        if not self.choice.channels:
            self._report("Pick a channel before you save")
            return
        self.choice = replace(self.choice, share=self.controls["share"].value)
        try:
            self.choice.save(self.file)
        except OSError as error:
            self._report(f"Not saved. {error} You still have")
            return
        self._report(f"Saved to {self.file.name}")

    def _report(self, state: str) -> None:
        picks = ", ".join(
            name if name.endswith(f" {at}") else f"{name} ({at})" for name, at in self.choice.channels.items()
        )
        self.say(f"{state}: {picks} of {self.choice.locator.layer}" if picks else state)
