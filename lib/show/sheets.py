"""Contact sheets: the one way to show photos. They are drawn with Pillow, which is quick enough for a slider."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from PIL import Image, ImageDraw

from lib.show.fonts import runs, wrapped

WIDTH, GAP = 960, 6  # pixels
COLUMN, PAGE = 3.25, 6.875  # inches, in the two-column styles of CVPR and the IEEE
INK, FAINT, BAR_COLOURS = "#1a1a1a", "#555555", ("#0173b2", "#de8f05")


@dataclass(frozen=True)
class Tile:
    image: Image.Image
    caption: str = ""  # of one line or several
    bars: Sequence[float] = ()  # one or two shares from 0 to 1, drawn under the photo: blue, then orange


Section = tuple[str, Sequence[Tile]]  # a heading and its tiles


def stacked(images: Iterable[Image.Image], across: bool = False, gap: int = 0, margin: int = 0) -> Image.Image:
    """One below the other, or side by side."""
    places, at = [], margin
    for image in images:
        places.append((image, (at, margin) if across else (margin, at)))
        at += (image.width if across else image.height) + gap
    width = max((x + image.width for image, (x, _) in places), default=1) + margin
    height = max((y + image.height for image, (_, y) in places), default=1) + margin
    page = Image.new("RGB", (width, height), "white")
    for image, place in places:
        page.paste(image, place)
    return page


@lru_cache(256)
def _text(text: str, width: int, size: int, colour: str = INK, bold: bool = False, most: int = 4) -> Image.Image:
    lines, pitch = wrapped(text, width / size, bold, most), round(1.35 * size)
    page = Image.new("RGB", (width, pitch * len(lines) + 2 * bold), "white")
    for number, line in enumerate(lines):
        left = 0.0
        for piece, font in runs(line, size, bold):
            ImageDraw.Draw(page).text((left, number * pitch + size), piece, colour, font, "ls")
            left += font.getlength(piece)
    return page


def _bar(share: float, width: int, height: int, colour: str) -> Image.Image:
    image = Image.new("RGB", (width, height), "#e8e8e8")
    image.paste(colour, (0, 0, round(width * min(max(share, 0), 1)), height))
    return image


def _type_size(size: int, width: int) -> int:
    """A wider page is shown smaller, so its type is larger."""
    return round(size * max(width / WIDTH, 1))


def header(title: str, caption: str = "", width: int = WIDTH) -> Image.Image:
    room = width - 2 * GAP
    lines = [_text(title, room, _type_size(14, width), INK, True, 9)]
    lines += [_text(caption, room, _type_size(12, width), FAINT, most=9)] if caption else []
    return stacked(lines, margin=GAP)


def _cell(tile: Tile, width: int, height: int, type_size: int) -> Image.Image:
    scale = min(width / tile.image.width, height / tile.image.height)
    size = max(1, round(tile.image.width * scale)), max(1, round(tile.image.height * scale))
    frame = Image.new("RGB", (width, height), "white")
    frame.paste(tile.image.resize(size, Image.Resampling.BILINEAR), (0, height - size[1]))
    bars = [_bar(share, width, 6, colour) for share, colour in zip(tile.bars, BAR_COLOURS, strict=False)]
    lines = [_text(line, width, type_size, FAINT if row else INK) for row, line in enumerate(tile.caption.splitlines())]
    return stacked([frame, *bars, *lines], gap=2)


def sheet(sections: Sequence[Section], columns: int = 6, aspect: float = 0.58, width: int = WIDTH) -> Image.Image:
    """Headed rows of captioned tiles. Each photo keeps its shape within a cell of `aspect`, height over width."""
    cell, strips = (width - GAP) // columns - GAP, [Image.new("RGB", (width - 2 * GAP, 0))]
    for title, tiles in sections:
        strips += [_text(title, width - 2 * GAP, _type_size(13, width), INK, True)] if title else []
        cells = [_cell(tile, cell, round(cell * aspect), _type_size(11, width)) for tile in tiles]
        strips += [stacked(cells[first : first + columns], True, GAP) for first in range(0, len(cells), columns)]
    return stacked(strips, gap=GAP, margin=GAP)


def bar_list(title: str, bars: Sequence[tuple[str, float | None, str]]) -> Image.Image:
    """A line for each (name, share from 0 to 1, figure). With no share, the name takes the whole line."""

    def line(name: str, share: float | None, figure: str) -> Image.Image:
        if share is None:
            return _text(name, WIDTH - 2 * GAP, 12)
        return stacked([_text(name, 450, 12), _bar(share, 280, 14, BAR_COLOURS[0]), _text(figure, 198, 12)], True, 10)

    return stacked([sheet([(title, [])]), stacked([line(*bar) for bar in bars], gap=3, margin=GAP)])


def encoded(image: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
    image.save(content := io.BytesIO(), kind, **{"quality": 85} | options)
    return content.getvalue()
