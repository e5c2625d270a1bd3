"""Tensors and a view's rows as pictures for a sheet."""

from collections.abc import Iterator

import pandas as pd
from PIL import Image
from torch import Tensor

from lib.data.steps import Shrink
from lib.data.views import arrays, derive
from lib.system.workspace import Workspace


def picture(photo: Tensor) -> Image.Image:
    return Image.fromarray(photo.permute(1, 2, 0).numpy())


def with_heat(photo: Image.Image, heat: Tensor) -> Image.Image:
    from matplotlib import colormaps

    levels = (heat.float().clamp_min(0) / heat.max().float().clamp_min(1e-6)).numpy()
    colours = Image.fromarray(colormaps["inferno"](levels, bytes=True)[..., :3])
    return Image.blend(photo, colours.resize(photo.size, Image.Resampling.BILINEAR), 0.45)


class Thumbnails:
    """Small copies of a view's photos, by row position. They are cached, so a widget never waits for a decoder."""

    def __init__(self, rows: pd.DataFrame, workspace: Workspace, longest: int = 256) -> None:
        self.arrays = arrays(derive(rows, Shrink(longest)), workspace)

    def __getitem__(self, position: int) -> Image.Image:
        return picture(self.arrays[position])

    def __iter__(self) -> Iterator[Image.Image]:
        return map(self.__getitem__, range(len(self.arrays)))
