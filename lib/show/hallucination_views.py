"""The pictures and plots that show what a hallucination network does."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lib.data.views import Arrays
from lib.show.pictures import picture
from lib.show.sheets import GAP, Tile, sheet
from lib.show.style import PAGE, fitted, name_rows, panels, styled, with_legend
from lib.show.tables import label

if TYPE_CHECKING:
    from lib.show.explorer import Explorer

TILE = 384  # pixels across one photo, at which wheels, lamps and grilles can be told apart
GAIN = 3  # differences are faint


def _framed(photo: Tensor, aspect: float, box: tuple[float, ...] = (0, 0, 1, 1), blocky: bool = False) -> Image.Image:
    """The part `box`, in shares, stretched as the networks stretch it, so that every variant shows the same place."""
    image, size = picture(photo), (TILE, round(TILE * aspect))
    corners: Any = tuple(share * side for share, side in zip(box, image.size * 2, strict=True))
    return image.resize(size, Image.Resampling.NEAREST if blocky else Image.Resampling.BICUBIC, corners)


def _rows(rows: Sequence[tuple[str, Mapping[str, Image.Image]]], columns: int) -> Image.Image:
    first = next(iter(rows[0][1].values()))
    sections = [(title, [Tile(image, name) for name, image in images.items()]) for title, images in rows]
    return sheet(sections, columns, first.height / first.width, columns * (TILE + GAP) + GAP)


def _whole(photos: Mapping[str, Tensor]) -> dict[str, Image.Image]:
    aspect = photos["bicubic"].shape[1] / photos["bicubic"].shape[2]
    # The input shows its pixels as they are.
    return {name: _framed(photo, aspect, blocky=name == "input") for name, photo in photos.items()}


def _with_detail(photos: Mapping[str, Tensor], zoom: float, x: float, y: float, title: str) -> Image.Image:
    """The photos with a box at `x` and `y`, which run from 0 to 1, and beneath them what the box holds."""
    whole, left, top = _whole(photos), x * (1 - 1 / zoom), y * (1 - 1 / zoom)
    box, size = (left, top, min(left + 1 / zoom, 1), min(top + 1 / zoom, 1)), whole["bicubic"].size
    for image in whole.values():
        corners = [share * (side - 1) for share, side in zip(box, size * 2, strict=True)]
        ImageDraw.Draw(image).rectangle(corners, outline="#00e5ff", width=2)
    details = {name: _framed(photo, size[1] / size[0], box, name == "input") for name, photo in photos.items()}
    return _rows([(title, whole), (f"The box, enlarged {zoom:g} times", details)], len(photos))


def _photo(variants: Mapping[str, Arrays], at: int) -> dict[str, Tensor]:
    return {name: photos[at] for name, photos in variants.items()}


def side_by_side(variants: Mapping[str, Arrays], positions: Sequence[int], titles: Sequence[str]) -> Image.Image:
    """Figure 2: a row for each photo of `positions` under its title, and a column a variant."""
    rows = [(title, _whole(_photo(variants, at))) for at, title in zip(positions, titles, strict=True)]
    return _rows(rows, len(variants))


def most_invented(variants: Mapping[str, Arrays], name: str) -> tuple[int, float, float]:
    """The photo, and the place in it, where the fine detail of `name` is most wrong beside the bicubic picture's."""
    grey = [variants[each].stack().float().mean(1, keepdim=True) for each in (name, "bicubic", "original")]
    ours, plain, true = (each - avg_pool2d(each, 7, 1, 3, count_include_pad=False) for each in grey)
    harm = avg_pool2d((ours - true).square() - (plain - true).square(), ours.shape[2] // 5, 1)[:, 0]
    at, y, x = (int(index) for index in torch.unravel_index(harm.argmax(), harm.shape))
    return at, x / (harm.shape[2] - 1), y / (harm.shape[1] - 1)


def close_up(variants: Mapping[str, Arrays], at: int, x: float, y: float, title: str) -> Image.Image:
    return _with_detail(_photo(variants, at), 3, x, y, title)


def variant_explorer(variants: Mapping[str, Arrays], labels: Sequence[str]) -> "Explorer":
    """`variants` holds the same photos under several names, among them "input", "bicubic" and perhaps "original"."""
    import ipywidgets as widgets  # here, since `cross_domain` wants only the plots

    from lib.show.explorer import Explorer, menu

    positions = pd.Series(labels).groupby(list(labels)).indices
    trained = [name for name in variants if name not in ("input", "bicubic", "original")]

    def draw(name: str, photo: int, variant: str, zoom: float, across: float, down: float) -> Image.Image:
        number = min(photo, len(positions[name]))
        photos = _photo(variants, int(positions[name][number - 1]))
        shown = {each: photos[each] for each in ("input", "bicubic", variant, "original") if each in photos}
        added = GAIN * (shown[variant].int() - shown["bicubic"].int())
        shown[f"({variant} − bicubic) × {GAIN}"] = (128 + added).clamp(0, 255).byte()
        return _with_detail(shown, zoom, across, down, f"{name}: photo {number} of {len(positions[name])}")

    name = menu(sorted(positions), description="class")
    photo = widgets.IntSlider(1, 1, len(positions[name.value]))
    name.observe(lambda change: setattr(photo, "max", len(positions[change.new])), "value")
    return Explorer(
        draw,
        name=name,
        photo=photo,
        variant=menu(trained, value=trained[-1]),
        zoom=widgets.SelectionSlider(options=[2, 3, 4, 6], value=3),
        across=widgets.FloatSlider(0.5, min=0, max=1, step=0.05),
        down=widgets.FloatSlider(0.6, min=0, max=1, step=0.05),
    )


@styled
def domain_scatter(web: Tensor, variants: Mapping[str, Tensor]) -> Figure:
    """Features on two axes that all panels share: the principal ones of the web photos and the first variant."""
    pooled = torch.cat([web, next(iter(variants.values()))])
    centre = pooled.mean(0)
    plane = torch.linalg.svd(pooled - centre, full_matrices=False).Vh[:2].T
    figure, axes = panels(len(variants), 2.4, sharex=True, sharey=True)
    for axis, (name, features) in zip(axes, variants.items(), strict=True):
        for domain, points in (("web", web), ("surveillance", features)):
            x, y = ((points - centre) @ plane).T
            axis.scatter(x, y, s=6, alpha=0.6, linewidths=0, label=domain, rasterized=True)
        axis.set(title=name, xticks=[], yticks=[])
    return with_legend(figure)


@styled
def confusion_bars(table: pd.DataFrame, methods: Sequence[str]) -> Figure:
    """Table 3: the accuracy of the most confused classes under each of `methods`."""
    figure, (axis,) = panels(1, 0.5, PAGE)
    for number, method in enumerate(methods):
        places = [line + 0.8 * (number + 0.5) / len(methods) - 0.4 for line in range(len(table))]
        bars = axis.barh(places, table[method], 0.8 / len(methods), label=fitted(label(method)))
        axis.bar_label(bars, fmt="%.0f", padding=2, fontsize=6)
    pairs = zip(table["class"], table["taken_for"], strict=True)
    names = [f"{fitted(name, 2.8)}\n{fitted(f'taken for {rival}', 2.8)}" for name, rival in pairs]
    name_rows(axis, names, 0.11 * len(methods))
    axis.set(xlabel="accuracy (%)", xlim=(0, 106))
    return with_legend(figure)
