"""Plots of tidy tables. Each returns a figure that pyplot does not know of, so it shows only when it is asked to."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lib.show.tables import heading

sns.set_theme("paper", "whitegrid", "colorblind", font="DejaVu Sans", font_scale=1.1)
# Class names are text: `$a_b$` must not be typeset.
matplotlib.rcParams.update({"text.parse_math": False, "savefig.dpi": 100, "grid.color": "0.92"})
COLOURS = sns.color_palette("colorblind")
METHODS = {"baseline": "no smoothing", "ls": "LS", "kd_ls": "KD-LS", "logitnorm": "LogitNorm", "box3d": "3D box"}
SCORES = {"msp": "MSP", "mls": "maximum logit", "gen": "GEN", "knn": "KNN", "costarr": "COSTARR"}


def label(name: Any) -> str:
    return (METHODS | SCORES).get(name, str(name).replace("_", " ").replace("mahal", "Mahal"))


def panels(count: int, height: float = 3.6, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((9.6, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def errors(table: pd.DataFrame, metric: str) -> np.ndarray:
    return np.stack([table[metric] - table[f"{metric}_low"], table[f"{metric}_high"] - table[metric]]).clip(0)


def dots(
    table: pd.DataFrame, name: str, metrics: Sequence[str], hue: str = "", paper: pd.DataFrame | None = None
) -> Figure:
    """A line for each value of `name`: a dot with its interval, and a cross for the paper's number."""
    names = list(dict.fromkeys(table[name]))
    figure, axes = panels(len(metrics), 1.5 + 0.3 * len(names), sharey=True)
    groups = list(table.groupby(hue, sort=False)) if hue else [("ours", table)]
    for axis, metric in zip(axes, metrics, strict=True):
        for number, (group, rows) in enumerate(groups):
            lines = rows[name].map(names.index) + 0.5 * (number - (len(groups) - 1) / 2) / len(groups)
            axis.errorbar(rows[metric], lines, xerr=errors(rows, metric), fmt="o", label=label(group))
        if paper is not None:
            quoted = paper[paper[name].isin(names)]
            axis.plot(quoted[f"paper_{metric}"], quoted[name].map(names.index), "kx", label="the paper's, on its data")
        axis.set(xlabel=f"{heading(metric)} (%)", ylim=(len(names) - 0.5, -0.5))
    axes[0].set_yticks(range(len(names)), map(label, names))
    if hue or paper is not None:
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def lines(curves: Mapping[str, Mapping[str, tuple[Any, Any]]], xlabel: str, ylabel: str = "") -> Figure:
    """A panel for each key of `curves`, and in it a line for each name."""
    figure, axes = panels(len(curves))
    for axis, (title, named) in zip(axes, curves.items(), strict=True):
        for name, (x, y) in named.items():
            axis.plot(x, y, label=label(name))
        axis.set(title=title, xlabel=xlabel, ylabel=ylabel)
        axis.legend()
    return figure


def trend(table: pd.DataFrame, x: str, metric: str) -> Figure:
    """A difference and its interval over a quantity that grows by factors."""
    figure, (axis,) = panels(1, 3.4)
    axis.axhline(0, color="0.3", linestyle="--")
    axis.errorbar(table[x], table[metric], errors(table, metric), fmt="o-")
    axis.set(xscale="log", xlabel=heading(x), ylabel=f"{heading(metric)} (points)")
    axis.set_xticks(table[x], [f"{value:,}" for value in table[x]])
    axis.minorticks_off()
    return figure


def learning_curves(histories: Mapping[Any, pd.DataFrame]) -> Figure:
    """A panel for each loss term and for the validation figure, and in it a line for each run that has it."""
    terms = [*dict.fromkeys(name for history in histories.values() for name in history.columns[1:-1]), "validation"]
    figure, axes = panels(len(terms), 3)
    for axis, term in zip(axes, terms, strict=True):
        for number, (name, history) in enumerate(histories.items()):
            if term in history and history[term].any():
                axis.plot(history["epoch"], history[term], ".-", color=f"C{number}", label=label(name))
        axis.set(title=term, xlabel="epoch")
        axis.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    named = {name: line for axis in axes for line, name in zip(*axis.get_legend_handles_labels(), strict=True)}
    figure.legend(named.values(), named, loc="outside right center")
    return figure


def class_counts(catalog: pd.DataFrame) -> Figure:
    figure, (sizes, widths) = panels(2, 3.2)
    classes = catalog["label"].value_counts().index
    below = np.zeros(len(classes))
    for domain, rows in catalog.groupby("domain"):
        above = below + rows["label"].value_counts().reindex(classes, fill_value=0).to_numpy()
        sizes.stairs(above, np.arange(len(classes) + 1), baseline=below, fill=True, alpha=0.6)
        below = above
        widths.hist(rows["width"], 30, range=(0, 1.05 * catalog["width"].max()), alpha=0.6, label=domain)
    sizes.set(xlabel="classes, largest first", ylabel="photos", ylim=(0, None))
    widths.set(xlabel="width of the file (px)", ylabel="photos")
    widths.legend()
    return figure


def histograms(table: pd.DataFrame, value: str, hue: str, panel: str) -> Figure:
    groups = list(table.groupby(panel, sort=False))
    figure, axes = panels(len(groups), 3.2)
    for axis, (title, rows) in zip(axes, groups, strict=True):
        # A few far outliers would squeeze everything else into one bin.
        low, high = rows[value].quantile([0.005, 0.995])
        bins = np.linspace(low, max(high, low + 1e-6), 31).tolist()
        for name, part in rows.groupby(hue):
            axis.hist(part[value].clip(low, high), bins, density=True, alpha=0.55, label=label(name))
        axis.set(title=label(title), xlabel=value, yticks=[])
    axes[0].set(ylabel="share of photos")
    axes[0].legend()
    return figure
