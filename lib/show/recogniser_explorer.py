"""Asking a recogniser about one photo."""

from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import pandas as pd
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from lib.data.photos import read_photo
from lib.data.steps import Shrink
from lib.recogniser import Recogniser
from lib.show.explorer import Explorer, photo_upload
from lib.show.sheets import Section, Thumbnails, Tile, picture, sheet
from lib.system.workspace import Workspace

EXAMPLES = 60


def recogniser_explorer(
    recogniser: Recogniser, training: pd.DataFrame, features: Tensor, test: pd.DataFrame, workspace: Workspace
) -> Explorer:
    """`features` are the recogniser's own of the `training` rows. `test` supplies photos to try."""
    test = test.sort_values("digest").head(EXAMPLES)
    examples, neighbours = Thumbnails(test, workspace, 512), Thumbnails(training, workspace, 160)
    gallery, card, upload = normalize(features), recogniser.card, photo_upload()

    def draw(example: int, upload: Sequence[Any]) -> Image.Image:
        if upload:
            photo, truth = read_photo(bytes(upload[-1]["content"]), None, (card.size[0], card.size[1])), "your photo"
        else:
            photo, name = examples.arrays[example], test["label"].iloc[example]
            truth = f"truly {name}\n{'a known' if name in card.classes else 'an unknown'} class"
        probabilities, scores, seen = recogniser.look([recogniser.frame(photo, None)])
        best, score = card.classes[int(probabilities.argmax())], float(scores)
        answer = best if score >= card.threshold else f"unknown (the nearest class is {best})"
        likeness, nearest = (gallery @ normalize(seen)[0]).topk(min(5, len(gallery)))
        tiles = [
            Tile(neighbours[at], f"{training['label'].iloc[at]}\n{training['domain'].iloc[at]}, cosine {cosine:.2f}")
            for at, cosine in zip(nearest.tolist(), likeness.tolist(), strict=True)
        ]
        side = "at or above" if score >= card.threshold else "below"
        sections: list[Section] = [
            (f"Answer: {answer}", []),
            (
                f"The score {score:.2f} is {side} the threshold {card.threshold:.2f}",
                [Tile(picture(Shrink(320)(photo, None)), truth)],
            ),
            ("The nearest training photos", tiles),
        ]
        return sheet(sections, 5)

    example = widgets.IntSlider(0, 0, len(test) - 1)
    example.observe(lambda _: setattr(upload, "value", ()), "value")
    return Explorer(draw, example=example, upload=upload)
