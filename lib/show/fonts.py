"""Any name made legible, in sheets and plots alike: in a font that has its letters, and wrapped instead of cut."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import ImageFont

ODD_STYLE = re.compile("bold|italic|oblique|light|thin|black|medium|mono|condensed", re.IGNORECASE)


@cache
def _usual(bold: bool = False) -> str:
    import matplotlib  # it brings the font along

    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", f"DejaVuSans{'-Bold' * bold}.ttf"))


@cache
def _installed() -> list[str]:
    """The plainest first. A "last resort" font claims every letter, and draws boxes."""
    from matplotlib.font_manager import findSystemFonts

    paths = (path for path in findSystemFonts() if "lastresort" not in path.lower())
    return sorted(paths, key=lambda path: (bool(ODD_STYLE.search(Path(path).name)), "sans" not in path.lower(), path))


@cache
def _letters(path: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (RuntimeError, OSError):
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


@cache
def _font_with(letter: str) -> str | None:
    if " " <= letter <= "~" or ord(letter) in _letters(_usual()):
        return _usual()
    return next((path for path in _installed() if ord(letter) in _letters(path)), None)


@cache
def _opened(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def runs(line: str, size: int, bold: bool) -> Iterator[tuple[str, ImageFont.FreeTypeFont]]:
    """A line of `wrapped` in pieces, each with the font to draw it in."""
    for path, letters in groupby(line, _font_with):
        yield "".join(letters), _opened(_usual(bold) if path in (None, _usual()) else path, size)


@cache
def _ems(letter: str, bold: bool) -> float:
    return next(runs(letter, 200, bold))[1].getlength(letter) / 200


def ems(line: str, bold: bool = False) -> float:
    """A line's width in font sizes."""
    return sum(_ems(letter, bold) for letter in line)


def wrapped(text: str, width: float, bold: bool = False, most: int = 4) -> list[str]:
    """Lines of up to `width` font sizes. Past `most` lines the middle goes, since car names differ at both ends.

    A letter that no installed font has is spelt by its code, as in U+8F66, so that names still differ.
    """
    lines = [""]
    for letter in "".join(each if _font_with(each) else f"U+{ord(each):04X} " for each in " ".join(text.split())):
        if letter != " " and lines[-1] and ems(lines[-1] + letter, bold) > width:
            before, _, word = lines[-1].rpartition(" ")
            lines[-1:] = [before, word] if before else [word, ""]
        lines[-1] += letter
    lines = [line.strip() for line in lines]
    return lines if len(lines) <= most else [lines[0][:-1] + "…", *lines[1 - most :]]


@cache
def _family(path: str) -> str:
    from matplotlib.font_manager import FontProperties, fontManager

    fontManager.addfont(path)  # its own list lacks the fonts that were installed after it
    return FontProperties(fname=path).get_name()


def add_fallbacks(figure: Any) -> None:
    """Give each text of a matplotlib figure the further fonts that its letters need."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        paths = {_font_with(letter) for letter in text.get_text() if not letter.isascii()}
        if further := sorted(_family(path) for path in paths if path and path != _usual()):
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *further])))
