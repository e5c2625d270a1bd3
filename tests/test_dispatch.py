import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from torch.nn.functional import cross_entropy

from lib.engine import workers
from lib.engine.classification import Classification
from lib.engine.store import is_finished
from lib.system.workspace import Workspace
from lib.training import dispatch
from lib.training.dispatch import DryRunStop, in_training_order, train, use_executor
from tests.arms import FAILING_LOSS, NOTING_LOSS, baseline, result, student_of, with_loss

CPU = torch.device("cpu")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    for name in ("CARSTUDY_EXECUTOR", "CARSTUDY_PER_GPU", "CARSTUDY_SLURM"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("STEPS", str(tmp_path / "steps"))
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    return Workspace(tmp_path / "runs", CPU)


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
    assert "<own loss>" in raised.value.__notes__[0]
    assert is_finished(plain, workspace)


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


def test_workers_give_the_inline_results_and_outlive_failures(plain, workspace, tmp_path):
    @dataclass(frozen=True)
    class DefinedInANotebook(Classification):
        def criterion(self, recipe, workspace):
            return lambda logits, labels: cross_entropy(logits / 2, labels)

    teacher = with_loss(plain, NOTING_LOSS)
    good = [student_of(teacher), teacher, plain.change(objective=DefinedInANotebook())]
    dying = with_loss(plain, "import os\ndef loss(logits, labels): os._exit(9)")
    use_executor("gpus", per_gpu=2)
    with pytest.raises((RuntimeError, ValueError), match="(?s)3 of 6 runs failed.*died with status 9") as raised:
        train([student_of(dying), *good, with_loss(plain, FAILING_LOSS)], workspace)
    assert "This loss is broken." in str(raised.value)
    (worker,) = set(map(int, (tmp_path / "steps").read_text().split()))
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)

    use_executor("inline")
    train(good, local := Workspace(tmp_path / "local", CPU))
    for recipe in good:
        assert result(recipe, workspace) == result(recipe, local)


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
