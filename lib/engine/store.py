"""Runs on disk. A finished run is a folder named by its key, which appears whole or not at all."""

import json
import math
import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from filelock import FileLock
from safetensors.torch import load_file, save
from torch import Tensor, nn

from lib.data.views import NetworkStep
from lib.engine.loader import Side
from lib.engine.loop import Progress, Stepper, train_loop
from lib.engine.method import Learner
from lib.engine.recipe import Recipe
from lib.models.arithmetic import half_type
from lib.system.keys import describe, file_key, seed_of
from lib.system.workspace import Workspace

RUN_FORMAT = 1
TENSORBOARD_SECONDS = 60


@dataclass(frozen=True)
class StoredRun:
    folder: Path

    @cached_property
    def record(self) -> dict[str, Any]:
        """The format, name, resolved recipe, classes, history and best epoch."""
        try:
            record = json.loads((self.folder / "run.json").read_bytes())
            newer = record["format"] > RUN_FORMAT
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            if not self.folder.exists():
                raise FileNotFoundError(f"There is no run in {self.folder}. Train its recipe first.") from error
            raise self._damaged() from error
        if newer:
            raise ValueError(f"{self.folder} has run format {record['format']}. Upgrade carstudy to open it.")
        return record

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self.record["history"])

    def weights(self) -> dict[str, Tensor]:
        path, checksum = self.folder / "weights.safetensors", self.record.get("weights_checksum")
        if not path.is_file() or file_key(path) != checksum:
            raise self._damaged()
        return load_file(path)

    def _damaged(self) -> ValueError:
        return ValueError(f"The run in {self.folder} is damaged. Restore the folder, or delete it to train it again.")


def stored_run(recipe: Recipe, workspace: Workspace) -> StoredRun:
    return StoredRun(workspace.runs / recipe.key)


def stored_runs(runs: Path) -> list[StoredRun]:
    return [StoredRun(path.parent) for path in sorted(runs.glob("[!.]*/run.json"))]


def is_finished(recipe: Recipe, workspace: Workspace) -> bool:
    return stored_run(recipe, workspace).folder.exists()


def trained_network(recipe: Recipe, workspace: Workspace) -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # loading a teacher must not shift its student's random start
        network = recipe.objective.network(recipe)
    network.load_state_dict(stored_run(recipe, workspace).weights())
    return network.to(workspace.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


@dataclass(frozen=True)
class RunStep(NetworkStep):
    """A view's step through a finished run's network."""

    recipe: Recipe

    def variant(self, workspace: Workspace) -> Any:
        # On a GPU, or in another store, one recipe trains to other weights.
        checksum = stored_run(self.recipe, workspace).record["weights_checksum"]
        return checksum, str(half_type(workspace.device, self.recipe.objective.mixed(self.recipe)))


def _with_tensorboard(
    recipe: Recipe, workspace: Workspace, report: Callable[[Progress], None] | None
) -> Callable[[Progress], None]:
    """With the `tensorboard` extra, a run that lasts a minute also logs each epoch below `runs/tensorboard`."""
    due, logged = time.monotonic() + TENSORBOARD_SECONDS if find_spec("tensorboard") else math.inf, 0

    def each_step(progress: Progress) -> None:
        nonlocal logged
        if len(progress.history) > logged and time.monotonic() >= due:
            from torch.utils.tensorboard import SummaryWriter

            name = re.sub(r"[^\w.=-]+", "_", f"{recipe} {recipe.key[:8]}")
            with SummaryWriter(str(workspace.runs / "tensorboard" / name)) as writer:
                for row in progress.history[logged:]:
                    for term in list(row)[1:]:
                        writer.add_scalar(term, row[term], row["epoch"])
            logged = len(progress.history)
        if report:
            report(progress)

    return each_step


def train_one(recipe: Recipe, workspace: Workspace, report: Callable[[Progress], None] | None = None) -> None:
    """Train a recipe whose dependencies are finished, unless it is too. Other processes that want it wait."""
    unfinished = workspace.runs / "unfinished"
    unfinished.mkdir(parents=True, exist_ok=True)
    with FileLock(unfinished / f"{recipe.key}.lock"):
        if is_finished(recipe, workspace):
            return
        started, checkpoint = time.monotonic(), unfinished / recipe.key / "checkpoint.pt"
        for torn in checkpoint.parent.glob(".*.partial"):
            torn.unlink()
        try:
            with torch.random.fork_rng(devices=[]):
                train, val = (recipe.objective.batches(Side(recipe, workspace, training)) for training in (True, False))
                torch.manual_seed(seed_of(recipe.seed, "start"))
                stepper = Stepper(Learner(recipe, workspace), recipe.schedule, len(train), workspace.device)
                weights, history = train_loop(
                    stepper, train, val, recipe.seed, checkpoint, _with_tensorboard(recipe, workspace, report)
                )
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):  # as MPS says it
                raise
            raise MemoryError(
                f"{workspace.device} has too little memory for {recipe}. Lower `batch` (now {recipe.schedule.batch}) "
                f"or `size` (now {recipe.pixels.size}), as in `-p overrides '{{batch: 16}}'` or, for `fit`, "
                "`--set batch 16`. Or use a smaller backbone."
            ) from error
        facts = {"device": workspace.device.type, "seconds": round(time.monotonic() - started, 1)}
        # Written beside the checkpoint, so that the next attempt overwrites whatever a kill leaves of it.
        _write(checkpoint.parent / "run", recipe, weights, history, facts)
        os.replace(checkpoint.parent / "run", stored_run(recipe, workspace).folder)
        shutil.rmtree(checkpoint.parent, ignore_errors=True)


def _write(
    folder: Path, recipe: Recipe, weights: dict[str, Tensor], history: list[dict[str, float]], facts: dict[str, Any]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights_path = folder / "weights.safetensors"
    _write_durably(weights_path, save({name: value.cpu().contiguous() for name, value in weights.items()}))
    record = {
        "format": RUN_FORMAT,
        "name": str(recipe),
        "recipe": describe(recipe, whole=True),
        "classes": recipe.data.classes,
        "photos": {"train": len(recipe.data.train), "val": len(recipe.data.val)},
        "best_epoch": max(reversed(history), key=lambda row: row["validation"])["epoch"],
        "history": history,
        "weights_checksum": file_key(weights_path),
        **facts,
    }
    _write_durably(folder / "run.json", json.dumps(record, indent=1).encode())


def _write_durably(path: Path, content: bytes) -> None:
    """The bytes must be on the disk before the rename says that the run is finished."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
