"""Opening the notebooks in JupyterLab."""

import json
from pathlib import Path

START = "00_start.ipynb"
MESSAGE_BYTES = 128 * 2**20  # a widget's upload is one websocket message, and Tornado hangs up at 10 MiB


def lab_arguments(folder: Path, arguments: list[str]) -> list[str]:
    """The folder above is served, so that results can be opened too. The token is left as Jupyter sets it."""
    defaults = {
        ("--ip", "--ServerApp.ip"): "127.0.0.1",
        ("--notebook-dir", "--ServerApp.root_dir"): str(folder.parent),
        ("--LabApp.default_url",): f"/lab/tree/{folder.name}" + (f"/{START}" if (folder / START).exists() else ""),
        ("--ServerApp.tornado_settings",): json.dumps({"websocket_max_message_size": MESSAGE_BYTES}),
    }
    given = {argument.partition("=")[0] for argument in arguments}  # Jupyter refuses a setting that comes twice
    settings = [f"{names[0]}={value}" for names, value in defaults.items() if given.isdisjoint(names)]
    return [*({"--allow-root"} - given), *settings, *arguments]
