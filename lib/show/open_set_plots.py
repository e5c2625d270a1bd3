"""The figures of Wolf et al. 2024."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from torch import Tensor

from lib.metrics import oscr_curve, reliability, roc_curve
from lib.show.plots import COLOURS, errors, label, lines, panels
from lib.show.tables import heading

NAMED_CLASSES = 30  # more names than this do not fit on an axis
METRICS = ("f1", "auroc", "oscr")


def target_bars(targets: Mapping[str, Tensor], classes: Sequence[str], shown: Sequence[int]) -> Figure:
    """Figure 2: the target's value for each class of `shown`, under each way of labelling."""
    figure, axes = panels(len(targets), 1.6 + 0.28 * len(shown), sharey=True)
    for axis, colour, (title, target) in zip(axes, COLOURS, targets.items(), strict=False):
        axis.bar_label(axis.barh(range(len(shown)), target[list(shown)], color=colour), fmt="%.3f", padding=2)
        axis.set(title=title, xlim=(0, 1.25), xticks=[0, 0.5, 1], xlabel="target", ylim=(len(shown) - 0.5, -0.5))
    axes[0].set_yticks(range(len(shown)), [classes[index] for index in shown])
    return figure


def confusion_map(confusion: Tensor, classes: Sequence[str]) -> Figure:
    figure, (axis,) = panels(1, 6.5)
    names = list(classes) if len(classes) <= NAMED_CLASSES else False
    bar = {"label": "share of α"}
    sns.heatmap(
        confusion,
        cmap="rocket_r",
        xticklabels=names,
        yticklabels=names,
        ax=axis,
        cbar_kws=bar,
        rasterized=True,
    )
    axis.set(xlabel="is confused with (in order of name)", ylabel="true class")
    return figure


def alpha_curves(table: pd.DataFrame, paper: pd.DataFrame, metrics: Sequence[str]) -> Figure:
    """Figure 3 above, and beneath it the change from no smoothing beside the paper's Table 2."""
    figure = Figure((10.6, 6), layout="constrained")
    axes = figure.subplots(2, len(metrics), sharex=True)
    baseline, quoted_baseline = (rows[rows["method"] == "baseline"].iloc[0] for rows in (table, paper))
    for (level, change), metric in zip(axes.T, metrics, strict=True):
        level.axhline(baseline[metric], color="0.3", linestyle="--", label="no smoothing")
        change.axhline(0, color="0.3", linestyle="--")
        for colour, (method, rows) in zip(
            COLOURS, table[table["alpha"] > 0].groupby("method", sort=False), strict=False
        ):
            rows = rows.sort_values("alpha")
            level.plot(rows["alpha"], rows[metric], "o-", color=colour, label=label(method))
            level.fill_between(rows["alpha"], rows[f"{metric}_low"], rows[f"{metric}_high"], color=colour, alpha=0.12)
            change.errorbar(
                rows["alpha"], rows[f"{metric}_gain"], errors(rows, f"{metric}_gain"), fmt="o-", color=colour
            )
            if (column := f"paper_{metric}") in paper:
                quoted = paper[paper["method"] == method]
                gain = quoted[column] - quoted_baseline[column]
                change.plot(quoted["alpha"], gain, "x:", color=colour, label=f"the paper's {label(method)}")
        level.set(title=f"{heading(metric)} (%)", xscale="log")
        change.set(xlabel="α")
        change.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        change.tick_params("x", labelrotation=45)
        change.xaxis.set_minor_locator(NullLocator())
    axes[0, 0].set(ylabel="level, with 95% interval")
    axes[1, 0].set(ylabel="paired gain over no smoothing")
    named = [axis.get_legend_handles_labels() for axis in axes[:, 0]]
    figure.legend(named[0][0] + named[1][0], named[0][1] + named[1][1], loc="outside right center")
    return figure


