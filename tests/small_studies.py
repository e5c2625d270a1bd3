"""A few made-up photos, and the smallest recipes on them."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from lib.data.catalog import load_catalog
from lib.data.splits import split_catalog
from lib.data.views import PhotoStep
from lib.engine.recipe import Data
from lib.system.workspace import Workspace
from lib.training.presets import OPEN_SET
from tests.pictures import picture, save

AWKWARD_NAMES = ["$a_b$", "1", "10", "2", "<b>x</b>", "=1+1", "NA", "a, b", "Škoda"]


def tinted(kind, number, size=(96, 64)):
    """Blotches over a colour that tells the class."""
    colour = tuple(np.random.default_rng([kind, 7]).integers(0, 256, 3).tolist())
    return Image.blend(picture(1000 * kind + number, size), Image.new("RGB", size, colour), 0.5)


def class_folders(root, classes=4, each=8, name=lambda kind, number: f"{number}.png"):
    for kind in range(classes):
        for number in range(each):
            save(root / f"class{kind}" / name(kind, number), tinted(kind, number))
    return root


def split_of(source, **options):
    return split_catalog(load_catalog(source), 0, **{"known": 1.0} | options)


def recipe_of(split, preset="smoke", **settings):
    return OPEN_SET[preset](Data(split.rows, split.known), 0).change(**settings)


def workspace_in(folder, device="cpu"):
    return Workspace(folder / "runs", torch.device(device), folder / "cache")


@dataclass(frozen=True)
class Mirror(PhotoStep):
    def __call__(self, photo, row):
        return photo.flip(-1)
