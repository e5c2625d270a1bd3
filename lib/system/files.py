"""Where notebooks, results and caches live, and how a file is written so that a crash never leaves half of it."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
CHECKOUT = PACKAGE.parent if (PACKAGE.parent / "pyproject.toml").exists() else None
SHIPPED_NOTEBOOKS = (CHECKOUT or PACKAGE) / "notebooks"
_REFUSALS = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR, errno.EEXIST)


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


def _setting_of(folder: Path) -> str:
    if (runs := os.environ.get("CARSTUDY_RUNS")) and folder.is_relative_to(Path(runs).expanduser().absolute()):
        return "CARSTUDY_RUNS"
    with suppress(ImportError):
        if folder.is_relative_to(cache_home()):
            return "CARSTUDY_CACHE"
    return "`out` or --out" + (" (CARSTUDY_RUNS moves the runs alone)" if "runs" in folder.parts else "")


@contextmanager
def writing_to(folder: Path, setting: str = "") -> Iterator[None]:
    """A file system's refusal of `folder` then names it, and the setting that moves it. Other errors pass."""
    try:
        yield
    except OSError as error:
        folder, refused = folder.absolute(), Path(str(error.filename or folder)).absolute()
        if error.errno not in _REFUSALS or not (refused.is_relative_to(folder) or folder.is_relative_to(refused)):
            raise
        advice = f"Choose another folder with {setting or _setting_of(folder)}."
        raise type(error)(f"Cannot write to {folder}: {error.strerror}. {advice}") from error


def require_writable(folder: Path) -> None:
    """Refuse now what would be refused after long work. It leaves nothing behind, not even `folder`."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    with atomic(probe := nearest / f".{uuid.uuid4().hex}.partial", _setting_of(folder.absolute())) as scratch:
        scratch.write_bytes(b"A full disk still takes an empty file.")
    probe.unlink()


@contextmanager
def atomic(target: Path, setting: str = "") -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `target` only if the block succeeds."""
    with writing_to(target.parent, setting):
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            yield scratch
            if scratch.is_dir() and target.is_dir():
                target.rmdir()  # Windows renames onto no folder, not even an empty one
            os.replace(scratch, target)
        finally:
            if scratch.is_dir():
                shutil.rmtree(scratch)
            scratch.unlink(missing_ok=True)
