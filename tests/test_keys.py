import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from lib.engine import store
from lib.engine.recipe import Data, Schedule
from lib.system.keys import key_of
from lib.training.dispatch import train
from lib.training.open_set import DistilledSmoothing, LabelSmoothing, LogitNorm, OwnLoss
from tests.pictures import picture, save
from tests.small_studies import class_folders, recipe_of, split_of, workspace_in


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def split(source):
    return split_of(source)


def key_with(split, rows):
    return recipe_of(split).change(data=Data(rows, split.known)).key


def test_equal_settings_have_one_key():
    assert key_of({"a": 1.0, "b": (np.int64(2), np.float64(0.5))}) == key_of({"b": [2, 0.5], "a": 1})
    assert len({key_of(value) for value in (1, "1", [1], None, 1.5, float("-inf"))}) == 6
    with pytest.raises(ValueError, match="not object"):
        key_of(object())


def test_paths_and_row_order_do_not_count(source, split, tmp_path):
    moved = shutil.copytree(source, tmp_path / "moved")
    for path in list(moved.glob("*/*.png")):
        path.rename(path.with_name(f"renamed{9 - int(path.stem)}.png"))
    assert recipe_of(split_of(moved)).key == recipe_of(split).key
    backwards = Data(split.rows[::-1], split.known)
    assert backwards.key == recipe_of(split).data.key
    assert backwards.rows["digest"].tolist() == recipe_of(split).data.rows["digest"].tolist()


def test_test_rows_do_not_count(split):
    assert len(split.test)
    assert key_with(split, split.rows.drop(split.test.index)) == recipe_of(split).key


@pytest.mark.parametrize("side", ["train", "val"])
@pytest.mark.parametrize("column, value", [("label", "class3"), ("box", (0, 0, 9, 9)), ("side", "test")])
def test_a_rows_facts_count(split, side, column, value):
    rows = split.rows.copy()
    rows.at[rows.index[rows["side"] == side][0], column] = value
    assert key_with(split, rows) != recipe_of(split).key


def test_a_photo_changed_in_place_counts(source, tmp_path):
    before = split_of(shutil.copytree(source, tmp_path / "photos"))
    save(tmp_path / before.train["path"].iloc[0], picture(99))
    assert recipe_of(split_of(tmp_path / "photos")).key != recipe_of(before).key


def test_every_setting_counts(split):
    plain = recipe_of(split)
    changes = {"size": 48, "framing": "centre", "augment": "flip", "normalise": "photos", "longest": 50, "seed": 1}
    changes |= {"backbone": "test_vit", "tuned": 1, "hidden": 8, "drop_path": 0.1, "drop_patches": 0.1}
    changes |= {"warm_head": True, "mixed": True, "epochs": 3, "batch": 4, "rate": 0.5, "decay": 0, "steps": 7}
    changes |= {"optimiser": "adam", "warmup": 1, "final_rate": 1, "backbone_rate": 0.1, "least_steps": 3}
    objectives = [LabelSmoothing(0.1), LabelSmoothing(0.2), LogitNorm(), DistilledSmoothing(0.1, plain)]
    objectives += [DistilledSmoothing(0.1, plain.change(seed=1)), DistilledSmoothing(0.1, plain, float("-inf"))]
    recipes = [plain, *(plain.change(**{name: value}) for name, value in changes.items())]
    recipes += [plain.change(objective=objective) for objective in objectives]
    assert len({recipe.key for recipe in recipes}) == len(recipes)
    assert plain.change(size=[32, 64], epochs=np.int64(2)).key == plain.key


@pytest.mark.parametrize(
    "name, value",
    [
        *[("epoch", 3), ("epochs", 0), ("epochs", 2.5), ("rate", 0), ("rate", "fast"), ("decay", -1), ("size", "64")],
        *[("size", 1.5), ("size", [1, 2, 3]), ("drop_patches", 1), ("mixed", "false"), ("weights", 3), ("alpha", 1)],
        *[("alpha", "a"), ("warmup", float("nan")), ("augment", "all")],
    ],
)
def test_a_wrong_setting_is_named(split, name, value):
    with pytest.raises(ValueError, match=name):
        recipe_of(split, objective=LabelSmoothing(0.1), **{name: value})


def test_starting_weights_count_by_content(split, tmp_path):
    first, copy = tmp_path / "first.safetensors", tmp_path / "copy.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), first)
    shutil.copy(first, copy)
    key = recipe_of(split, weights=str(first)).key
    assert key == recipe_of(split, weights=copy).key != recipe_of(split).key
    save_file(timm.create_model("test_resnet").state_dict(), first)
    assert recipe_of(split, weights=str(first)).key != key


def test_an_own_loss_counts_by_its_text_and_settings(split, tmp_path):
    def key(name, body, **settings):
        (tmp_path / name).write_text(f"def loss(logits, labels, scale=1): return {body}")
        return recipe_of(split, objective=OwnLoss.from_file(tmp_path / name, "loss", **settings)).key

    assert key("a.py", "logits.sum()") == key("b.py", "logits.sum()")
    assert len({key("a.py", "logits.sum()"), key("a.py", "logits.mean()"), key("a.py", "logits.sum()", scale=2)}) == 3
    with pytest.raises(ValueError, match="scael"):
        key("a.py", "logits.sum()", scael=2)
    with pytest.raises(ValueError, match="no function 'cost'"):
        OwnLoss.from_file(tmp_path / "a.py", "cost")


def test_a_finished_run_is_never_trained_again_on_any_device(split, tmp_path, monkeypatch):
    train([recipe_of(split)], workspace_in(tmp_path))
    monkeypatch.setattr(store, "fit", lambda *_: pytest.fail("trained again"))
    for device in ("cpu", "cuda:3"):
        train([recipe_of(split)], workspace_in(tmp_path, device))
        store.train_one(recipe_of(split), workspace_in(tmp_path, device))
    assert [run.folder.name for run in store.stored_runs(tmp_path / "runs")] == [recipe_of(split).key]


def test_training_leaves_the_callers_randomness_alone(split, tmp_path):
    before = torch.get_rng_state()
    train([recipe_of(split, schedule=Schedule(1, 4, 0.1))], workspace_in(tmp_path))
    assert torch.equal(before, torch.get_rng_state())
