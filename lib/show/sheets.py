"""Contact sheets: the one way to show photos. They are drawn with Pillow, which is quick enough for a slider."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import matplotlib
import pandas as pd
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from lib.data.steps import Shrink
from lib.data.views import arrays, derive
from lib.system.workspace import Workspace

WIDTH, GAP, LINE = 960, 6, 15
INK, FAINT, BLUE = "#1a1a1a", "#555555", "#0173b2"


@dataclass(frozen=True)
class Tile:
    image: Image.Image
    caption: str = ""  # of one line or several
    bar: float | None = None  # a share from 0 to 1, drawn under the photo


Section = tuple[str, Sequence[Tile]]  # a heading and its tiles


@cache
def _font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", name)
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def _fitted(text: str, font: ImageFont.FreeTypeFont, width: int) -> str:
    """Cut in the middle, since car names differ at both ends."""
    length = font.getlength(text)
    if length <= width:
        return text
    keep = max(1, int(len(text) * width / length - 2) // 2)
    return f"{text[:keep]}…{text[-keep:]}"


def picture(photo: Tensor) -> Image.Image:
    return Image.fromarray(photo.permute(1, 2, 0).numpy())


def with_heat(photo: Image.Image, heat: Tensor) -> Image.Image:
    levels = (heat.float().clamp_min(0) / heat.max().float().clamp_min(1e-6)).numpy()
    colours = Image.fromarray(matplotlib.colormaps["inferno"](levels, bytes=True)[..., :3])
    return Image.blend(photo, colours.resize(photo.size, Image.Resampling.BILINEAR), 0.45)


class Thumbnails:
    """Small copies of a view's photos, by row position. They are cached, so a widget never waits for a decoder."""

    def __init__(self, rows: pd.DataFrame, workspace: Workspace, longest: int = 256) -> None:
        self.arrays = arrays(derive(rows, Shrink(longest)), workspace)

    def __getitem__(self, position: int) -> Image.Image:
        return picture(self.arrays[position])

    def __iter__(self) -> Iterator[Image.Image]:
        return map(self.__getitem__, range(len(self.arrays)))


def sheet(sections: Sequence[Section], columns: int = 6, aspect: float = 0.58) -> Image.Image:
    """Headed rows of captioned tiles. Each photo keeps its shape within a cell of `aspect`, height over width."""
    width = (WIDTH - GAP) // columns - GAP
    height = round(width * aspect)
    lines = [max((len(tile.caption.splitlines()) for tile in tiles), default=0) for _, tiles in sections]
    pitches = [height + 2 * GAP + LINE * count for count in lines]
    heights = [
        24 * bool(title) + -(-len(tiles) // columns) * pitch
        for (title, tiles), pitch in zip(sections, pitches, strict=True)
    ]
    page = Image.new("RGB", (WIDTH, sum(heights) + GAP), "white")
    draw, top = ImageDraw.Draw(page), GAP
    for (title, tiles), pitch, section_height in zip(sections, pitches, heights, strict=True):
        draw.text((GAP, top + 2), _fitted(title, _font(13, True), WIDTH - 2 * GAP), INK, _font(13, True))
        for number, tile in enumerate(tiles):
            x, y = GAP + number % columns * (width + GAP), top + 24 * bool(title) + number // columns * pitch
            scale = min(width / tile.image.width, height / tile.image.height)
            size = max(1, round(tile.image.width * scale)), max(1, round(tile.image.height * scale))
            page.paste(tile.image.resize(size, Image.Resampling.BILINEAR), (x, y + height - size[1]))
            if tile.bar is not None:
                draw.rectangle((x, y + height + 1, x + width - 1, y + height + 5), "#e3e3e3")
                draw.rectangle((x, y + height + 1, x + round((width - 1) * tile.bar), y + height + 5), BLUE)
            for row, line in enumerate(tile.caption.splitlines()):
                draw.text(
                    (x, y + height + GAP + row * LINE),
                    _fitted(line, _font(11), width),
                    FAINT if row else INK,
                    _font(11),
                )
        top += section_height
    return page


def bar_list(title: str, bars: Sequence[tuple[str, float | None, str]]) -> Image.Image:
    """A line for each (name, share from 0 to 1, figure). With no share, the name takes the whole line."""
    page = Image.new("RGB", (WIDTH, 20 * len(bars) + GAP), "white")
    draw = ImageDraw.Draw(page)
    for line, (name, share, figure) in enumerate(bars):
        draw.text((GAP, 20 * line), _fitted(name, _font(12), WIDTH if share is None else 470), INK, _font(12))
        if share is not None:
            draw.rectangle((490, 20 * line + 2, 490 + 280 * min(max(share, 0), 1), 20 * line + 14), BLUE)
            draw.text((780, 20 * line), figure, INK, _font(12))
    return stacked([sheet([(title, [])]), page])


def stacked(images: Sequence[Image.Image]) -> Image.Image:
    page, top = Image.new("RGB", (WIDTH, sum(image.height for image in images)), "white"), 0
    for image in images:
        page.paste(image, (0, top))
        top += image.height
    return page


def as_jpeg(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return content.getvalue()
