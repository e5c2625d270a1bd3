"""The figures of Wolf et al. 2024."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from lib.metrics import oscr_curve, reliability, roc_curve
from lib.show.plots import ZERO, lines
from lib.show.style import COLOURS, PAGE, errors, fitted, look, name_rows, panels, styled, with_legend
from lib.show.tables import heading, label, share_text

NAMED_CLASSES = 30  # more names than this do not fit on an axis
ABOUT_EQUAL = 1.25  # the ratio up to which two totals of photos share a colour


@styled
def target_bars(targets: Mapping[str, Tensor], classes: Sequence[str], shown: Sequence[int]) -> Figure:
    """Figure 2: the target's value for each class of `shown`, under each way of labelling."""
    figure, axes = panels(len(targets), 0.7, across=len(targets), sharey=True)
    for number, (axis, (title, target)) in enumerate(zip(axes, targets.items(), strict=True)):
        values = target[list(shown)].tolist()
        bars = axis.barh(range(len(shown)), values, color=look(number)["color"])
        axis.bar_label(bars, [share_text(value) for value in values], padding=2)
        axis.set(title=fitted(label(title)), xlim=(0, 1.45), xticks=[0, 0.5, 1], xlabel="target")
    name_rows(axes[0], [fitted(classes[index]) for index in shown])
    return figure


@styled
def confusion_map(confusion: Tensor, classes: Sequence[str]) -> Figure:
    named = len(classes) <= NAMED_CLASSES
    figure, (axis,) = panels(1, 0.9 if named else 5.4, PAGE)
    image = axis.imshow(confusion.numpy(), "magma_r", vmin=0, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="share of α")
    axis.set(xlabel="is confused with (in order of name)", ylabel="true class")
    axis.grid(False)
    if named:  # the columns go by number, as long names would take half the figure twice
        names = [fitted(f"{name}  ({at})", 2.6) for at, name in enumerate(classes, 1)]
        name_rows(axis, names, max(0.14, 2.2 / len(classes)))
        axis.set_xticks(range(len(classes)), [str(at + 1) for at in range(len(classes))], size=6)
        axis.tick_params("x", labelrotation=90 * (len(classes) > 18))
    return figure


@styled
def alpha_curves(table: pd.DataFrame, paper: pd.DataFrame, metrics: Sequence[str]) -> Figure:
    """Figure 3 above, and beneath it the change from no smoothing beside the paper's Table 2.

    A method that has no α, such as a user's own loss, is a level line.
    """
    figure, axes = panels(2 * len(metrics), 1.9, across=len(metrics), sharex=True)
    baseline, quoted_baseline = (rows[rows["method"] == "baseline"].iloc[0] for rows in (table, paper))
    for level, change, metric in zip(axes, axes[len(metrics) :], metrics, strict=False):
        level.axhline(baseline[metric], label=label("baseline"), **ZERO)
        change.axhline(0, **ZERO)
        for number, (method, rows) in enumerate(table[table["method"] != "baseline"].groupby("method", sort=False)):
            rows, style, gain = rows.sort_values("alpha"), look(number), f"{metric}_gain"
            colour, name, swept = style["color"], fitted(label(method)), rows[rows["alpha"] > 0]
            if swept.empty:
                level.axhline(rows[metric].iloc[0], color=colour, linestyle="-.", label=name)
                change.axhline(rows[gain].iloc[0], color=colour, linestyle="-.")
                continue
            level.plot(swept["alpha"], swept[metric], label=name, **style)
            level.fill_between(swept["alpha"], swept[f"{metric}_low"], swept[f"{metric}_high"], fc=colour, alpha=0.12)
            change.errorbar(swept["alpha"], swept[gain], errors(swept, gain), elinewidth=0.7, **style)
            if (column := f"paper_{metric}") in paper and len(quoted := paper[paper["method"] == method]):
                theirs = quoted[column] - quoted_baseline[column]
                change.plot(quoted["alpha"], theirs, "x:", color=colour, label=f"the paper's {name}")
        level.set(title=f"{heading(metric)} (%)", xscale="log")
        change.set(xlabel="α")
    alphas = table.loc[table["alpha"] > 0, "alpha"]
    powers = 10.0 ** np.unique(np.floor(np.log10(alphas) + 1e-9))
    for change in axes[len(metrics) :]:
        change.set_xticks(powers, [f"{power:g}" for power in powers], rotation=45)
        change.minorticks_off()
    axes[0].set(ylabel="level, with 95% interval")
    axes[len(metrics)].set(ylabel="paired gain (points)")
    return with_legend(figure)


