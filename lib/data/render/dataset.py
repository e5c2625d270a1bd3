"""Plans the rendered set, writes it to the cache once, and reads it back as catalog rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xxhash

from lib.data.render.car import build_car
from lib.data.render.designs import MAKES, Design, designs
from lib.data.render.photo import photograph
from lib.data.render.shots import Shot, track_shots, web_shot
from lib.data.stores import checksummed_folder
from lib.system.files import cache_home
from lib.system.processes import progress_bar

TRUTH = "truth.json"


class SetSize(NamedTuple):
    """Photos and tracks are those of one class. The last `test_photos` and `test_tracks` of them are marked test."""

    makes: int
    facelifts: int  # in a make
    web_photos: int
    test_photos: int
    watched_makes: int  # the cameras see these, less their facelifts
    tracks: int
    test_tracks: int
    frames: int  # in a track


SIZES = {"standard": SetSize(6, 2, 90, 60, 3, 100, 50, 2), "tiny": SetSize(2, 0, 12, 0, 2, 6, 0, 2)}


def rendered_set(size: str = "standard", seed: int = 0) -> pd.DataFrame:
    """The rendered set's rows, with its ground truth; photos are rendered only if the cache lacks them."""
    if size not in SIZES:
        raise ValueError(f"The rendered set has no size {size!r}. Choose one of: {', '.join(SIZES)}.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"The rendered set's seed must be a whole number, 0 or more, not {seed!r}.")
    # The renderer's source is its version, so an edit is never answered with old photos.
    source = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    folder = cache_home() / "rendered" / xxhash.xxh3_64_hexdigest(f"{size} {seed} ".encode() + source)
    checksummed_folder(folder, lambda empty: _write(empty, SIZES[size], seed))
    return pd.DataFrame(_read(folder)).assign(origin="rendered")


def plan(size: SetSize, seed: int) -> Iterator[tuple[Design, list[tuple[str, Shot]]]]:
    """Each class with its shots and their track ids. Shots are drawn without sight of the design."""
    rng = np.random.default_rng([seed, 1])
    for number, design in enumerate(designs(size.makes, seed, size.facelifts)):
        shots = [("", web_shot(rng)) for _ in range(size.web_photos)]
        watched = design.make in MAKES[: size.watched_makes] and not design.label.endswith(" II")
        for track in range(number * size.tracks, (number + watched) * size.tracks):
            shots += [(f"track {track}", shot) for shot in track_shots(rng, size.frames)]
        yield design, shots


def _write(folder: Path, size: SetSize, seed: int) -> None:
    rows: list[dict[str, Any]] = []
    for design, shots in progress_bar(list(plan(size, seed)), desc="Rendering cars", unit="class"):
        car = build_car(design)
        for number, (track, shot) in enumerate(shots):
            image, truth = photograph(car, shot)
            name, domain = f"{len(rows):04}.jpg", "surveillance" if track else "web"
            image.save(folder / name, quality=70 if track else 92)
            first_test = len(shots) - size.test_tracks * size.frames if track else size.web_photos - size.test_photos
            split = "" if not size.test_photos else "test" if number >= first_test else "train"
            facts = {"label": design.label, "domain": domain, "track": track, "camera": shot.camera, "split": split}
            rows.append({"path": name, **facts, **truth})
    (folder / TRUTH).write_text(json.dumps(rows), encoding="utf-8")


def _read(folder: Path) -> list[dict[str, Any]]:
    return [
        row
        | {"path": str(folder / row["path"]), "box": tuple(row["box"])}
        | {column: tuple(map(tuple, row[column])) for column in ("box3d", "silhouette")}
        | {"parts": {name: tuple(map(tuple, points)) for name, points in row["parts"].items()}}
        for row in json.loads((folder / TRUTH).read_bytes())
    ]
