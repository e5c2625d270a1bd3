"""The stored runs, in words."""

from datetime import datetime
from pathlib import Path

from lib.engine.store import StoredRun, stored_runs
from lib.system.workspace import Workspace


def _in_words(run: StoredRun) -> str:
    try:
        record = run.record
    except ValueError as error:  # one damaged run must not hide the others
        return str(error)
    model, (height, width) = record["recipe"]["model"], record["recipe"]["pixels"]["size"]
    tuned = {None: "", 0: ", the head alone"}.get(model["tuned"], f", the last {model['tuned']} blocks")
    best, made = record["history"][record["best_epoch"] - 1], datetime.fromtimestamp(run.folder.stat().st_mtime)
    return (
        f"{run.folder.name}  {record['name']}\n"
        f"    {record['photos']['train']:,} photos of {len(record['classes'])} classes at {height}×{width}{tuned}; "
        f"epoch {best['epoch']} of {len(record['history'])} was the best, with a validation figure of "
        f"{best['validation']:.3g}; {record['seconds']:g} s on {record['device']}, {made:%Y-%m-%d %H:%M}"
    )


def describe_runs(folder: str) -> str:
    """`folder` is a results folder, or a folder of runs. The newest comes last."""
    given = Path(folder).expanduser()
    held = [place for place in (given, given / "runs") if folder and stored_runs(place)]
    place = held[0] if held else Workspace.at(folder, "cpu").runs
    if not (runs := sorted(stored_runs(place), key=lambda run: run.folder.stat().st_mtime)):
        raise FileNotFoundError(f"There is no stored run in {place}. Give the results folder of a `carstudy run`.")
    return "\n".join([*map(_in_words, runs), f"{len(runs)} run{'s' * (len(runs) > 1)} in {place}"])
