"""Runs on disk. A finished run is a folder named by its key, which appears whole or not at all."""

import json
import os
import shutil
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from filelock import FileLock
from safetensors.torch import load_file, save
from torch import Tensor, nn

from lib.files import atomic
from lib.keys import describe, file_key, seed_of
from lib.training.loop import fit
from lib.training.recipe import Recipe
from lib.workspace import Workspace

RUN_FORMAT = 1


@dataclass(frozen=True)
class StoredRun:
    folder: Path

    @cached_property
    def record(self) -> dict[str, Any]:
        """The format, name, resolved recipe, classes, history and best epoch."""
        try:
            record = json.loads((self.folder / "run.json").read_bytes())
        except ValueError as error:
            raise self._damaged() from error
        if record["format"] > RUN_FORMAT:
            raise ValueError(f"{self.folder} has run format {record['format']}. Upgrade carstudy to open it.")
        return record

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self.record["history"])

    def weights(self) -> dict[str, Tensor]:
        path = self.folder / "weights.safetensors"
        if file_key(path) != self.record["weights_checksum"]:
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
    return network.to(workspace.device).eval()


def train_one(recipe: Recipe, workspace: Workspace) -> None:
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
                feeds = recipe.objective.feeds(recipe, workspace)
                torch.manual_seed(seed_of(recipe.seed, "start"))
                task = recipe.objective.task(recipe, workspace)
                weights, history = fit(task, *feeds, recipe.schedule, recipe.seed, workspace.device, checkpoint)
        except torch.OutOfMemoryError as error:
            raise MemoryError(
                f"{workspace.device} has too little memory for {recipe}. Lower `batch` (now {recipe.schedule.batch}) "
                f"or `size` (now {recipe.pixels.size}), as in `-p overrides '{{batch: 16}}'`, or use a smaller backbone."
            ) from error
        facts = {"device": workspace.device.type, "seconds": round(time.monotonic() - started, 1)}
        _write(stored_run(recipe, workspace).folder, recipe, weights, history, facts)
        shutil.rmtree(checkpoint.parent, ignore_errors=True)


def _write(
    folder: Path, recipe: Recipe, weights: dict[str, Tensor], history: list[dict[str, float]], facts: dict[str, Any]
) -> None:
    with atomic(folder) as scratch:
        scratch.mkdir()
        weights_path = scratch / "weights.safetensors"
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
        _write_durably(scratch / "run.json", json.dumps(record, indent=1).encode())


def _write_durably(path: Path, content: bytes) -> None:
    """The bytes must be on the disk before the rename says that the run is finished."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
