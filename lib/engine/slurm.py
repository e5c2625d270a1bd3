"""Runs as Slurm jobs, through submitit. The run store and the caches must be on a disk that the nodes share."""

import json
import os
import pickle
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import submitit
import torch

from lib.engine.attempt import Failure, Outcomes, attempt, orphaned, packed
from lib.engine.recipe import Recipe
from lib.engine.store import is_finished
from lib.engine.tally import steps_of
from lib.system.keys import text_key
from lib.system.processes import progress_bar
from lib.system.workspace import Workspace

DEFAULTS = {"time": 240, "requeue": True, "kill_on_invalid_dep": "yes"}
GPU_DEFAULTS = {"cpus_per_task": 8}
MOST_REQUEUES = 50  # at the time limit; a job whose one epoch outlasts the limit would otherwise go round for ever
DISK_LAG_SECONDS = 60  # NFS may show a finished run this long after its job has left the queue
FAILURE_FILE = "failure.json"


@dataclass
class _Training(submitit.helpers.Checkpointable):
    """Shortly before its time limit it is queued again as it is, and the loop finds its own checkpoint."""

    order: bytes

    def __call__(self) -> None:
        recipe, workspace = pickle.loads(self.order)
        with progress_bar(desc=str(recipe), total=steps_of(recipe), unit="step", delay=0) as bar:
            failure = attempt(recipe, workspace, lambda _, progress: bar.update(progress.step - bar.n))
        if failure:
            (submitit.JobEnvironment().paths.folder / FAILURE_FILE).write_text(json.dumps(failure))
            raise SystemExit(failure.trace)  # Slurm must see the job fail, so that it calls off the students


def sbatch_options(given: dict[str, Any], device: torch.device) -> tuple[dict[str, Any], torch.device]:
    """The options with their defaults, and the jobs' device: a login node seldom has the GPU that they ask for."""
    options = {name.lstrip("-").replace("-", "_"): value if value != "" else True for name, value in given.items()}
    asked = any(name.startswith("gpus") for name in options) or "gpu" in str(options.get("gres", ""))
    if not asked and device.type != "cuda":
        return DEFAULTS | options, torch.device("cpu")
    cores = {} if "cpus_per_gpu" in options else GPU_DEFAULTS
    return DEFAULTS | cores | ({} if asked else {"gpus_per_node": 1}) | options, torch.device("cuda")


def _submit(recipe: Recipe, workspace: Workspace, options: dict[str, Any], after: list[str]) -> submitit.Job[None]:
    executor = submitit.SlurmExecutor(workspace.runs / "slurm" / f"{recipe.key[:8]}-%j", MOST_REQUEUES)
    executor.update_parameters(
        # One name for one run: a second job that wants it waits in the queue, and not for the lock on a GPU.
        job_name=f"carstudy-{recipe.key[:8]}-{text_key(str(workspace.runs))[:4]}",
        dependency=",".join(["singleton", *(f"afterok:{job}" for job in after)]),
        ntasks_per_node=1,
        stderr_to_stdout=True,
        wckey=None,
        # srun does not inherit the cores of sbatch in some versions of Slurm.
        setup=["export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}"],
        additional_parameters=options,
    )
    cluster = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
    try:
        with submitit.helpers.clean_env():  # the caller may be a job itself, whose settings must not be inherited
            os.environ.update(cluster)  # but these say which cluster, and the user's own defaults
            return executor.submit(_Training(packed(recipe, workspace)))
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"Slurm refused the job. Check its options {options}. {error}") from error


def _queue() -> dict[str, str] | None:
    """The state of each of the user's jobs, or None while the controller is silent. submitit's own way needs sacct."""
    command = ["squeue", "--me", "--all", "--noheader", "--format=%i %T %r"]
    listed = subprocess.run(command, capture_output=True, text=True)
    if listed.returncode:
        return None
    rows = (line.split(maxsplit=2) for line in listed.stdout.splitlines())
    return {job: f"waiting ({why})" if state == "PENDING" else state.lower() for job, state, why in rows}


def on_slurm(recipes: list[Recipe], workspace: Workspace, given: dict[str, Any]) -> Outcomes:
    """All jobs are queued at once, so they go on if the caller is killed. An interrupt cancels them."""
    if not shutil.which("sbatch"):
        raise FileNotFoundError("The executor 'slurm' needs `sbatch`. Run this on the cluster, or choose another.")
    options, device = sbatch_options(given, workspace.device)
    jobs: dict[str, submitit.Job[None]] = {}
    try:
        for recipe in recipes:
            after = [jobs[teacher.key].job_id for teacher in recipe.dependencies if teacher.key in jobs]
            jobs[recipe.key] = _submit(recipe, replace(workspace, device=device), options, after)
        yield from _awaited(recipes, jobs, workspace)
    except BaseException:
        if jobs:
            subprocess.run(["scancel", "--quiet", *(job.job_id for job in jobs.values())])
        raise


def _awaited(recipes: list[Recipe], jobs: dict[str, submitit.Job[None]], workspace: Workspace) -> Outcomes:
    unsettled, started = {recipe.key: recipe for recipe in recipes}, time.monotonic()
    left_at: dict[str, float] = {}
    with progress_bar(bar_format="{desc}", delay=0) as bar:
        while unsettled:
            time.sleep(min(0.5 + (time.monotonic() - started) / 30, 30))  # long waits go easy on the controller
            queue = _queue()
            for key, recipe in list(unsettled.items()):
                job, failure = jobs[key], None
                if not is_finished(recipe, workspace):
                    if any(dependency.key in unsettled for dependency in recipe.dependencies):
                        continue
                    failure = orphaned(recipe, workspace)
                    if not failure and queue is not None and job.job_id not in queue:
                        failure = _cause(job, time.monotonic() - left_at.setdefault(key, time.monotonic()))
                    if not failure:
                        continue
                del unsettled[key]
                yield recipe, failure
            states = Counter((queue or {}).get(jobs[key].job_id, "unknown") for key in unsettled)
            bar.set_description_str("Slurm jobs: " + ", ".join(f"{count} {state}" for state, count in states.items()))


def _cause(job: submitit.Job[None], gone_seconds: float) -> Failure | None:
    if (written := job.paths.folder / FAILURE_FILE).exists():
        return Failure(*json.loads(written.read_text()))
    if gone_seconds < DISK_LAG_SECONDS:
        return None
    return Failure(
        f"Slurm job {job.job_id} ended without a result: it was cancelled, ran out of memory (raise `mem`), or its "
        f"node cannot see these folders. Its log is {job.paths.stdout}"
    )
