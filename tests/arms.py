"""Tiny recipes for the tests of executors."""

from lib.data.catalog import load_catalog
from lib.data.splits import split_catalog
from lib.engine.recipe import Data
from lib.engine.store import stored_run
from lib.training.open_set import DistilledSmoothing, OwnLoss
from lib.training.presets import OPEN_SET

# Notes each step in the file STEPS, so that a test can see who trained and how much.
NOTING_LOSS = """
import os
import torch

def loss(logits, labels):
    with open(os.environ["STEPS"], "a") as steps:
        print(os.getpid(), file=steps)
    print("a loss may print")
    return torch.nn.functional.cross_entropy(2 * logits, labels)
"""
FAILING_LOSS = "def loss(logits, labels): raise ValueError('This loss is broken.')"


def baseline():
    split = split_catalog(load_catalog("rendered:tiny"), seed=0)
    return OPEN_SET["smoke"](Data(split.rows, split.known), 0)


def with_loss(recipe, source):
    return recipe.change(objective=OwnLoss(source, "loss", {}))


def student_of(teacher):
    return teacher.change(objective=DistilledSmoothing(0.1, teacher))


def result(recipe, workspace):
    run = stored_run(recipe, workspace)
    return {name: value.tolist() for name, value in run.weights().items()}, run.record["history"]
