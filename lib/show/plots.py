"""Plots of tidy tables. Each returns a figure that pyplot does not know of, so it shows only when it is asked to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lib.show.claims import STANDING_COLOURS, standing
from lib.show.style import COLUMN, PAGE, errors, fitted, look, name_rows, panels, styled, with_legend
from lib.show.tables import NAMED_COLUMNS, heading, label

ZERO: dict[str, Any] = {"color": "0.3", "linestyle": "--", "linewidth": 0.8}


def _axis_name(metric: str) -> str:
    return f"{heading(metric)} ({'points' if metric.endswith('_gain') else '%'})"


@styled
def dots(
    table: pd.DataFrame, name: str, metrics: Sequence[str], hue: str = "", paper: pd.DataFrame | None = None
) -> Figure:
    """A line for each value of `name`: a dot with its interval, and a cross for the paper's number."""
    names = list(dict.fromkeys(table[name]))
    figure, axes = panels(len(metrics), 0.5, across=len(metrics), sharey=True)
    groups = list(table.groupby(hue, sort=False)) if hue else [("ours", table)]
    for axis, metric in zip(axes, metrics, strict=True):
        for number, (group, rows) in enumerate(groups):
            lines = rows[name].map(names.index) + 0.7 * (number - (len(groups) - 1) / 2) / len(groups)
            entry = fitted("per " * (hue == "per") + label(group))
            axis.errorbar(rows[metric], lines, xerr=errors(rows, metric), linestyle="", label=entry, **look(number))
        if paper is not None:
            quoted = paper[paper[name].isin(names)]
            axis.plot(quoted[f"paper_{metric}"], quoted[name].map(names.index), "kx", label="the paper's, on its data")
        if metric.endswith("_gain"):
            axis.axvline(0, **ZERO)
        axis.set(xlabel=fitted(_axis_name(metric), 5.2 / len(metrics)))
    printed, room = label if name in NAMED_COLUMNS else str, 1.7 if figure.get_figwidth() == COLUMN else 2.2
    name_rows(axes[0], [fitted(printed(each), room) for each in names], 0.11 + 0.06 * len(groups))
    return with_legend(figure) if hue or paper is not None else figure


@styled
def lines(curves: Mapping[str, Mapping[Any, tuple[Any, Any]]], xlabel: str, ylabel: str = "") -> Figure:
    """A panel for each key of `curves`, and in it a line for each name. A name looks the same in every panel."""
    names = list(dict.fromkeys(name for named in curves.values() for name in named))
    figure, axes = panels(len(curves))
    for axis, (title, named) in zip(axes, curves.items(), strict=True):
        for name, (x, y) in named.items():
            style = look(names.index(name))
            style |= {"markevery": 0.15 if len(x) > 12 else None, "markersize": 3}
            axis.plot(np.asarray(x), np.asarray(y), label=fitted(label(name), 2.6), **style)
        axis.set(title=fitted(title, 2.6), xlabel=xlabel, ylabel=ylabel)
    return with_legend(figure)


@styled
def learning_curves(histories: Mapping[Any, pd.DataFrame]) -> Figure:
    """A panel for each loss term and for the validation figure, and in it a line for each run that has it."""
    curves: dict[str, dict[Any, Any]] = {}
    for name, history in histories.items():
        for term in history.columns.drop("epoch"):
            if term == "validation" or history[term].any():  # a term of weight zero is not in the loss
                curves.setdefault(term, {})[name] = history["epoch"], history[term]
    titles = {term: term if "loss" in term else f"loss: {term}" for term in curves if term != "validation"}
    titles |= {"validation": "validation (higher is better)"} if "validation" in curves else {}
    figure = lines({title: curves[term] for term, title in titles.items()}, "epoch")
    for axis in figure.axes:
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return figure


@styled
def trend(table: pd.DataFrame, x: str, metric: str) -> Figure:
    """A difference and its interval over a quantity that grows by factors."""
    figure, (axis,) = panels(1)
    axis.axhline(0, **ZERO)
    axis.errorbar(table[x], table[metric], errors(table, metric), fmt="o-", capsize=2)
    axis.set(xscale="log", xlabel=heading(x), ylabel=_axis_name(metric))
    axis.set_xticks(table[x], [f"{value:,}" for value in table[x]])
    axis.minorticks_off()
    return figure


@styled
def class_counts(catalog: pd.DataFrame) -> Figure:
    figure, (sizes, widths) = panels(2)
    classes = catalog["label"].value_counts().index
    below = np.zeros(len(classes))
    for domain, rows in catalog.groupby("domain"):
        above = below + rows["label"].value_counts().reindex(classes, fill_value=0).to_numpy()
        sizes.stairs(above, np.arange(len(classes) + 1), baseline=below, fill=True, alpha=0.6)
        below = above
        widths.hist(rows["width"], 30, range=(0, 1.05 * catalog["width"].max()), alpha=0.6, label=fitted(domain))
    sizes.set(xlabel="classes, largest first", ylabel="photos", ylim=(0, None))
    widths.set(xlabel="width of the file (px)", ylabel="photos")
    return with_legend(figure)


@styled
def histograms(table: pd.DataFrame, value: str, hue: str, panel: str) -> Figure:
    groups = list(table.groupby(panel, sort=False))
    figure, axes = panels(len(groups), 1.8)
    for axis, (title, rows) in zip(axes, groups, strict=True):
        # A few far outliers would squeeze everything else into one bin.
        low, high = rows[value].quantile([0.005, 0.995])
        bins = np.linspace(low, max(high, low + 1e-6), 31).tolist()
        for name, part in rows.groupby(hue):
            values = part[value].clip(low, high)
            axis.hist(values, bins, density=True, histtype="stepfilled", alpha=0.55, label=fitted(label(name)))
        axis.set(title=fitted(label(title), 1.5), xlabel=value, yticks=[])
    axes[0].set(ylabel="share of photos")
    return with_legend(figure)


@styled
def verdict_plot(claims: Sequence[Mapping[str, Any]]) -> Figure:
    """The claims of `Results.claims` that have a number, coloured by how they stand."""
    measured = [claim for claim in claims if "estimate" in claim]
    figure, (axis,) = panels(1, 0.55, PAGE)
    axis.axvline(0, **ZERO)
    for name, colour in STANDING_COLOURS.items():
        if own := {line: claim for line, claim in enumerate(measured) if standing(claim) == name}:
            middle, low, high = np.array([[each[at] for at in ("estimate", "low", "high")] for each in own.values()]).T
            face = colour if name in ("agrees", "disagrees") else "white"
            entry = name + " with the paper" * (face == colour)
            spread = np.abs([middle - low, high - middle])
            axis.errorbar(middle, list(own), xerr=spread, fmt="o", color=colour, markerfacecolor=face, label=entry)
    names = [claim["claim"] for claim in measured]
    names = [
        name + f" ({each['folder']})" * (names.count(name) > 1) for name, each in zip(names, measured, strict=True)
    ]
    name_rows(axis, [fitted(name, 3.7) for name in names], 0.15)
    # One claim may be about half a point and another about ninety.
    span, ticks = axis.get_xlim(), [-100, -30, -10, -5, 0, 5, 10, 30, 100]
    axis.set_xscale("symlog", linthresh=10, linscale=1.2)
    axis.set_xticks(ticks, map(str, ticks))
    axis.minorticks_off()
    axis.set(
        xlim=(min(1.2 * span[0], -5), max(1.2 * span[1], 5)),
        xlabel="difference in points, with 95% interval; squeezed past ±10",
    )
    return with_legend(figure)
