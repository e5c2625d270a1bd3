"""Pictures of what a recogniser does: why it gives an answer, its mistakes, and the labels that it doubts."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
from PIL import Image

from lib.data.steps import Shrink
from lib.data.views import arrays, transformed
from lib.models.recognition import Expert
from lib.recogniser.explaining import Explainer, Explanation
from lib.show.pictures import picture, with_heat
from lib.show.sheets import Section, Tile, bar_list, sheet, stacked
from lib.system.workspace import Workspace

if TYPE_CHECKING:
    from lib.show.explorer import Explorer

EXAMPLES = 60
SUSPECTS = 30


def _thumbnail(row: Any) -> Image.Image:
    return picture(transformed(row, (*getattr(row, "steps", ()), Shrink(200))))


def explanation_sheet(found: Explanation, truth: str = "") -> Image.Image:
    photo, best = picture(Shrink(480)(found.photo, None)), found.runners_up["class"].iloc[0]
    tiles = [Tile(photo, truth), Tile(with_heat(photo, found.heat), f"what speaks for {best}")]
    bars = [
        (name, chance / 100, f"{chance:.1f}%") if pd.notna(chance) else (name, None, "")
        for name, chance in found.runners_up.itertuples(index=False)
    ]
    title = "The best classes" + ", with the chance that each is right" * (bars[0][1] is not None)
    pages = [sheet([(str(found), tiles)], 2, min(photo.height / photo.width, 0.7)), bar_list(title, bars)]
    nearest = [Tile(_thumbnail(row), f"{row.label}\ncosine {row.cosine:.2f}") for row in found.nearest.itertuples()]
    return stacked(pages + [sheet([("The nearest training photos", nearest)], 5)] * bool(nearest))


def recogniser_explorer(explainer: Explainer, test: pd.DataFrame, workspace: Workspace) -> "Explorer":
    """`test` supplies photos to try."""
    import ipywidgets as widgets  # here, since the command line wants only the sheets

    from lib.show.explorer import Explorer, photo_upload

    test = test.sort_values("digest").head(EXAMPLES)
    examples, classes = arrays(test, workspace), explainer.recogniser.card.classes
    for expert in explainer.recogniser.network.experts if len(explainer.rows) else ():
        explainer.gallery(cast(Expert, expert))  # now, so that no answer waits for it

    def draw(example: int, upload: Sequence[Any]) -> Image.Image:
        if upload:
            return explanation_sheet(explainer(upload[0]["content"]), upload[0]["name"])
        name = test["label"].iloc[example]
        truth = f"truly {name}\n{'a known' if name in classes else 'an unknown'} class"
        return explanation_sheet(explainer(examples[example]), truth)

    def forget_upload(change: Any) -> None:
        explorer.upload = ()
        explorer.say("")

    example = widgets.IntSlider(0, 0, len(test) - 1)
    example.observe(forget_upload, "value")
    explorer = Explorer(draw, example=example, upload=photo_upload())
    return explorer


def suspect_sheet(suspects: pd.DataFrame) -> Image.Image:
    def tile(row: Any) -> Tile:
        doubt = (
            "no vehicle?" if not row.likely else f"likely {row.likely}" if row.likely != row.label else "a close call"
        )
        return Tile(_thumbnail(row), f"{row.label}\n{doubt}\n{PurePath(row.path).name}")

    section: Section = ("The most suspect labels first", [tile(row) for row in suspects.head(SUSPECTS).itertuples()])
    return sheet([section], 5)
