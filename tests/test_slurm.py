"""A real one-node Slurm, started by tests/slurm.sh."""

import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from lib.engine import loop, slurm
from lib.engine.store import is_finished
from lib.system.workspace import Workspace
from lib.training import dispatch
from lib.training.dispatch import train, use_executor
from tests.arms import FAILING_LOSS, baseline, result, student_of, with_loss
from tests.manual import own_methods

SCRIPT = Path(__file__).with_name("slurm.sh")
CPU, CUDA = torch.device("cpu"), torch.device("cuda")
# A job's first life hangs in its fourth epoch, and its second in its seventh. An epoch is two steps.
HANGING_LOSS = """
import os, pathlib, time
import torch
from lib.engine import loop

loop.CHECKPOINT_SECONDS = 0
steps = []

def loss(logits, labels):
    if job := os.environ.get("SLURM_JOB_ID"):
        life = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        steps.append(life)
        pathlib.Path(os.environ["STEPS"], f"life{life}").write_text(str(len(steps)))
        if life < 2 and len(steps) == 7:
            pathlib.Path(os.environ["STEPS"], f"hung{life}-{job}").touch()
            for _ in range(3000):
                time.sleep(0.1)
    return torch.nn.functional.cross_entropy(2 * logits, labels)
"""


@pytest.fixture(scope="module")
def cluster():
    if not shutil.which("slurmd", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("needs slurm-wlm and munge")
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:  # pytest's paths are too long for a socket
        try:
            status = subprocess.run([SCRIPT, "start", folder]).returncode
            if status == 3:
                pytest.skip("the host's name does not resolve to loopback")
            assert status == 0
            yield f"{folder}/slurm.conf"
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)


@pytest.fixture
def workspace(cluster, monkeypatch, tmp_path):
    settings = {"SLURM_CONF": cluster, "STEPS": tmp_path, "OMP_NUM_THREADS": torch.get_num_threads()}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(dispatch, "_chosen", None)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", loop.CHECKPOINT_SECONDS)
    return Workspace(tmp_path / "the runs", CPU)


def hung_job(folder, life, training):
    while not (notes := list(folder.glob(f"hung{life}-*"))):
        assert not training.done(), training.exception()
        time.sleep(0.1)
    return notes[0].name.partition("-")[2]


@pytest.fixture
def own(tmp_path):
    with own_methods(baseline().change(epochs=8, steps=2), tmp_path) as recipe:
        yield recipe


def test_a_requeued_run_resumes_and_everything_equals_a_local_run(own, workspace, tmp_path):
    hanging = with_loss(baseline().change(epochs=8, steps=2), HANGING_LOSS)
    broken, local = with_loss(hanging, FAILING_LOSS), Workspace(tmp_path / "local", CPU)
    train([hanging, own], local)

    use_executor("slurm", partition="local", time="1:00:00")
    with ThreadPoolExecutor() as pool:
        training = pool.submit(train, [hanging, own, student_of(broken)], workspace)
        subprocess.run(["scontrol", "requeue", hung_job(tmp_path, 0, training)], check=True)  # as in a pre-emption
        subprocess.run(["scancel", "--signal=USR2", hung_job(tmp_path, 1, training)], check=True)  # at the time limit
        with pytest.raises(ValueError, match=r"(?s)2 of 5 runs failed.*This loss is broken.*Not started"):
            training.result()

    assert [(tmp_path / f"life{life}").read_text() for life in range(3)] == ["7", "7", "4"]
    for recipe in (hanging, own):
        assert result(recipe, workspace) == result(recipe, local)
    (log,) = (path.read_bytes() for path in workspace.runs.glob(f"slurm/{own.key[:8]}-*/*.out"))
    assert b"0/16" in log and b"\r" not in log


def test_a_job_that_vanishes_is_named(workspace, monkeypatch):
    monkeypatch.setattr(slurm, "DISK_LAG_SECONDS", 0)
    use_executor("slurm", hold=True)
    with ThreadPoolExecutor() as pool:
        training = pool.submit(train, [baseline()], workspace)
        while not (held := subprocess.check_output(["squeue", "-h", "-t", "PENDING", "-o", "%i"], text=True).split()):
            assert not training.done(), training.exception()
        subprocess.run(["scancel", *held], check=True)
        with pytest.raises(RuntimeError, match=f"seed 0: Slurm job {held[0]} ended without a result"):
            training.result()
    assert not is_finished(baseline(), workspace)


def test_an_interrupt_cancels_the_jobs(workspace, monkeypatch):
    def interrupt():
        assert subprocess.check_output(["squeue", "-h", "-t", "PENDING"]).count(b"\n") == 2
        raise KeyboardInterrupt

    monkeypatch.setattr(slurm, "_queue", interrupt)
    use_executor("slurm", hold=True)
    with pytest.raises(KeyboardInterrupt):
        train([student_of(baseline())], workspace)
    assert not subprocess.check_output(["squeue", "-h", "-t", "PENDING"])


def test_a_refusal_gives_slurms_reason(workspace):
    use_executor("slurm", partition="absent")
    with pytest.raises(ValueError, match="(?s)Slurm refused.*invalid partition"):
        train([baseline()], workspace)


@pytest.mark.parametrize(
    ("given", "here", "there", "added"),
    [
        ({}, CPU, CPU, {}),
        ({}, CUDA, CUDA, {"gpus_per_node": 1, "cpus_per_task": 8}),
        ({"gres": "gpu:a100:1"}, CPU, CUDA, {"gres": "gpu:a100:1", "cpus_per_task": 8}),
        (
            {"gpus": "1", "cpus-per-gpu": "4", "exclusive": ""},
            CPU,
            CUDA,
            {"gpus": "1", "cpus_per_gpu": "4", "exclusive": True},
        ),
    ],
)
def test_jobs_train_on_a_gpu_when_they_ask_for_one(given, here, there, added):
    assert slurm.sbatch_options(given, here) == (slurm.DEFAULTS | added, there)
