"""Pictures of what a recogniser does: why it gives an answer, its mistakes, and the labels that it doubts."""

from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import pandas as pd
from PIL import Image

from lib.data.steps import Shrink
from lib.data.views import arrays, transformed
from lib.recogniser.explaining import Explainer, Explanation
from lib.show.explorer import Explorer, photo_upload
from lib.show.sheets import Section, Tile, bar_list, picture, sheet, stacked, with_heat
from lib.system.workspace import Workspace

EXAMPLES = 60
SUSPECTS = 30


def _thumbnail(row: Any) -> Image.Image:
    return picture(transformed(row, (*getattr(row, "steps", ()), Shrink(200))))


def explanation_sheet(found: Explanation, truth: str = "") -> Image.Image:
    photo, best = picture(Shrink(480)(found.photo, None)), found.runners_up["class"].iloc[0]
    tiles = [Tile(photo, truth), Tile(with_heat(photo, found.heat), f"what speaks for {best}")]
    chances = found.runners_up.fillna(0).itertuples(index=False)
    bars = [
        (name, chance / 100, f"{chance:.1f}%" if found.runners_up["chance"].notna().all() else "")
        for name, chance in chances
    ]
    pages = [sheet([(str(found), tiles)], 3), bar_list("The best classes, with the chance that each is right", bars)]
    nearest = [Tile(_thumbnail(row), f"{row.label}\ncosine {row.cosine:.2f}") for row in found.nearest.itertuples()]
    return stacked(pages + [sheet([("The nearest training photos", nearest)], 5)] * bool(nearest))


def recogniser_explorer(explainer: Explainer, test: pd.DataFrame, workspace: Workspace) -> Explorer:
    """`test` supplies photos to try."""
    test = test.sort_values("digest").head(EXAMPLES)
    examples, upload, classes = arrays(test, workspace), photo_upload(), explainer.recogniser.card.classes
    for expert in explainer.recogniser.network.experts:
        explainer.gallery(expert)  # now, so that no answer waits for it

    def draw(example: int, upload: Sequence[Any]) -> Image.Image:
        if upload:
            return explanation_sheet(explainer(bytes(upload[-1]["content"])), "your photo")
        name = test["label"].iloc[example]
        truth = f"truly {name}\n{'a known' if name in classes else 'an unknown'} class"
        return explanation_sheet(explainer(examples[example]), truth)

    example = widgets.IntSlider(0, 0, len(test) - 1)
    example.observe(lambda _: setattr(upload, "value", ()), "value")
    return Explorer(draw, example=example, upload=upload)


def suspect_sheet(suspects: pd.DataFrame) -> Image.Image:
    def tile(row: Any) -> Tile:
        doubt = (
            "no vehicle?" if not row.likely else f"likely {row.likely}" if row.likely != row.label else "a close call"
        )
        return Tile(_thumbnail(row), f"{row.label}\n{doubt}\n{row.path}")

    section: Section = ("The most suspect labels first", [tile(row) for row in suspects.head(SUSPECTS).itertuples()])
    return sheet([section], 5)