def open_set_curves(named: Mapping[str, pd.DataFrame]) -> Figure:
    """ROC and OSCR curves of one seed's trials."""
    roc, oscr = {}, {}
    for name, trials in named.items():
        known, unknown = trials[trials["known"]], trials[~trials["known"]]
        roc[name] = roc_curve(known["score"], unknown["score"])
        oscr[name] = oscr_curve(known["score"], known["label"] == known["prediction"], unknown["score"])
    return lines({"ROC: knowns kept": roc, "OSCR: knowns kept and named rightly": oscr}, "unknowns accepted", "share")


def reliability_diagram(named: Mapping[str, pd.DataFrame]) -> Figure:
    """The trials' score must be the largest softmax value."""
    figure, axes = panels(len(named), 3.2, sharey=True)
    for axis, colour, (name, trials) in zip(axes, COLOURS, named.items(), strict=False):
        believed, right, count = reliability(trials["score"], trials["label"] == trials["prediction"])
        axis.plot([0, 1], [0, 1], color="0.3", linestyle="--")
        axis.scatter(believed, right, 6 + 300 * count / count.sum(), color=colour)
        axis.set(title=label(name), xlabel="confidence")
    axes[0].set(ylabel="accuracy (area: photos)")
    return figure


def architecture_scatter(table: pd.DataFrame, fitted: pd.Series) -> Figure:
    """Figure 4. The line is fitted to the rows that `fitted` marks; the others are hollow."""
    figure, (axis,) = panels(1, 4.8)
    colours = sns.color_palette("colorblind" if len(table) <= len(COLOURS) else "husl", len(table))
    for (at, row), colour, marker in zip(table.iterrows(), colours, "osD^v" * len(table), strict=False):
        one, face = table.loc[[at]], colour if fitted[at] else "white"
        name = row["backbone"] + " + API-Net" * (row["method"] == "api_net") + " (not in the fit)" * (not fitted[at])
        axis.errorbar(
            one["f1"], one["auroc"], errors(one, "auroc"), errors(one, "f1"), "none", ecolor=colour, alpha=0.35
        )
        axis.plot(row["f1"], row["auroc"], marker, color=colour, markerfacecolor=face, markersize=8, label=name)
    if (points := table[fitted])["f1"].nunique() > 1:
        span = np.array([table["f1"].min(), table["f1"].max()])
        line = np.polyval(np.polyfit(points["f1"], points["auroc"], 1), span)
        axis.plot(span, line, color="0.3", linestyle="--", label=f"fit, r = {points['f1'].corr(points['auroc']):.2f}")
    axis.set(xlabel="F1 (%)", ylabel="AUROC (%)")
    figure.legend(loc="outside right center")
    return figure


def scaling_bars(table: pd.DataFrame) -> Figure:
    """Figure 5. Subsets with equal totals of photos share a colour."""
    figure, axes = panels(2, 4.2)
    table = table.sort_values(["classes", "samples"], ignore_index=True)
    total = table["classes"] * table["samples"] / 100
    places = table.index + table["classes"].rank(method="dense")
    for axis, metric in zip(axes, METRICS, strict=False):
        for colour, (share, rows) in zip(
            sns.color_palette("colorblind", total.nunique()), table.groupby(total), strict=True
        ):
            axis.bar(places[rows.index], rows[metric], yerr=errors(rows, metric), color=colour, label=f"{share:g}%")
        axis.set_xticks(places, [f"{share:g}" for share in table["samples"]])
        axis.set(xlabel="samples of each class (%)", ylabel=f"{heading(metric)} (%)")
        groups = table.assign(place=places).groupby("classes")[["place", "openness"]].mean()
        names = [f"{share:g}% of classes\nopenness {row.openness:.0f}%" for share, row in groups.iterrows()]
        axis.secondary_xaxis("top").set_xticks(groups["place"], names)
    figure.legend(*axes[0].get_legend_handles_labels(), title="of all photos", loc="outside right center")
    return figure
