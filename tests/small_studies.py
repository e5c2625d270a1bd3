"""A few made-up photos, and the smallest recipes on them."""

import numpy as np
import torch
from PIL import Image

from lib.data.cameras import Degrade
from lib.data.catalog import load_catalog
from lib.data.domains import split_domains, with_surveillance
from lib.data.splits import split_catalog
from lib.engine.loader import Side
from lib.engine.method import Learner
from lib.engine.recipe import Data
from lib.system.workspace import Workspace
from lib.training.presets import OPEN_SET
from lib.training.stages import CROSS_DOMAIN, Stages
from tests.pictures import picture, save

ROUNDING = 0.05  # a score is the difference of two float32 squared distances, here of about 20,000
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


def both_domains():
    return with_surveillance(load_catalog("rendered:tiny"), Degrade())


def stages_of(catalog, preset=CROSS_DOMAIN["smoke"], **overrides):
    split = split_domains(catalog, 0)
    return Stages(preset, split.rows, split.known, 0, overrides)


def first_batch(recipe, workspace, seed=0):
    return next(recipe.objective.batches(Side(recipe, workspace, training=True)).batches(seed, workspace.device))


def learner_of(recipe, workspace):
    """As training finds it, but without dropout, so that two passes agree."""
    torch.manual_seed(0)
    return Learner(recipe, workspace).eval()
