"""What all our plots share. They are drawn at the size of a paper's column or page, and no one else's plot changes."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lib.show.fonts import add_fallbacks, ems, wrapped
from lib.show.sheets import COLUMN, PAGE

TYPE_SIZE = 7.5
COLOURS = (
    *("#0173b2", "#de8f05", "#029e73", "#c1272d", "#cc78bc", "#56b4e9"),
    *("#7a4a1e", "#8c8c8c", "#4b2e9e", "#b5c400", "#111111", "#ff9da7"),
)
MARKERS = "osD^vPX"  # seven, against twelve colours, so that no pair returns before the 85th line
STYLE: dict[Any, Any] = {
    **{"font.family": "DejaVu Sans", "font.size": TYPE_SIZE, "axes.titlesize": TYPE_SIZE + 0.5},
    **{"axes.grid": True, "axes.axisbelow": True, "axes.edgecolor": "0.75", "grid.color": "0.92"},
    **{"xtick.major.size": 0, "ytick.major.size": 0, "axes.formatter.useoffset": False},
    **{"lines.linewidth": 1.1, "lines.markersize": 3.5, "legend.frameon": False, "legend.columnspacing": 1},
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "text.parse_math": False,  # class names are text: `$a_b$` must not be typeset
}


def styled[**Arguments](plot: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(plot)
    def in_our_style(*arguments: Arguments.args, **options: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(STYLE):
            figure = plot(*arguments, **options)
            add_fallbacks(figure)  # it visits every tick too, which matplotlib would make later, in another style
        return figure

    return in_our_style


def look(number: int) -> dict[str, Any]:
    """The colour and marker of a plot's nth line."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def fitted(name: Any, inches: float = 2.0) -> str:
    """A name in lines of this width. A legend would leave out one that starts with an underscore."""
    text = "\n".join(wrapped(str(name), inches * 72 / TYPE_SIZE))
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text


def panels(
    count: int, height: float = 2.2, width: float = 0, across: int = 4, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Rows of `height` inches. One panel is a column wide, and more are a page wide."""
    rows = -(-count // across)
    figure = Figure((width or (COLUMN if count == 1 else PAGE), rows * height), layout="constrained")
    axes = list(figure.subplots(rows, -(-count // rows), squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def name_rows(axis: Axes, names: Sequence[str], pitch: float = 0.17) -> None:
    """Write `names` down the side, and make the figure high enough for them."""
    figure: Any = axis.figure
    lines = max((name.count("\n") + 1 for name in names), default=1)
    figure.set_figheight(figure.get_figheight() + len(names) * max(pitch, 0.04 + 0.125 * lines))
    axis.set_yticks(range(len(names)), names)
    axis.set_ylim(max(len(names), 1) - 0.5, -0.5)


def with_legend(figure: Figure, title: str = "") -> Figure:
    """One legend for all panels, below them, in as many columns as fit."""
    named = {name: line for axis in figure.axes for line, name in zip(*axis.get_legend_handles_labels(), strict=True)}
    if named:
        widest = max(ems(line) for name in named for line in name.splitlines())
        rows = -(-len(named) // max(1, int(figure.get_figwidth() * 72 / TYPE_SIZE / (widest + 4.2))))
        lines = rows * max(name.count("\n") + 1 for name in named) + bool(title)
        figure.set_figheight(figure.get_figheight() + 0.1 + 0.15 * lines)
        figure.legend(named.values(), named, loc="outside lower center", ncols=-(-len(named) // rows), title=title)
    return figure


def errors(table: pd.DataFrame, metric: str) -> np.ndarray:
    return np.stack([table[metric] - table[f"{metric}_low"], table[f"{metric}_high"] - table[metric]]).clip(0)
