"""The learning curve of the run that is training, redrawn in place."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageDraw

from lib.engine.loop import History, Progress
from lib.engine.recipe import Recipe
from lib.show.record import in_notebook
from lib.show.sheets import BAR_COLOURS, Tile, encoded, sheet

SECONDS = 1.5


def _curve(history: History, name: str, share: float) -> Tile:
    image, values = Image.new("RGB", (230, 130), "#f4f4f4"), np.array([row[name] for row in history])
    heights = (values - values.min()) / (np.ptp(values) or 1)
    points = [(5 + 220 * share * (at + 1) / len(values), 125 - 120 * height) for at, height in enumerate(heights)]
    ImageDraw.Draw(image).line(points, BAR_COLOURS[0], 2)
    ImageDraw.Draw(image).circle(points[-1], 3, BAR_COLOURS[0])
    return Tile(image, f"{name}: {values[0]:.3g} at first, {values[-1]:.3g} now")


@contextmanager
def live_curves() -> Iterator[Callable[[Recipe, Progress], None] | None]:
    """Yields what `train` calls after each step. The picture goes when training ends; quick runs never show one."""
    if not in_notebook():
        yield None
        return
    from IPython.display import DisplayHandle

    handle, due, shown = DisplayHandle(), time.monotonic() + SECONDS, False

    def watch(recipe: Recipe, progress: Progress) -> None:
        nonlocal due, shown
        if progress.history and time.monotonic() >= due:
            share = len(progress.history) / recipe.schedule.epochs
            tiles = [_curve(progress.history, name, share) for name in list(progress.history[0])[1:]]
            picture = encoded(sheet([(f"Training {recipe}: step {progress.step} of {progress.steps}", tiles)], 4))
            (handle.update if shown else handle.display)(
                {"image/jpeg": picture, "text/plain": f"Training {recipe}"}, raw=True
            )
            due, shown = time.monotonic() + SECONDS, True

    try:
        yield watch
    finally:
        if shown:
            handle.update({}, raw=True)
