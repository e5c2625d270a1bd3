import errno
import itertools
import json
import multiprocessing
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import torch

from lib.data import stores, views
from lib.data.splits import inner_fold
from lib.data.steps import Resize
from lib.data.views import arrays, derive
from lib.engine import loop, store
from lib.engine.classification import outputs
from lib.engine.store import is_finished, stored_run, stored_runs, train_one
from lib.recogniser import from_run
from lib.system.files import atomic
from lib.system.workspace import Workspace
from lib.training.dispatch import train
from lib.training.open_set import LabelSmoothing
from lib.trials import arm, best_per_seed, metrics_table
from tests.pictures import picture, save
from tests.small_studies import class_folders, recipe_of, split_of, tinted, workspace_in

STEPS = 6  # three epochs of two


@pytest.fixture(autouse=True)
def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return split_of(class_folders(tmp_path_factory.mktemp("photos"), classes=3))


@pytest.fixture(scope="module")
def recipe(split):
    """Everything that is random or has a state: crops, RandAugment, dropout, drop path and batch statistics."""
    return recipe_of(split, tuned=None, augment="paper", hidden=8, drop_path=0.2, epochs=3, steps=2, batch=4, warmup=1)


@pytest.fixture
def workspace(tmp_path):
    return workspace_in(tmp_path)


def result(recipe, workspace):
    run = stored_run(recipe, workspace)
    return [run.record[name] for name in ("weights_checksum", "history", "best_epoch")]


@pytest.fixture(scope="module")
def unbroken(recipe, tmp_path_factory):
    train_one(recipe, workspace := workspace_in(tmp_path_factory.mktemp("unbroken")))
    return result(recipe, workspace)


def failing(patch, owner, name, call, error):
    """Let `owner.name` raise on its call number `call`, from 0. Returns a counter of the calls."""
    calls, real = itertools.count(), getattr(owner, name)

    def stand_in(*arguments, **options):
        if next(calls) == call:
            raise error
        return real(*arguments, **options)

    patch.setattr(owner, name, stand_in)
    return calls


def interrupt(recipe, workspace, owner, name, call, error=KeyboardInterrupt):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(error if isinstance(error, type) else type(error)):
        failing(patch, owner, name, call, error)
        train_one(recipe, workspace)
    assert not is_finished(recipe, workspace) and not stored_runs(workspace.runs)


def steps_to_finish(recipe, workspace):
    with pytest.MonkeyPatch.context() as patch:
        calls = failing(patch, loop.Stepper, "__call__", None, None)
        train_one(recipe, workspace)
    assert [path.suffix for path in (workspace.runs / "unfinished").iterdir()] in ([], [".lock"])
    return next(calls)


@pytest.mark.parametrize("step", range(STEPS))
def test_a_run_stopped_at_any_step_resumes_to_the_same_result(step, recipe, workspace, unbroken):
    interrupt(recipe, workspace, loop.Stepper, "__call__", step)
    assert steps_to_finish(recipe, workspace) == STEPS - step // 2 * 2
    assert result(recipe, workspace) == unbroken


def die_in_the_second_checkpoint(recipe, workspace, threads):
    @contextmanager
    def torn(target):
        with atomic(target) as scratch:
            yield scratch
            if target.exists():
                os.truncate(scratch, 100_000)
                os._exit(9)

    torch.set_num_threads(threads)
    loop.atomic, loop.CHECKPOINT_SECONDS = torn, 0
    train_one(recipe, workspace)


