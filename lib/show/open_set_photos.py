"""Contact sheets and widgets for the first paper."""

from collections.abc import Mapping, Sequence

import ipywidgets as widgets
import pandas as pd
from PIL import Image
from torch import Tensor, tensor

from lib.losses import distilled_targets, smoothed_targets
from lib.metrics import threshold_keeping
from lib.show.explorer import Explorer, menu
from lib.show.pictures import Thumbnails
from lib.show.sheets import Section, Tile, sheet
from lib.show.tables import label, share_text
from lib.system.workspace import Workspace

ROW = 6


def labelled(title: str, rows: pd.DataFrame, workspace: Workspace) -> Section:
    return title, [Tile(*pair) for pair in zip(Thumbnails(rows, workspace), rows["label"], strict=True)]


def class_explorer(catalog: pd.DataFrame, workspace: Workspace) -> Explorer:
    examples = catalog.groupby(["label", "domain"]).head(ROW).reset_index(drop=True)
    small = Thumbnails(examples, workspace, 160)

    def draw(name: str) -> Image.Image:
        domains = examples[examples["label"] == name].groupby("domain")
        return sheet([(f"{name}: {domain}", [Tile(small[at]) for at in rows.index]) for domain, rows in domains])

    return Explorer(draw, name=menu(sorted(set(catalog["label"])), description="class"))


def confusion_explorer(confusion: Tensor, classes: Sequence[str], rows: pd.DataFrame, workspace: Workspace) -> Explorer:
    """Figure 1: a class beside those that its teacher most confuses it with, and the targets that they get."""
    examples = rows.groupby("label").head(1)
    photo = dict(zip(examples["label"], Thumbnails(examples, workspace), strict=True))

    def draw(index: int, alpha: float) -> Image.Image:
        smoothed = smoothed_targets(tensor([index]), len(classes), alpha)[0]
        distilled = distilled_targets(tensor([index]), confusion, alpha)[0]
        rivals = [other for other in confusion[index].argsort(descending=True).tolist() if other != index]

        def tile(at: int) -> Tile:
            targets = float(smoothed[at]), float(distilled[at])
            caption = f"{classes[at]}\nLS {share_text(targets[0])}\nKD-LS {share_text(targets[1])}"
            return Tile(photo[classes[at]], caption, targets)

        title = "The true class, then the most confused. Bars: the targets from 0 to 1, LS in blue and KD-LS in orange"
        most, least = [index, *rivals[:4]], rivals[4:][::-1][:5]
        sections = [(title, most), ("The least confused", least)]
        return sheet([(heading, [tile(at) for at in row]) for heading, row in sections if row], 5)

    return Explorer(
        draw,
        index=menu([(name, at) for at, name in enumerate(classes)], description="class"),
        alpha=widgets.SelectionSlider(options=[0.0001, 0.001, 0.01, 0.1, 0.3, 0.5], value=0.1, description="α"),
    )


def threshold_explorer(named: Mapping[str, pd.DataFrame], test: pd.DataFrame, workspace: Workspace) -> Explorer:
    """The mistakes nearest to a threshold, and the worst ones. `named` holds one seed's trials on `test`."""
    small = Thumbnails(test, workspace, 160)

    def mistakes(trials: pd.DataFrame, kept: int) -> tuple[float, pd.DataFrame, pd.DataFrame]:
        threshold = threshold_keeping(trials.loc[trials["known"], "score"], kept / 100)
        accepted = trials["score"] >= threshold
        return threshold, trials[accepted & ~trials["known"]], trials[~accepted & trials["known"]].iloc[::-1]

    def ends(wrong: pd.DataFrame) -> pd.DataFrame:
        return wrong if len(wrong) <= ROW else pd.concat([wrong.head(ROW // 2), wrong.tail(ROW // 2)])

    ranked = {name: trials.sort_values("score", ascending=False) for name, trials in named.items()}

    def draw(score: str, kept: int) -> Image.Image:
        trials = ranked[score]
        threshold, accepted, rejected = mistakes(trials, kept)
        sections: list[Section] = [
            (f"Threshold {threshold:.5g}. Left: the worst mistakes. Right: those nearest the threshold.", [])
        ]
        for what, wrong, known in (("Unknowns accepted", accepted, False), ("Knowns rejected", rejected, True)):
            shown = ends(wrong)
            images = [small[at] for at in test.index.get_indexer(shown["photo"])]
            captions = (f"{row.label}\nas {row.prediction}\nscore {row.score:.5g}" for row in shown.itertuples())
            title = f"{what}: {len(wrong):,} of {(trials['known'] == known).sum():,}"
            sections.append((title, [Tile(*pair) for pair in zip(images, captions, strict=True)]))
        return sheet(sections)

    return Explorer(
        draw,
        score=menu([(label(name), name) for name in named]),
        kept=widgets.IntSlider(95, 50, 100, description="% kept"),
    )
