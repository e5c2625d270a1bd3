import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from lib.engine import tally, workers
from lib.engine.store import is_finished
from lib.engine.tally import Note, Tally
from lib.system import processes
from lib.system.files import PACKAGE
from lib.system.workspace import Workspace
from lib.training import dispatch
from lib.training.dispatch import DryRunStop, in_training_order, train, use_executor
from tests.arms import FAILING_LOSS, NOTING_LOSS, baseline, result, student_of, with_loss
from tests.manual import own_methods
from tests.toy_notebooks import wait_until_ended

CPU = torch.device("cpu")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    for name in ("CARSTUDY_EXECUTOR", "CARSTUDY_PER_GPU", "CARSTUDY_SLURM"):
        monkeypatch.setenv(name, "")
    monkeypatch.setattr(dispatch, "_chosen", None)
    monkeypatch.setenv("STEPS", str(tmp_path / "steps"))
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    return Workspace(tmp_path / "runs", CPU)


@pytest.fixture
def lines(monkeypatch):
    """All that the bars show."""
    monkeypatch.setattr(tally, "TICK_SECONDS", 0.01)
    shown = []
    bar = processes.line_bar(shown.append, 0)
    monkeypatch.setattr(processes, "_chosen_bar", lambda items, **more: bar(items, **more | {"mininterval": 0}))
    return shown


@pytest.fixture(scope="module")
def plain():
    return baseline().change(epochs=2, steps=3)


def test_teachers_come_first_and_duplicates_once(plain):
    student = student_of(plain)
    ordered = in_training_order([student_of(student), plain.change(), student])
    assert [recipe.key for recipe in ordered] == [plain.key, student.key, student_of(student).key]


def test_a_failure_stops_only_its_students_and_is_named(plain, workspace):
    broken = with_loss(plain, FAILING_LOSS)
    with pytest.raises(ValueError) as raised:
        train([student_of(broken), broken.change(seed=1), plain], workspace)
    assert str(raised.value).splitlines() == [
        "3 of 4 runs failed.",
        f"{broken}; {broken.change(seed=1)}: This loss is broken.",
        f"{student_of(broken)}: Not started, because it needs {broken}.",
    ]
    assert FAILING_LOSS in raised.value.__notes__[0]
    assert is_finished(plain, workspace)


def test_watch_sees_each_step_and_one_bar_counts_them_all(plain, workspace, lines):
    seen = []

    def watch(recipe, progress):
        seen.append((recipe, progress.step, progress.steps, len(progress.history)))
        if progress.step == 1:
            wait_for_line(lines, "1/16 steps" if recipe is plain else "7/16 steps")

    train([plain, longer := plain.change(steps=5), plain], workspace, watch)
    # An epoch's last step is seen again with that epoch's row.
    steps_and_rows = [(1, 0), (2, 0), (3, 0), (3, 1), (4, 1), (5, 1), (6, 1), (6, 2)]
    assert seen[:8] == [(plain, step, 6, rows) for step, rows in steps_and_rows] and seen[-1] == (longer, 10, 10, 2)
    assert all(line.startswith("2 runs to train") for line in lines if "/16" in line) and lines[-1] == ""
    assert not list(workspace.runs.rglob("*.progress"))


def wait_for_line(lines, text):
    for _ in range(6000):
        if any(text in line for line in lines):
            return
        time.sleep(0.01)
    raise AssertionError(f"No bar showed {text!r}.")


def test_the_bar_shows_a_workers_steps_and_its_other_bars(plain, workspace, lines, tmp_path):
    # Each file lets the worker go on, once the bar has shown where it stands.
    source = f"""
import os, time, torch
from lib.system.processes import progress_bar
calls = []

def loss(logits, labels):
    calls.append(progress_bar(desc="Preparing", total=1, delay=0) if not calls else None)
    while len(calls) < 3 and not os.path.exists(os.path.join({str(tmp_path)!r}, str(len(calls)))):
        time.sleep(0.01)
    return torch.nn.functional.cross_entropy(logits, labels)
"""
    use_executor("gpus")
    with ThreadPoolExecutor() as pool:
        training = pool.submit(train, [with_loss(plain, source)], workspace)
        try:
            wait_for_line(lines, ", Preparing")
            (tmp_path / "1").touch()
            wait_for_line(lines, "1/6 steps")
        finally:
            for name in "12":
                (tmp_path / name).touch()
        training.result()


def test_the_time_left_goes_by_the_steps_taken_now(plain, workspace, monkeypatch):
    recipes = [plain.change(epochs=10, steps=10, seed=seed) for seed in range(3)]
    (workspace.runs / "unfinished").mkdir(parents=True)
    counting = Tally(recipes, workspace)

    def line_at(seconds, step):
        monkeypatch.setattr(tally, "time", SimpleNamespace(monotonic=lambda: seconds))
        Note(recipes[0], workspace).write(str(step))
        counting.redraw()
        return str(counting.bar)

    assert "3 runs to train" in line_at(0, "") and "left" not in line_at(7200, 51)  # a queue, and then a checkpoint
    assert "60/300 steps" in line_at(7218, 60) and "about 08:00 left" in line_at(7218, 60)
    counting.failed[recipes[1]] = True
    assert "about 04:40 left, 1 failed" in line_at(7218, 60)


