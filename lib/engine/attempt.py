"""What every executor does with a recipe, and what it reports back."""

import traceback
from collections.abc import Generator
from typing import NamedTuple

from lib.engine.recipe import Recipe
from lib.engine.store import is_finished, train_one
from lib.system.workspace import Workspace

_EXPLAINED = (ValueError, FileNotFoundError, OSError, MemoryError, FloatingPointError)


class Failure(NamedTuple):
    """Text only: it crosses processes, and a kept exception would hold on to its run's GPU memory."""

    message: str
    kind: str = "RuntimeError"  # the name of a built-in exception
    trace: str = ""


Outcomes = Generator[tuple[Recipe, Failure | None], None, None]


def attempt(recipe: Recipe, workspace: Workspace) -> Failure | None:
    try:
        train_one(recipe, workspace)
    except _EXPLAINED as error:
        kind = next(kind for kind in _EXPLAINED if isinstance(error, kind))
        return Failure(str(error) or kind.__name__, kind.__name__, traceback.format_exc())
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", trace=traceback.format_exc())
    return None


def orphaned(recipe: Recipe, workspace: Workspace) -> Failure | None:
    """The failure of a recipe whose dependencies have had their turn, if one of them left no run."""
    for dependency in recipe.dependencies:
        if not is_finished(dependency, workspace):
            return Failure(f"Not started, because it needs {dependency}.")
    return None
