"""Widgets that filter and compare saved results. They draw with Pillow, as matplotlib is too slow for a keystroke."""

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets as widgets
import pandas as pd
from PIL import Image

from lib.engine.store import StoredRun
from lib.show.explorer import Explorer, menu, notice
from lib.show.sheets import bar_list, header, stacked
from lib.show.tables import heading, readable

SHOWN = 30
LABELS = ("data", "preset", "folder")


def _matches(text: str, words: str) -> bool:
    return all(word in text.lower() for word in words.lower().split())


def _measures(table: pd.DataFrame) -> list[str]:
    """What an arm varies stands before `seed`, and what was measured after it."""
    return [name for name in table.columns[table.columns.get_loc("seed") + 1 :] if name not in LABELS]


def arm_browser(metrics: Mapping[str, pd.DataFrame]) -> Explorer:
    if not metrics:
        return notice("No experiment has saved metrics in this folder yet.")

    def draw(experiment: str, measure: str, words: str) -> Image.Image:
        table = metrics[experiment]
        measure = measure if measure in table else _measures(table)[0]
        tags = [name for name in table if name not in (*_measures(table), "seed")]
        varied = [name for name in tags if table[name].nunique() > 1] or tags[:1]
        printed = readable(table[varied]).to_dict("records")
        names = [", ".join(f"{name} {value}" for name, value in row.items() if value) for row in printed]
        # The filter finds `kd_ls` as well as KD-LS.
        raw = table[varied].to_numpy(object).tolist()
        kept = [_matches(f"{name} {values}", words) for name, values in zip(names, raw, strict=True)]
        arms = table[measure].where(kept).groupby(names).agg(["mean", "min", "max", "count"]).dropna()
        arms = arms.sort_values("mean", ascending=False)
        bars = [
            (str(name), mean / 100, f"{mean:.1f} ({low:.1f} to {high:.1f}, {count:.0f})")
            for name, (mean, low, high, count) in arms.head(SHOWN).iterrows()
        ]
        return bar_list(f"{heading(measure)} (%) of {len(bars)} of {len(arms)} arms: mean (least to most, seeds)", bars)

    experiment = menu(list(metrics))
    measure = menu(_measures(metrics[experiment.value]))
    experiment.observe(lambda change: setattr(measure, "options", _measures(metrics[change.new])), "value")
    return Explorer(draw, experiment=experiment, measure=measure, words=widgets.Text(description="filter"))


def _flat(settings: Any, prefix: str = "") -> dict[str, str]:
    if not isinstance(settings, dict):
        return {prefix[1:]: str(settings)}
    return {path: text for name, value in settings.items() for path, text in _flat(value, f"{prefix}.{name}").items()}


def run_browser(runs: Sequence[StoredRun]) -> Explorer:
    if not runs:
        return notice("No run is stored in this folder yet.")
    named = dict(sorted((f"{run.record['name']} [{run.folder.name[:6]}]", run.record) for run in runs))

    def learning(name: str) -> Image.Image:
        record = named[name]
        history = record["history"][:: -max(1, len(record["history"]) // 6)][::-1]
        top = max(abs(row["validation"]) for row in history) or 1
        bars = [(f"epoch {row['epoch']}", abs(row["validation"]) / top, f"{row['validation']:.4f}") for row in history]
        facts = f"best epoch {record['best_epoch']}, {record['photos']['train']} photos, {record['seconds']} s"
        return bar_list(f"{name}: validation figure; {facts} on {record['device']}", bars)

    def draw(words: str, first: str | None, second: str | None) -> Image.Image:
        if first is None or second is None:
            return header("No run matches.")
        ours, theirs = _flat(named[first]["recipe"]), _flat(named[second]["recipe"])
        differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        lines = [
            (f"{name}: {ours.get(name, 'none')} against {theirs.get(name, 'none')}", None, "") for name in differing
        ]
        return stacked([learning(first), learning(second), bar_list("The recipes differ in", lines[:SHOWN])])

    words = widgets.Text(description="filter")
    first, second = (menu(list(named), index=at) for at in (0, len(named) - 1))

    def narrow(change: Any) -> None:
        for each in (first, second):
            each.options = [name for name in named if _matches(name, change.new)]
            each.index = 0 if each.options else None

    words.observe(narrow, "value")
    return Explorer(draw, words=words, first=first, second=second)
