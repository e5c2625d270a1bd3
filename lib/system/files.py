"""Where notebooks, results and caches live, and how a file is written so that a crash never leaves half of it."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
CHECKOUT = PACKAGE.parent if (PACKAGE.parent / "pyproject.toml").exists() else None
SHIPPED_NOTEBOOKS = (CHECKOUT or PACKAGE) / "notebooks"


def project_folder() -> Path:
    """The checkout, or for an installed package the folder that the user works in."""
    here = Path.cwd()
    # JupyterLab starts a kernel in its notebook's folder, one below where `carstudy` was called.
    return CHECKOUT or (here.parent if here.name == "notebooks" else here)


def default_out() -> Path:
    return project_folder() / "results" / "local"


def notebook_file(name: str) -> Path:
    """A file of the notebooks folder: the user's own copy if there is one, or else the shipped one."""
    own = project_folder() / "notebooks" / name
    return own if own.exists() else SHIPPED_NOTEBOOKS / name


def cache_home() -> Path:
    """The folder of everything that can be computed again: `CARSTUDY_CACHE`, or the user's cache folder."""
    if given := os.environ.get("CARSTUDY_CACHE"):
        return Path(given).expanduser().absolute()
    from platformdirs import user_cache_path  # it comes with Jupyter, which a bare GPU machine lacks

    return user_cache_path("carstudy")


def is_dry_run() -> bool:
    """Whether `carstudy run --dry-run` started this process, which then trains nothing and writes no result."""
    return os.environ.get("CARSTUDY_DRY_RUN") == "1"


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        os.replace(scratch, target)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)
