"""What every executor does with a recipe, here or in another process, and what it reports back."""

import threading
import traceback
from collections.abc import Callable, Generator
from typing import NamedTuple

import cloudpickle

from lib.engine.loop import Progress
from lib.engine.recipe import Recipe
from lib.engine.store import is_finished, train_one
from lib.engine.tally import Note
from lib.system.files import writing_to
from lib.system.own_code import own_code_by_value
from lib.system.workspace import Workspace

_EXPLAINED = (ValueError, FileNotFoundError, OSError, MemoryError, FloatingPointError)
_packing = threading.Lock()  # cloudpickle has one list of what travels by value for the whole process


class Failure(NamedTuple):
    """Text only: it crosses processes, and a kept exception would hold on to its run's GPU memory."""

    message: str
    kind: str = "RuntimeError"  # the name of a built-in exception
    trace: str = ""


Outcomes = Generator[tuple[Recipe, Failure | None], None, None]
Watch = Callable[[Recipe, Progress], object]


def packed(recipe: Recipe, workspace: Workspace) -> bytes:
    """The arguments of `attempt` for another process, with the very code of the user's that was keyed."""
    with _packing, own_code_by_value():
        return cloudpickle.dumps((recipe, workspace))


def attempt(recipe: Recipe, workspace: Workspace, watch: Watch | None = None) -> Failure | None:
    note = Note(recipe, workspace)

    def report(progress: Progress) -> None:
        note.step(progress.step)
        if watch:
            watch(recipe, progress)

    try:
        with writing_to(workspace.runs):
            train_one(recipe, workspace, report)
    except _EXPLAINED as error:
        kind = next(kind for kind in _EXPLAINED if isinstance(error, kind))
        return Failure(str(error) or kind.__name__, kind.__name__, traceback.format_exc())
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", trace=traceback.format_exc())
    return None


def orphaned(recipe: Recipe, workspace: Workspace) -> Failure | None:
    """The failure of a recipe whose dependencies have had their turn, if one of them left no run."""
    lacking = [dependency for dependency in recipe.dependencies if not is_finished(dependency, workspace)]
    return Failure(f"Not started, because it needs {lacking[0]}.") if lacking else None
