"""BoxCars21k and BoxCars116k (Sochor et al. 2016, 2019), read from their JSON files and never from the pickles."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pandas import DataFrame

from lib.data.sources.layout import SIDES, Layout, check_level

BOXCARS_21K = Layout(
    "BoxCars21k",
    "BoxCars.json   (pickles are never read)\n<the photos, at the paths that BoxCars.json gives>",
    markers=("BoxCars.json", "BoxCars.pkl"),
    wrappers=("BoxCars21k",),
)
BOXCARS_116K = Layout(
    "BoxCars116k",
    "images/<camera>/<vehicle>/<name>.png\n"
    "json_data/dataset.json   (pickles are never read)\n"
    "json_data/classification_splits.json",
    markers=("json_data/classification_splits.json", "classification_splits.pkl", "images/*/*/??????_000_mask.png"),
    wrappers=("BoxCars116k",),
    insides=("images", "json_data"),
)


def read_boxcars(folder: Path, level: str | None) -> DataFrame | None:
    """The photos of one published split ("hard" by default), or None if `folder` is not BoxCars."""
    level = level or "hard"
    if root := BOXCARS_116K.find_root(folder):
        layout = BOXCARS_116K
        layout.require(root, "images", "json_data/dataset.json", "json_data/classification_splits.json")
        with layout.parsing(root):
            vehicles = json.loads((root / "json_data/dataset.json").read_bytes())["samples"]
            splits = json.loads((root / "json_data/classification_splits.json").read_bytes())
        by_id, images, photos_key, names_key = dict(enumerate(vehicles)), root / "images", "instances", "types_mapping"
    elif root := BOXCARS_21K.find_root(folder):
        layout = BOXCARS_21K
        layout.require(root, "BoxCars.json")
        with layout.parsing(root):
            content = json.loads((root / "BoxCars.json").read_bytes())
            by_id = {int(number): vehicle for number, vehicle in content["samples"].items()}
            splits = content["classification"]
        images, photos_key, names_key = root, "vehicleSamples", "typesMapping"
    else:
        return None
    check_level(layout.name, level, *splits)
    with layout.parsing(root):
        rows = [
            {
                "path": f"{images}/{photo['path']}",
                "label": label,
                "domain": "surveillance",
                "track": str(number),
                "camera": str(by_id[number].get("camera", "")),
                "to_camera": by_id[number].get("to_camera"),
                "split": side,
                **_boxes(photo),
            }
            for number, label, side in _tracks(splits[level], names_key)
            for photo in by_id[number][photos_key]
        ]
    return layout.table(root, rows)


def _tracks(split: dict[str, Any], names_key: str) -> Iterator[tuple[int, str, str]]:
    """Vehicle id, class and side. The class is the split's own, which can be coarser than the vehicle's annotation."""
    names = {index: name for name, index in split[names_key].items()}
    for part in ("train", "validation", "test"):
        for number, index in split.get(part, []):
            yield int(number), names[index], SIDES[part]


def _boxes(photo: dict[str, Any]) -> dict[str, Any]:
    """The 2D and the 3D box in the stored crop's pixels."""
    x, y, width, height = photo["2DBB"]
    box = (max(round(x), 0), max(round(y), 0), round(x + width), round(y + height))
    left, top = photo.get("3DBB_offset", (0, 0))
    corners = tuple((float(u - left), float(v - top)) for u, v in photo.get("3DBB", ()))
    # It is not known whether 21k has offsets. A 3D box whose centre misses the vehicle is in another frame.
    on_vehicle = (
        len(corners) == 8
        and x <= sum(u for u, _ in corners) / 8 <= x + width
        and y <= sum(v for _, v in corners) / 8 <= y + height
    )
    return {"box": box if box[0] < box[2] and box[1] < box[3] else None, "box3d": corners if on_vehicle else None}
