"""The one way to train: many recipes in, each missing run trained once, dependencies first."""

import builtins
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing

from tqdm.auto import tqdm

from lib.engine.attempt import Failure, Outcomes, attempt, orphaned
from lib.engine.recipe import Recipe
from lib.engine.store import is_finished
from lib.engine.workers import cards, on_workers
from lib.system.files import is_dry_run
from lib.system.workspace import Workspace

EXECUTORS = ("auto", "inline", "gpus", "slurm")


class DryRunStop(Exception):
    """A dry run has reached the first training, on whose results the rest of the notebook depends."""


def use_executor(name: str = "auto", per_gpu: int = 1, **slurm: str | int | bool) -> None:
    """Choose where runs train from now on, as in `use_executor("slurm", partition="gpu", gpus_per_node=1)`."""
    _check(name, str(per_gpu))
    if slurm and name != "slurm":
        raise ValueError(f"`{next(iter(slurm))}` is taken for an sbatch option, which needs the executor 'slurm'.")
    os.environ.update(CARSTUDY_EXECUTOR=name, CARSTUDY_PER_GPU=str(per_gpu), CARSTUDY_SLURM=json.dumps(slurm))


def _check(name: str, per_gpu: str) -> None:
    if name not in EXECUTORS:
        raise ValueError(f"There is no executor {name!r}. Choose from: {', '.join(EXECUTORS)}.")
    if not per_gpu.isdecimal() or int(per_gpu) < 1:
        raise ValueError(f"The number of runs that share a GPU must be a whole number from 1, not {per_gpu!r}.")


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


def train(recipes: Iterable[Recipe], workspace: Workspace) -> None:
    """Train what the store lacks. A run that fails stops only those that need it, and the error comes at the end.

    Taking the keys fetches every starting weight, so weights that cannot be had stop this before any training.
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
    failures = {}
    progress = tqdm(total=len(missing), desc="Training", unit="run", leave=False, delay=1)
    with progress, closing(_executed(missing, workspace)) as outcomes:
        for recipe, failure in outcomes:
            progress.update()
            if failure:
                failures[recipe] = failure
                progress.set_postfix(failed=len(failures))
    if failures:
        raise _error(failures, len(missing))


def _executed(missing: list[Recipe], workspace: Workspace) -> Outcomes:
    name, per_gpu = os.environ.get("CARSTUDY_EXECUTOR") or "auto", os.environ.get("CARSTUDY_PER_GPU") or "1"
    _check(name, per_gpu)
    if name == "slurm":
        from lib.engine.slurm import on_slurm  # submitit cannot be imported on Windows

        yield from on_slurm(missing, workspace, json.loads(os.environ.get("CARSTUDY_SLURM") or "{}"))
    elif name == "gpus" or (name == "auto" and len(cards(workspace.device)) * int(per_gpu) > 1):
        yield from on_workers(missing, workspace, int(per_gpu))
    else:
        for recipe in missing:
            yield recipe, orphaned(recipe, workspace) or attempt(recipe, workspace)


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
