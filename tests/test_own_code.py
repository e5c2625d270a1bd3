"""A user's own code: the examples of docs/extending.md, and keys that follow every edit."""

import json
import os
import pickle
import subprocess
import sys

import pytest

from lib.data.views import arrays, derive
from lib.engine.attempt import packed
from lib.engine.recipe import Data
from lib.engine.store import is_finished, stored_runs
from lib.recogniser import Recogniser, from_run
from lib.system.files import CHECKOUT
from lib.system.keys import key_of
from lib.training.dispatch import train
from lib.training.open_set import OwnLoss
from tests.manual import SCRIPT, importable, write_files
from tests.small_studies import class_folders, recipe_of, split_of, workspace_in

OWN = {
    "helper": "def scale(): return 11",
    "late": "SHIFT = 12",
    "mine": """
import logging, re
from dataclasses import dataclass
from functools import cached_property
import pandas as pd
import torch
import helper
from lib.data.views import PhotoStep
from lib.training.open_set import CrossEntropy

WEIGHT, TABLE, ROWS, KIND = 13, pd.DataFrame({"a": [14]}), slice(15), torch.float32
PATTERN, LOG = re.compile("16"), logging.getLogger("mine")

def times(factor):
    return lambda value: factor * value

closure = times(17)

def loss(logits, labels, power=18):
    from late import SHIFT
    LOG.debug(PATTERN.pattern)
    return closure(logits[ROWS].to(KIND).mean()) * WEIGHT * helper.scale() * len(TABLE) + SHIFT + 19

@dataclass(frozen=True)
class Mine(CrossEntropy):
    key: str = "a setting of that name"

    @cached_property
    def made_late(self):
        return 20

    def loss(self, network, batch):
        return loss(network(batch["photo"]), batch["label"]) * self.made_late

class Undecorated(CrossEntropy):
    def __init__(self, held):
        self.held = held

LIGHT = 21

@dataclass(frozen=True)
class Fill(PhotoStep):
    def __call__(self, photo, row):
        return torch.full_like(photo, LIGHT)
""",
}
EDITS = [(str(number), "99") for number in range(11, 21)] + [("float32", "float64"), ("mean", "sum")]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return split_of(class_folders(tmp_path_factory.mktemp("photos"), classes=2, each=4))


def edited(old, new):
    return {name: text.replace(old, new) for name, text in OWN.items()}


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    with importable(tmp_path):
        exec(SCRIPT.replace('"quick"', '"smoke"'), names)
        study, stored = names["study"], len(stored_runs(names["study"].workspace.runs))
        untrained = names["behind_it"].recipe.change(seed=7)
        with pytest.raises(ValueError, match="Shuffler is a network of your own"):
            from_run(untrained, study.workspace)
        assert len(stored_runs(study.workspace.runs)) == stored
        expected = from_run(names["centred"][0].recipe, study.workspace).predict(names["test"]["path"].tolist())
    claim = json.loads((tmp_path / "results/mine/mine/study.json").read_text())["items"]
    assert claim["Smoothing raises AUROC on my cars"]["verdict"] in ("holds", "fails", "inconclusive")
    assert list(names["curves"]) == ["epoch", "class", "centre", "validation"]
    assert names["by_score"]["score"].tolist() == ["msp", "margin"]
    plain = names["select"](names["trials"], method="ls")["score"].tolist()
    assert names["at_dusk"]["score"].tolist() != plain != names["focal"]["score"].tolist()
    assert Recogniser.load("centre-model").predict(expected["path"].tolist()).equals(expected)
    assert "centres" not in sys.modules


def test_every_edit_gives_an_imported_method_another_key(tmp_path):
    def key(files):
        with importable(tmp_path, files) as (*_, mine):
            return key_of([mine.Mine()])

    assert key(OWN) == key(edited("\nWEIGHT,", "\n# A remark.\nunused = 1\nWEIGHT,"))
    assert len({key(OWN), *(key(edited(*edit)) for edit in EDITS)}) == 1 + len(EDITS)


@pytest.mark.parametrize("name", ["loss", "Mine"])
def test_every_edit_gives_a_loss_from_a_file_another_key(name, tmp_path):
    def key(files):
        write_files(tmp_path, files)
        return key_of(OwnLoss.from_file(tmp_path / "mine.py", name))

    assert key(OWN) == key(OWN) and len({key(OWN), *(key(edited(*edit)) for edit in EDITS)}) == 1 + len(EDITS)


@pytest.mark.parametrize("name", ["loss", "Mine"])
def test_a_loss_from_a_file_takes_its_modules_along(name, split, tmp_path):
    # A class takes along only what its file has imported already.
    whole = OWN["mine"].replace("    from late import SHIFT\n", "")
    write_files(tmp_path, OWN | {"mine": f"from late import SHIFT\n{whole}"} if name == "Mine" else OWN)
    recipe = recipe_of(split, objective=OwnLoss.from_file(tmp_path / "mine.py", name))
    write_files(tmp_path, dict.fromkeys(OWN, "raise ValueError('This edit came too late.')"))
    travelled, workspace = pickle.loads(packed(recipe, workspace_in(tmp_path)))
    train([travelled], workspace)
    assert is_finished(recipe, workspace)


def test_a_key_is_the_same_after_use_and_in_a_new_process(tmp_path):
    plain = {"light": "NAMES = {'a', 'b', 'c'}\nclass Light:\n    def loss(self): return NAMES, self in {'x', 'y', 1}"}
    with importable(tmp_path, OWN | plain) as (*_, mine, light):
        before = key_of(method := mine.Mine())
        assert method.made_late and key_of(method) == before
        script = "import light; from lib.system.keys import key_of; print(key_of(light.Light()))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONHASHSEED": "5"}
        there = subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT, env=environment, text=True)
        assert there.strip() == key_of(light.Light())


def test_a_subclass_without_dataclass_counts_by_what_it_holds(split, tmp_path):
    plain = recipe_of(split)
    with importable(tmp_path, OWN) as (*_, mine):
        held = [1, 2, mine.torch.ones(2), [plain], [plain.change(seed=1)]]
        recipes = [plain.change(objective=mine.Undecorated(each)) for each in held]
        assert len({recipe.key for recipe in recipes}) == len(held) and recipes[3].dependencies == [plain]
        assert key_of(mine.Undecorated([recipe_of(split)])) == key_of(recipes[3].objective)


def test_an_edited_step_is_not_answered_from_the_cache(split, tmp_path):
    for light in (21, 99):
        with importable(tmp_path, edited("21", str(light))) as (*_, mine):
            assert arrays(derive(split.test, mine.Fill()), workspace_in(tmp_path))[0].unique().item() == light


@pytest.mark.parametrize("name", ["WEIGHT", "LIGHT"])
def test_code_that_changed_after_its_key_was_taken_does_not_train_under_that_key(name, split, tmp_path):
    with importable(tmp_path, OWN) as (*_, mine):
        recipe = recipe_of(split, objective=mine.Mine(), data=Data(derive(split.rows, mine.Fill()), split.known))
        assert not recipe.is_outdated()
        setattr(mine, name, 99)
        with pytest.raises(ValueError, match="has changed since the recipe was made"):
            train([recipe], workspace_in(tmp_path))
