"""Where and on what work happens. None of this counts in a run's key."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import torch

from lib.system.devices import pick_device
from lib.system.files import cache_home, default_out


@dataclass(frozen=True)
class Workspace:
    runs: Path
    device: torch.device
    cache: Path = field(default_factory=cache_home)

    @classmethod
    def at(cls, out: str | Path = "", device: str = "auto") -> "Workspace":
        """Runs are stored in `<out>/runs`, or in `CARSTUDY_RUNS` so that several result folders share them."""
        runs = os.environ.get("CARSTUDY_RUNS") or Path(out or default_out()) / "runs"
        return cls(Path(runs).expanduser().absolute(), pick_device(device))
