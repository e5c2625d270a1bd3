"""The one way to train: many recipes in, each missing run trained once, dependencies first."""

import builtins
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from lib.engine.attempt import Failure, Outcomes, Watch, attempt, orphaned
from lib.engine.recipe import Recipe
from lib.engine.store import is_finished
from lib.engine.tally import Tally
from lib.engine.workers import cards, on_workers
from lib.system.files import is_dry_run, require_writable
from lib.system.hints import require_known
from lib.system.workspace import Workspace

EXECUTORS = ("auto", "inline", "gpus", "slurm")
_chosen: tuple[str, int, dict[str, Any]] | None = None


class DryRunStop(Exception):
    """A dry run has reached the first training, on whose results the rest of the notebook depends."""


def use_executor(name: str = "auto", per_gpu: int = 1, **slurm: str | int | bool) -> None:
    """Choose where runs train from now on, as in `use_executor("slurm", partition="gpu", gpus_per_node=1)`."""
    global _chosen
    if slurm and name != "slurm":
        raise ValueError(f"`{next(iter(slurm))}` is taken for an sbatch option, which needs the executor 'slurm'.")
    _chosen = _checked(name, str(per_gpu), slurm)


def _checked(name: str, per_gpu: str, slurm: dict[str, Any]) -> tuple[str, int, dict[str, Any]]:
    require_known([name], EXECUTORS, "There is no executor")
    if not per_gpu.isdecimal() or int(per_gpu) < 1:
        raise ValueError(f"The number of runs that share a GPU must be a whole number from 1, not {per_gpu!r}.")
    return name, int(per_gpu), slurm


def in_training_order(recipes: Iterable[Recipe]) -> list[Recipe]:
    """The recipes and all that they depend on, each once, teachers before students."""
    ordered: dict[str, Recipe] = {}

    def visit(recipe: Recipe) -> None:
        if recipe.key not in ordered:
            for dependency in recipe.dependencies:
                visit(dependency)
            ordered[recipe.key] = recipe

    for recipe in recipes:
        visit(recipe)
    return list(ordered.values())


def train(recipes: Iterable[Recipe], workspace: Workspace, watch: Watch | None = None) -> None:
    """Train what the store lacks. A run that fails stops only those that need it, and the error comes at the end.

    Taking the keys fetches every starting weight, so weights that cannot be had stop this before any training.
    `watch(recipe, progress)` is called after each step that is taken in this process.
    """
    ordered = in_training_order(recipes)
    missing = [recipe for recipe in ordered if not is_finished(recipe, workspace)]
    if is_dry_run():
        for recipe in ordered:
            print(f"{'to train' if recipe in missing else 'stored':<9} {recipe.key[:8]}  {recipe}")
        if missing:
            raise DryRunStop(f"{len(missing)} of {len(ordered)} runs would be trained next.")
    if not missing:
        return
    if outdated := next((recipe for recipe in missing if recipe.is_outdated()), None):
        raise ValueError(
            f"The code of {outdated}, or a value or file that it reads, has changed since the recipe was made. "
            "Run the cell that makes it again."
        )
    require_writable(workspace.runs)
    failures, tally = {}, Tally(missing, workspace)
    tally.start()
    with closing(tally), closing(_executed(missing, workspace, watch)) as outcomes:
        for recipe, failure in outcomes:
            tally.failed[recipe] = bool(failure)
            if failure:
                failures[recipe] = failure
    if failures:
        raise _error(failures, len(missing))


def _executed(missing: list[Recipe], workspace: Workspace, watch: Watch | None = None) -> Outcomes:
    name, per_gpu, slurm = _chosen or _checked(
        os.environ.get("CARSTUDY_EXECUTOR") or "auto",
        os.environ.get("CARSTUDY_PER_GPU") or "1",
        json.loads(os.environ.get("CARSTUDY_SLURM") or "{}"),
    )
    if name == "slurm":
        from lib.engine.slurm import on_slurm  # submitit cannot be imported on Windows

        yield from on_slurm(missing, workspace, slurm)
    elif name == "gpus" or (name == "auto" and len(cards(workspace.device)) * per_gpu > 1):
        yield from on_workers(missing, workspace, per_gpu)
    else:
        for recipe in missing:
            yield recipe, orphaned(recipe, workspace) or attempt(recipe, workspace, watch)


def _error(failures: dict[Recipe, Failure], wanted: int) -> Exception:
    """One error of the first failure's kind, which names every run and gives each cause once."""
    names = defaultdict(list)
    for recipe, failure in failures.items():
        names[failure.message].append(str(recipe))
    lines = [f"{'; '.join(runs)}: {message}" for message, runs in names.items()]
    if wanted > 1:
        lines.insert(0, f"{len(failures)} of {wanted} runs failed.")
    first = min(failures.values(), key=lambda failure: not failure.trace)
    error: Exception = getattr(builtins, first.kind)("\n".join(lines))
    error.add_note(first.trace)
    return error