def test_a_spawned_process_that_dies_mid_write_is_resumed(recipe, workspace, unbroken):
    arguments = (recipe, workspace, torch.get_num_threads())
    process = multiprocessing.get_context("spawn").Process(target=die_in_the_second_checkpoint, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 9 and list(workspace.runs.glob("unfinished/*/.*.partial"))
    assert steps_to_finish(recipe, workspace) == 4
    assert result(recipe, workspace) == unbroken


@pytest.mark.parametrize(
    "owner, name, call", [(Path, "write_bytes", 1), (torch, "save", 1), (os, "fsync", 0), (os, "fsync", 1)]
)
def test_a_full_disk_loses_no_run_and_gives_no_wrong_one(owner, name, call, recipe, workspace, unbroken):
    interrupt(recipe, workspace, owner, name, call, OSError(errno.ENOSPC, "No space left on device"))
    steps_to_finish(recipe, workspace)
    assert result(recipe, workspace) == unbroken


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[: len(content) // 2] + bytes(999) + content[len(content) // 2 + 999 :],
}


def damage(path, how):
    content = DAMAGE[how](path.read_bytes())
    path.unlink()  # a file that is mapped into memory must not shrink
    path.write_bytes(content)


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_checkpoint_is_not_used(how, recipe, workspace, unbroken):
    interrupt(recipe, workspace, loop.Stepper, "__call__", 3)
    damage(next(workspace.runs.glob("unfinished/*/checkpoint.pt")), how)
    assert steps_to_finish(recipe, workspace) == STEPS
    assert result(recipe, workspace) == unbroken


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_shard_is_computed_again(how, split, workspace):
    view = derive(split.rows, Resize((16, 16)))
    expected = arrays(view, workspace).stack()
    damage(next(workspace.cache.glob("views/*/*.safetensors")), how)
    views._recent.clear()
    stores.array_cache_at.cache_clear()
    assert torch.equal(arrays(view, workspace).stack(), expected)


def test_open_views_outlive_the_clearing_of_the_cache(split, workspace):
    view = derive(split.rows, Resize((16, 16)))
    opened = arrays(view[:4], workspace)
    expected = opened[0].clone()
    shutil.rmtree(workspace.cache)
    arrays(view[4:], workspace)
    assert torch.equal(opened[0], expected)


@pytest.mark.parametrize("file", ["weights.safetensors", "run.json"])
@pytest.mark.parametrize("how", ["cut", "zeroed", "deleted"])
def test_a_damaged_run_is_named(file, how, split, workspace):
    train_one(recipe := recipe_of(split), workspace)
    path = stored_run(recipe, workspace).folder / file
    path.unlink() if how == "deleted" else damage(path, how)
    with pytest.raises(ValueError, match=f"{recipe.key} is damaged"):
        outputs(recipe, split.test, workspace)


def test_a_missing_or_newer_run_is_named(split, workspace):
    with pytest.raises(FileNotFoundError, match="Train its recipe first"):
        outputs(recipe := recipe_of(split), split.test, workspace)
    train_one(recipe, workspace)
    (stored_run(recipe, workspace).folder / "run.json").write_text(json.dumps({"format": store.RUN_FORMAT + 1}))
    with pytest.raises(ValueError, match="Upgrade"):
        stored_run(recipe, workspace).weights()


def test_two_runs_of_one_recipe_never_share_features(recipe, split, workspace, tmp_path, monkeypatch):
    """On a GPU, one recipe trains to other weights each time."""
    other = Workspace(tmp_path / "other", workspace.device, workspace.cache)
    train_one(recipe, workspace)
    monkeypatch.setattr(loop, "rate_share", lambda *_: 0.5)
    train_one(recipe, other)
    assert not torch.equal(*(outputs(recipe, split.test, place).features for place in (workspace, other)))


@pytest.mark.parametrize("fatal", [2, 3])
def test_a_diverging_loss_stops_and_keeps_the_last_good_checkpoint(fatal, recipe, workspace, unbroken):
    real = loop.rate_share
    with pytest.MonkeyPatch.context() as patch, pytest.raises(FloatingPointError, match="epoch 2. Lower `rate`.*stays"):
        patch.setattr(loop, "rate_share", lambda step, *rest: float("inf") if step == fatal else real(step, *rest))
        train([recipe], workspace)
    assert steps_to_finish(recipe, workspace) == 4
    assert result(recipe, workspace) == unbroken


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_a_lack_of_memory_says_what_to_change(error, recipe, workspace, monkeypatch):
    failing(monkeypatch, loop.Stepper, "__call__", 0, error)
    with pytest.raises(MemoryError, match=r"Lower `batch` \(now 4\)"):
        train([recipe], workspace)


def test_replacing_every_test_photo_changes_no_choice(tmp_path):
    def choices(folder, test_photo):
        class_folders(folder / "photos" / "train", classes=4)
        for kind, number in itertools.product(range(5), range(2)):
            save(folder / "photos" / "test" / f"class{kind}" / f"{number}.png", test_photo(kind, 50 + number))
        split, workspace = split_of(folder / "photos", how="published"), workspace_in(folder)
        fold, trials = inner_fold(split, 0), []
        for alpha in (0.01, 0.5):
            train([inner := recipe_of(fold, objective=LabelSmoothing(alpha))], workspace)
            evidence = outputs(inner, fold.test, workspace).logits.softmax(1)
            trials.append(arm(inner, fold.test, method="ls", alpha=alpha).trials(evidence))
        best = best_per_seed(metrics_table(pd.concat(trials)), "oscr", "method")
        recipe = recipe_of(split, objective=LabelSmoothing(best["alpha"].item()), epochs=4)
        threshold = from_run(recipe, workspace).card.threshold
        return set(split.test["digest"]), (best.to_dict(), threshold, result(recipe, workspace))

    first = choices(tmp_path / "first", tinted)
    second = choices(tmp_path / "second", lambda kind, number: picture(100 * kind + number + 77))
    assert first[0].isdisjoint(second[0])
    assert first[1] == second[1]