def test_a_store_that_refuses_is_named_with_its_setting(plain, workspace, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("CARSTUDY_RUNS", str(workspace.runs))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="Cannot write to .*runs: No space left.*CARSTUDY_RUNS"):
        train([plain], workspace)
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match="^Cannot write to .*CARSTUDY_RUNS"):
        train([plain], workspace, lambda *_: pytest.fail("It trained first."))


def test_the_environment_gives_the_default_executor_and_is_never_changed(workspace, monkeypatch):
    monkeypatch.setattr(dispatch, "on_workers", lambda recipes, workspace, per_gpu: [per_gpu])
    monkeypatch.setenv("CARSTUDY_EXECUTOR", "gpus")
    monkeypatch.setenv("CARSTUDY_PER_GPU", "3")
    assert list(dispatch._executed([], workspace)) == [3]
    before = dict(os.environ)
    use_executor("gpus", per_gpu=2)
    assert list(dispatch._executed([], workspace)) == [2] and dict(os.environ) == before


def test_a_dry_run_lists_and_trains_nothing(plain, workspace, monkeypatch, capsys):
    student = student_of(plain)
    train([plain], workspace)
    before = sorted(workspace.runs.rglob("*"))
    monkeypatch.setenv("CARSTUDY_DRY_RUN", "1")
    train([plain], workspace)
    with pytest.raises(DryRunStop):
        train([student], workspace)
    listed = capsys.readouterr().out.splitlines()
    assert listed[1:] == [f"stored    {plain.key[:8]}  {plain}", f"to train  {student.key[:8]}  {student}"]
    assert sorted(workspace.runs.rglob("*")) == before


@pytest.fixture
def with_own_code(plain, tmp_path):
    with own_methods(plain, tmp_path) as recipe:
        yield recipe


def test_workers_give_the_inline_results_and_outlive_failures(plain, with_own_code, workspace, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "__init__.py").write_text("raise ValueError('This is not the kit.')")
    monkeypatch.chdir(tmp_path)

    teacher = with_loss(plain, NOTING_LOSS)
    good = [student_of(teacher), teacher, with_own_code]
    dying = with_loss(plain, "import os\ndef loss(logits, labels): os._exit(9)")
    use_executor("gpus", per_gpu=2)
    with pytest.raises((RuntimeError, ValueError), match="(?s)3 of 7 runs failed.*died with status 9") as raised:
        train([student_of(dying), *good, with_loss(plain, FAILING_LOSS)], workspace)
    assert "This loss is broken." in str(raised.value)
    (worker,) = set(map(int, (tmp_path / "steps").read_text().split()))
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)

    use_executor("inline")
    train(good, local := Workspace(tmp_path / "local", CPU))
    for recipe in good:
        assert result(recipe, workspace) == result(recipe, local)


def test_no_worker_outlives_a_killed_parent(workspace, tmp_path):
    loss = "import os, time\ndef loss(logits, labels): print(os.getpid(), flush=True); time.sleep(600)"
    script = f"""
from tests.test_dispatch import *
use_executor("gpus")
train([with_loss(baseline(), {loss!r})], Workspace(Path({str(tmp_path)!r}), CPU))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=PACKAGE.parent, stderr=subprocess.PIPE) as parent:
        worker = psutil.Process(int(next(line for line in parent.stderr if line.strip().isdigit())))
        parent.kill()
    wait_until_ended(worker)


def test_two_processes_that_want_one_run_train_it_once(plain, workspace, tmp_path):
    # The first holds its run open until the second has its order too, which unpickles the marker.
    class Marker:
        def __reduce__(self):
            return exec, (f"import os; open(os.path.join({str(tmp_path)!r}, f'has-{{os.getpid()}}'), 'w').close()",)

    meeting = f"import glob, time\nwhile len(glob.glob({str(tmp_path / 'has-*')!r})) < 2: time.sleep(0.05)\n"
    recipe = with_loss(plain, meeting + NOTING_LOSS)
    recipe.__dict__["marker"] = Marker()
    use_executor("gpus", per_gpu=2)
    with ThreadPoolExecutor() as pool:
        list(pool.map(train, [[recipe]] * 2, [workspace] * 2))
    assert len((tmp_path / "steps").read_text().split()) == 6


@pytest.mark.parametrize(
    ("visible", "device", "names"),
    [("", "cuda", ["0", "1"]), ("5,7", "cuda", ["5", "7"]), ("5,7", "cuda:1", ["7"]), ("5,7", "cpu", [""])],
)
def test_several_visible_gpus_are_used_unasked(visible, device, names, workspace, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(dispatch, "on_workers", lambda *_: ["spread"])
    assert workers.cards(torch.device(device)) == names
    spread = list(dispatch._executed([], Workspace(workspace.runs, torch.device(device))))
    assert spread == (["spread"] if len(names) > 1 else [])


@pytest.mark.gpu
def test_runs_share_a_gpu(plain, workspace):
    use_executor("gpus", per_gpu=2)
    recipes = [student_of(plain), plain.change(seed=1)]
    train(recipes, Workspace(workspace.runs, torch.device("cuda")))
    assert all(is_finished(recipe, workspace) for recipe in recipes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"name": "gpu"}, "no executor"), ({"per_gpu": 0}, "whole number"), ({"partition": "a"}, "needs the executor")],
)
def test_a_wrong_executor_is_refused(settings, message, workspace):
    with pytest.raises(ValueError, match=message):
        use_executor(**settings)
