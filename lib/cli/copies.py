"""The user's copies of the shipped notebooks and YAML files, and what an upgrade does to them."""

import json
import sys
import zlib
from contextlib import suppress
from pathlib import Path

from lib.system.files import SHIPPED_NOTEBOOKS, atomic, project_folder

ORIGINS = ".carstudy.json"  # beside the copies: for each, the checksum of what was copied
# Version 0.1.0 wrote no such file.
FIRST_ORIGINS = {
    "01_data_tour.ipynb": "b50f1f6b",
    "02_label_smoothing.ipynb": "5e28c0a8",
    "03_alpha_sweep.ipynb": "9a44e681",
    "04_open_set_scores.ipynb": "f5d1a91a",
    "05_architectures.ipynb": "fa1013e2",
    "06_scaling.ipynb": "812b44dd",
    "07_hallucination.ipynb": "4de239c0",
    "08_parts.ipynb": "d0d8e1cd",
    "09_cross_domain.ipynb": "7ad8c97d",
    "10_open_set_surveillance.ipynb": "e9cfedf2",
    "11_results.ipynb": "8969cb39",
    "lin2018.yaml": "092f2b24",
    "the-papers.yaml": "5e02462d",
    "wolf2024.yaml": "43d06970",
}


def checksum(path: Path) -> str:
    """Of what a user edits. Running a notebook adds outputs, and often an empty last cell."""
    text = path.read_text("utf-8", "replace")
    with suppress(ValueError, KeyError, TypeError):
        text = "\0".join(filter(None, ("".join(cell["source"]) for cell in json.loads(text)["cells"])))
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _put(path: Path, content: bytes) -> None:
    with atomic(path, "`cd`, before this command") as scratch:
        scratch.write_bytes(content)


def _renew(own: Path) -> None:
    """Make `own` what is shipped under its name, if anything still is. Its outputs are not lost."""
    if own.exists() and b'"output_type"' in (old := own.read_bytes()):
        _put(kept := own.parent / "earlier" / f"{own.stem}-{zlib.crc32(old):08x}{own.suffix}", old)
        print(f"{own} was out of date. Your executed copy is now {kept}", file=sys.stderr)
    if (shipped := SHIPPED_NOTEBOOKS / own.name).exists():
        _put(own, shipped.read_bytes())
    else:
        own.unlink(missing_ok=True)


def renew_copies(add: bool) -> Path:
    """The user's notebooks folder, with no unedited copy out of date and, with `add`, none lacking."""
    folder, origins = project_folder() / "notebooks", dict(FIRST_ORIGINS)
    if folder == SHIPPED_NOTEBOOKS:
        return folder
    with suppress(OSError, ValueError, TypeError):
        origins |= json.loads((folder / ORIGINS).read_bytes())
    shipped = {path.name: checksum(path) for path in SHIPPED_NOTEBOOKS.iterdir() if path.suffix in (".ipynb", ".yaml")}
    before = dict(origins)
    for name in sorted(shipped.keys() | before.keys()):
        own, new, origin = folder / name, shipped.get(name), before.get(name)
        now = checksum(own) if own.exists() else None
        if (now and now in (origin, new)) or (add and not now):
            if now != new:
                _renew(own)
            origins |= {name: new} if new else {}
        elif now and new != origin:
            step = "Rename it, and `carstudy lab` puts the new one beside it." if new else "Move it out of that folder."
            print(f"{own} has your edits, but is from an older carstudy and may not work. {step}", file=sys.stderr)
    if origins != before:
        _put(folder / ORIGINS, json.dumps(origins, indent=1).encode())
    return folder
