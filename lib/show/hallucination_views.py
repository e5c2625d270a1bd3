"""The pictures and plots that show what a hallucination network does."""

from collections.abc import Mapping, Sequence

import ipywidgets as widgets
import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lib.data.views import Arrays
from lib.show.explorer import Explorer
from lib.show.plots import panels
from lib.show.sheets import Section, Tile, picture, sheet

GAIN = 3  # differences are faint


def _zoomed(photo: Tensor, zoom: float, x: float = 0.5, y: float = 0.6) -> Image.Image:
    image = picture(photo)
    width, height = image.width / zoom, image.height / zoom
    left, top = x * (image.width - width), y * (image.height - height)
    # Nearest neighbours show the pixels as they are.
    return image.resize(
        (320, round(320 * height / width)), Image.Resampling.NEAREST, (left, top, left + width, top + height)
    )


def _difference(photo: Tensor, reference: Tensor) -> Tensor:
    return (128 + GAIN * (photo.int() - reference.int())).clamp(0, 255).byte()


def _aspect(variants: Mapping[str, Arrays]) -> float:
    return variants["bicubic"][0].shape[1] / variants["bicubic"][0].shape[2]


def side_by_side(variants: Mapping[str, Arrays], positions: Sequence[int], titles: Sequence[str]) -> Image.Image:
    """Figure 2: a row for each photo of `positions` under its title, and a column a variant."""
    sections = [
        (title, [Tile(_zoomed(photos[at], 1), name) for name, photos in variants.items()])
        for at, title in zip(positions, titles, strict=True)
    ]
    return sheet(sections, len(variants), _aspect(variants))


def most_invented(variants: Mapping[str, Arrays], name: str) -> tuple[int, float, float]:
    """The photo, and the place in it, where the fine detail of `name` is most wrong beside the bicubic picture's."""
    grey = [variants[each].stack().float().mean(1, keepdim=True) for each in (name, "bicubic", "original")]
    ours, plain, true = (each - avg_pool2d(each, 7, 1, 3, count_include_pad=False) for each in grey)
    harm = avg_pool2d((ours - true).square() - (plain - true).square(), ours.shape[2] // 5, 1)[:, 0]
    at, y, x = (int(index) for index in torch.unravel_index(harm.argmax(), harm.shape))
    return at, x / (harm.shape[2] - 1), y / (harm.shape[1] - 1)


def close_up(variants: Mapping[str, Arrays], at: int, x: float, y: float, title: str) -> Image.Image:
    sections: list[Section] = [
        (heading, [Tile(_zoomed(photos[at], zoom, x, y), name) for name, photos in variants.items()])
        for heading, zoom in ((title, 1), ("Enlarged three times", 3))
    ]
    return sheet(sections, len(variants), _aspect(variants))


def variant_explorer(variants: Mapping[str, Arrays], labels: Sequence[str]) -> Explorer:
    """`variants` holds the same photos under several names, among them "input" and "bicubic"."""

    def draw(photo: int, variant: str, zoom: float, across: float) -> Image.Image:
        shown = {name: variants[name][photo] for name in ("input", "bicubic", variant)}
        difference = _difference(shown[variant], shown["bicubic"])
        shown[f"({variant} − bicubic) × {GAIN}"] = difference
        sections: list[Section] = [
            (title, [Tile(_zoomed(image, factor, across), name) for name, image in shown.items()])
            for title, factor in ((labels[photo], 1), (f"Enlarged {zoom:g} times", zoom))
        ]
        return sheet(sections, 4, _aspect(variants))

    trained = [name for name in variants if name not in ("input", "bicubic")]
    return Explorer(
        draw,
        photo=widgets.IntSlider(0, 0, len(labels) - 1),
        variant=widgets.Dropdown(options=trained, value=trained[-1]),
        zoom=widgets.SelectionSlider(options=[2, 3, 4, 6], value=3),
        across=widgets.FloatSlider(0.5, min=0, max=1, step=0.1),
    )


def domain_scatter(web: Tensor, variants: Mapping[str, Tensor]) -> Figure:
    """Features on two axes that all panels share: the principal ones of the web photos and the first variant."""
    pooled = torch.cat([web, next(iter(variants.values()))])
    centre = pooled.mean(0)
    plane = torch.linalg.svd(pooled - centre, full_matrices=False).Vh[:2].T
    figure, axes = panels(len(variants), 3.4, sharex=True, sharey=True)
    for axis, (name, features) in zip(axes, variants.items(), strict=True):
        for domain, points in (("web", web), ("surveillance", features)):
            x, y = ((points - centre) @ plane).T
            axis.scatter(x, y, s=8, alpha=0.6, label=domain, rasterized=True)
        axis.set(title=name, xticks=[], yticks=[])
    axes[0].legend()
    return figure


def confusion_bars(table: pd.DataFrame, methods: Sequence[str]) -> Figure:
    """Table 3: the accuracy of the most confused classes under each of `methods`."""
    figure, (axis,) = panels(1, 1.6 + 0.55 * len(table))
    for number, method in enumerate(methods):
        places = [line + 0.8 * (number + 0.5) / len(methods) - 0.4 for line in range(len(table))]
        bars = axis.barh(places, table[method], 0.8 / len(methods), label=method)
        axis.bar_label(bars, fmt="%.0f", padding=2, fontsize=7)
    names = [f"{name}\ntaken for {rival}" for name, rival in zip(table["class"], table["taken_for"], strict=True)]
    axis.set_yticks(range(len(table)), names, fontsize=8)
    axis.set(xlabel="accuracy (%)", xlim=(0, 100), ylim=(len(table) - 0.5, -0.5))
    axis.legend()
    return figure
