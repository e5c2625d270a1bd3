"""Opening the notebooks in JupyterLab."""

import shutil
import sys
from pathlib import Path

from lib.system.files import SHIPPED_NOTEBOOKS, atomic, project_folder


def own_notebooks() -> Path:
    """The user's notebooks folder, which gets a copy of each shipped file that it lacks."""
    folder = project_folder() / "notebooks"
    for shipped in SHIPPED_NOTEBOOKS.iterdir():
        if shipped.suffix in (".ipynb", ".yaml") and not (folder / shipped.name).exists():
            with atomic(folder / shipped.name) as scratch:
                shutil.copyfile(shipped, scratch)
    return folder


def lab_command(folder: Path, arguments: list[str]) -> list[str]:
    """The folder above is served, so that results can be opened too. The token is left as Jupyter sets it."""
    defaults = {
        ("--ip", "--ServerApp.ip"): "127.0.0.1",
        ("--notebook-dir", "--ServerApp.root_dir"): str(folder.parent),
        ("--LabApp.default_url",): f"/lab/tree/{folder.name}",
    }
    given = {argument.partition("=")[0] for argument in arguments}  # Jupyter refuses a setting that comes twice
    settings = [f"{names[0]}={value}" for names, value in defaults.items() if given.isdisjoint(names)]
    root = [] if "--allow-root" in given else ["--allow-root"]
    return [sys.executable, "-m", "jupyterlab", *root, *settings, *arguments]