def open_set_curves(named: Mapping[str, pd.DataFrame]) -> Figure:
    """ROC and OSCR curves of one seed's trials."""
    roc, oscr = {}, {}
    for name, trials in named.items():
        known, unknown = trials[trials["known"]], trials[~trials["known"]]
        roc[name] = roc_curve(known["score"], unknown["score"])
        oscr[name] = oscr_curve(known["score"], known["label"] == known["prediction"], unknown["score"])
    return lines({"ROC: knowns kept": roc, "OSCR: knowns kept and named rightly": oscr}, "unknowns accepted", "share")


@styled
def reliability_diagram(named: Mapping[str, pd.DataFrame]) -> Figure:
    """The trials' score must be a chance, from 0 to 1, that the answer is right."""
    figure, axes = panels(len(named), 2.0 if len(named) > 1 else 3.0, sharey=True)
    for number, (axis, (name, trials)) in enumerate(zip(axes, named.items(), strict=True)):
        believed, right, count = reliability(trials["score"], trials["label"] == trials["prediction"])
        axis.plot([0, 1], [0, 1], **ZERO)
        axis.scatter(believed, right, 4 + 150 * count / count.sum(), color=look(number)["color"], alpha=0.8)
        axis.set(title=fitted(label(name), 1.5), xlabel="confidence", xlim=(-0.06, 1.06), ylim=(-0.06, 1.06))
    axes[0].set(ylabel="share right (area: photos)")
    return figure


@styled
def architecture_scatter(table: pd.DataFrame, in_fit: pd.Series) -> Figure:
    """Figure 4. The line is fitted to the rows that `in_fit` marks; the others are hollow."""
    figure, (axis,) = panels(1, 3.2, PAGE)
    for number, (at, row) in enumerate(table.iterrows()):
        one, style = table.loc[[at]], look(number)
        name = row["backbone"] + " + API-Net" * (row["method"] == "api_net") + " (not in the fit)" * (not in_fit[at])
        spread = errors(one, "auroc"), errors(one, "f1")
        axis.errorbar(one["f1"], one["auroc"], *spread, "none", ecolor=style["color"], alpha=0.35)
        style |= {"markerfacecolor": style["color"] if in_fit[at] else "white", "markersize": 6, "linestyle": ""}
        axis.plot(row["f1"], row["auroc"], label=fitted(name, 2.9), **style)
    if (points := table[in_fit])["f1"].nunique() > 1:
        span = np.array([table["f1"].min(), table["f1"].max()])
        line = np.polyval(np.polyfit(points["f1"], points["auroc"], 1), span)
        axis.plot(span, line, label=f"fit, r = {points['f1'].corr(points['auroc']):.2f}", **ZERO)
    axis.set(xlabel="F1 (%)", ylabel="AUROC (%)")
    return with_legend(figure)


@styled
def scaling_bars(table: pd.DataFrame) -> Figure:
    """Figure 5. Subsets with about equal totals of photos share a colour."""
    figure, axes = panels(2, 2.6)
    table = table.sort_values(["classes", "samples"], ignore_index=True)
    totals, places = table["classes"] * table["samples"] / 100, table.index + table["classes"].rank(method="dense")
    starts: list[float] = []
    for total in sorted(totals):
        starts += [total] if not starts or total > ABOUT_EQUAL * starts[-1] else []
    groups = table.assign(place=places).groupby("classes")[["place", "openness"]].mean()
    names = [f"{share:g}% of classes\nopenness {row.openness:.0f}%" for share, row in groups.iterrows()]
    for axis, metric in zip(axes, ("f1", "auroc"), strict=True):
        for number, (_, rows) in enumerate(table.groupby(np.searchsorted(starts, totals, "right"))):
            span = dict.fromkeys(f"{total:.0f}" for total in totals[rows.index].agg(["min", "max"]))
            bars = axis.bar(places[rows.index], rows[metric], color=COLOURS[number % len(COLOURS)])
            bars.set_label(" to ".join(span) + "%")
        axis.errorbar(places, table[metric], errors(table, metric), fmt="none", color="0.2", linewidth=0.8)
        axis.set_xticks(places, [f"{share:g}" for share in table["samples"]])
        axis.set(xlabel="samples of each class (%)", ylabel=f"{heading(metric)} (%)")
        axis.secondary_xaxis("top").set_xticks(groups["place"], names, size=min(7, 21 / len(names)))
    return with_legend(figure, "share of all photos")
