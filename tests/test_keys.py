import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file

from lib.data.cameras import Degrade
from lib.data.views import derive
from lib.engine import store
from lib.engine.recipe import Data, Model, Pixels, Recipe, Schedule
from lib.system.keys import key_of
from lib.training.api_net import ApiNet
from lib.training.baselines import Siamese
from lib.training.dispatch import train
from lib.training.hallucinating import Hallucination, Upscale, hallucinated
from lib.training.open_set import CrossEntropy, DistilledSmoothing, LabelSmoothing, LogitNorm, OwnLoss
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


def test_runs_that_version_0_1_stored_are_still_found():
    """That release computed these keys."""
    rows = pd.DataFrame({"digest": list("abcdefgh"), "label": list("xy") * 4, "side": ["train"] * 6 + ["val"] * 2})
    rows = rows.assign(domain=["web"] * 2 + ["surveillance"] * 6)
    model = Model("test_resnet", "random", tuned=0, mixed=False)
    plain = Recipe(Data(rows, "xy"), Pixels((32, 64)), model, CrossEntropy(), Schedule(2, 16, 1e-2), 0)
    own = OwnLoss("def loss(logits, labels, scale): return scale * logits.square().mean()", "loss", {"scale": 2})
    upscale = plain.change(objective=Upscale(8, 1, True), tuned=None)
    stage_one = upscale.change(objective=Hallucination(upscale, "pool"))
    released = {
        "50f38364e9a269746db437f9": plain,
        "f5ca43760d647fac0d83aaa8": plain.change(objective=LabelSmoothing(0.1)),
        "6089ccc73425b3f47b881cee": plain.change(objective=DistilledSmoothing(0.1, plain)),
        "67e9d374dc068ffa0391ca5a": plain.change(objective=LogitNorm()),
        "dbbc87e2efc8cf9f5cc2bb96": plain.change(objective=ApiNet()),
        "07ced080aef2a696120c51b8": plain.change(objective=own),
        "4f26437303c7d482e5adb884": plain.change(objective=Siamese(), hidden=8),
        "5b5db7446421d0d6666f47ee": upscale,
        "f95ee2481d0411a32f9a4726": stage_one,
        "bc259a1aa37c7db8177baf1c": plain.change(data=Data(derive(rows, Degrade()), "xy")),
        "b339e8a0ab17afdafa53adcc": plain.change(data=Data(hallucinated(rows, stage_one), "xy")),
    }
    assert [recipe.key for recipe in released.values()] == list(released)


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


def test_a_photo_edited_after_the_catalog_was_read_is_not_cached_under_its_old_digest(source, tmp_path):
    split = split_of(shutil.copytree(source, tmp_path / "photos"))
    save(tmp_path / split.train["path"].iloc[0], picture(99))
    for recipe in (recipe_of(split), recipe_of(split, tuned=None, augment="paper", batch=64)):
        with pytest.raises(ValueError, match="changed since the source was read"):
            train([recipe], workspace_in(tmp_path))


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
    monkeypatch.setattr(store, "train_loop", lambda *_: pytest.fail("trained again"))
    for device in ("cpu", "cuda:3"):
        train([recipe_of(split)], workspace_in(tmp_path, device))
        store.train_one(recipe_of(split), workspace_in(tmp_path, device))
    assert [run.folder.name for run in store.stored_runs(tmp_path / "runs")] == [recipe_of(split).key]


def test_training_leaves_the_callers_randomness_alone(split, tmp_path):
    before = torch.get_rng_state()
    train([recipe_of(split, schedule=Schedule(1, 4, 0.1))], workspace_in(tmp_path))
    assert torch.equal(before, torch.get_rng_state())
