"""Run as a notebook's last cell: moves every control of every explorer, and times each redraw in the kernel."""

import gc
import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

from benchmarks.measuring import seconds
from lib.show.explorer import Explorer

SHARES = (1, 0, 0.25, 0.75, 0.5)


def _values(control: widgets.Widget, photo: Path) -> tuple[str, list[Any]]:
    """The trait to set, and what to set it to in turn."""
    if isinstance(control, widgets.FileUpload):
        content = memoryview(photo.read_bytes())
        file = {"name": photo.name, "type": "image/jpeg", "size": len(content), "content": content}
        return "value", [(), (file | {"last_modified": datetime.now(UTC)},)]
    if isinstance(control, widgets.Text):
        return "value", ["s", "seed 0", "nothing matches this", ""]
    if control.has_trait("options"):
        return "index", [round(share * (len(control.options) - 1)) for share in SHARES if control.options]
    if control.has_trait("max"):
        return "value", np.interp(SHARES, (0, 1), (control.min, control.max)).astype(type(control.value)).tolist()
    if isinstance(control.value, bool):
        return "value", [not control.value, control.value]
    raise ValueError(f"No values are known for a {type(control).__name__}. Add some to {__name__}.")


def redraws(explorer: Explorer, photo: Path) -> Iterator[tuple[float, str]]:
    """Seconds and control for each change. The second round moves the controls with the upload in place."""
    for name, control in 2 * list(explorer.controls.items()):
        trait, values = _values(control, photo)
        for value in values:
            if getattr(control, trait) != value:
                yield seconds(setattr, control, trait, value), name


def report(photo: str, file: str) -> None:
    started = time.perf_counter()
    # A notebook shows an explorer without naming it.
    explorers = [item for item in gc.get_objects() if issubclass(type(item), Explorer)]
    changes = [change for explorer in explorers for change in redraws(explorer, Path(photo))]
    Path(file).write_text(json.dumps({"changes": changes, "seconds": time.perf_counter() - started}))
