"""Stanford Cars (Krause et al. 2013) in its three layouts, and its SSB split (Vaze et al. 2022)."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pandas import DataFrame

from lib.data.decoding import decode
from lib.data.sources import hub
from lib.data.sources.layout import Layout, cell_texts, check_level, jpegs, one_based_box, read_mat, subfolders

DEVKIT = Layout(
    "Stanford Cars with its devkit",
    "cars_train/<number>.jpg\n"
    "devkit/cars_meta.mat\n"
    "devkit/cars_train_annos.mat\n"
    "cars_test/<number>.jpg           (optional)\n"
    "cars_test_annos_withlabels.mat   (optional, here or in devkit/)",
    markers=("devkit/cars_train_annos.mat", "cars_train/00001.jpg", "cars_train/cars_train/00001.jpg"),
    wrappers=("stanford_cars",),
    insides=("devkit",),
)
CAR_IMS = Layout(
    "Stanford Cars in one folder",
    "car_ims/<number>.jpg\ncars_annos.mat",
    markers=("car_ims/000001.jpg", "car_ims/car_ims/000001.jpg"),
)
BY_CLASS = Layout(
    "Stanford Cars by class",
    "car_data/car_data/train/<class name>/<number>.jpg\n"
    "car_data/car_data/test/<class name>/<number>.jpg\n"
    "anno_train.csv\n"
    "anno_test.csv",
    markers=("anno_train.csv",),
    insides=("car_data", "car_data/car_data"),
)
CORNERS = ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2")
Rows = list[dict[str, Any]]


def read_stanford(folder: Path, level: str | None) -> DataFrame | None:
    """The labelled photos of Stanford Cars, or None if `folder` is not in one of its layouts."""
    if root := _by_class_root(folder):
        photos = BY_CLASS.table(root, _by_class_rows(root)).drop(columns="number")
    elif root := CAR_IMS.find_root(folder):
        photos = CAR_IMS.table(root, _car_ims_rows(root))
    elif root := DEVKIT.find_root(folder):
        photos = DEVKIT.table(root, _devkit_rows(root))
    else:
        return None
    check_level("Stanford Cars", level)
    if photos["split"].nunique() == 1:
        photos["split"] = ""
    return photos if _boxes_fit(photos) else photos.drop(columns="box")


def _innermost(folder: Path) -> Path:
    """Unpacking often leaves x/x/ where x/ was meant."""
    return folder / folder.name if (folder / folder.name).is_dir() else folder


def _mat_row(record: Any, path: Path, names: list[str], side: str) -> dict[str, Any]:
    box = one_based_box(record[corner].item() for corner in CORNERS)
    return {"path": str(path), "label": names[int(record["class"].item()) - 1], "split": side, "box": box}


def _class_names(file: Path) -> list[str]:
    return cell_texts(read_mat(file, "class_names"))


def _devkit_rows(root: Path) -> Rows:
    DEVKIT.require(root, "cars_train", "devkit/cars_meta.mat", "devkit/cars_train_annos.mat")
    files = {"train": root / "devkit/cars_train_annos.mat"}
    # The devkit's own cars_test_annos.mat has no classes, so the test photos count only with this later file.
    for file in (root / "cars_test_annos_withlabels.mat", root / "devkit/cars_test_annos_withlabels.mat"):
        if file.exists() and (root / "cars_test").is_dir():
            files["test"] = file
    rows = []
    with DEVKIT.parsing(root):
        names = _class_names(root / "devkit/cars_meta.mat")
        for side, file in files.items():
            images = _innermost(root / f"cars_{side}")
            records = read_mat(file, "annotations").ravel()
            rows += [_mat_row(record, images / record["fname"].item(), names, side) for record in records]
    return rows


def _car_ims_rows(root: Path) -> Rows:
    CAR_IMS.require(root, "cars_annos.mat")
    images = _innermost(root / "car_ims")
    with CAR_IMS.parsing(root):
        names = _class_names(root / "cars_annos.mat")
        return [
            _mat_row(
                record,
                images / Path(record["relative_im_path"].item()).name,
                names,
                "test" if record["test"].item() else "train",
            )
            for record in read_mat(root / "cars_annos.mat", "annotations").ravel()
        ]


def _by_class_root(folder: Path) -> Path | None:
    """Either name alone could be a user's own, so it takes both."""
    root = BY_CLASS.find_root(folder)
    return root if root and (root / "car_data").is_dir() else None


def _by_class_rows(root: Path) -> Rows:
    """The rows, with each photo's class `number` from the annotations beside the name of its folder."""
    images = _innermost(root / "car_data")
    BY_CLASS.require(root, "anno_test.csv", *(str(images.relative_to(root) / side) for side in ("train", "test")))
    rows = []
    with BY_CLASS.parsing(root):
        for side in ("train", "test"):
            lines = (root / f"anno_{side}.csv").read_text(encoding="utf-8").splitlines()
            notes = {
                name: {"box": one_based_box(corners), "number": int(number)}
                for name, *corners, number in csv.reader(filter(None, lines))
            }
            for folder in subfolders(images / side):
                for photo in jpegs(folder.path):
                    note = notes.get(photo.name, {"box": None, "number": None})
                    rows.append({"path": photo.path, "label": folder.name, "split": side, **note})
    return rows


def _boxes_fit(photos: DataFrame) -> bool:
    """Whether the boxes refer to these files. Cropped and shrunk copies go round with the original annotations."""
    boxed = photos.dropna(subset="box")
    fits = []
    for path, box in boxed[["path", "box"]].to_numpy()[:: max(len(boxed) // 64, 1)]:
        try:
            with open(path, "rb") as file:
                _, (width, height) = decode(file, at_least=(1, 1))
        except (OSError, ValueError):
            continue  # The catalog reports unreadable photos.
        fits.append(box[2] <= width and box[3] <= height)
    return sum(fits) >= 0.95 * len(fits)


def ssb_classes(
    ssb_file: str | Path, labels: Iterable[str], names_file: str | Path | None = None, source: str | Path | None = None
) -> dict[str, tuple[str, ...]]:
    """Those of `labels` that the Semantic Shift Benchmark calls "known", "easy" and "hard" (which takes in Medium).

    The benchmark's file holds positions in the devkit's list of classes, which is not in alphabetical order. That
    list comes from `names_file` (cars_meta.mat or cars_annos.mat), or else from `source` or near either path.
    """
    ssb_file = Path(ssb_file).expanduser()
    groups = _read_ssb(ssb_file)
    names = _class_names(Path(names_file).expanduser()) if names_file else _find_class_names(ssb_file, source)
    if not all(0 <= position < len(names) for positions in groups.values() for position in positions):
        raise ValueError(f"{ssb_file} numbers classes beyond the {len(names)} known by name. Use SSB's file for cars.")
    spelling = {_letters(label): label for label in labels}
    if strangers := sorted(spelling[key] for key in spelling.keys() - set(map(_letters, names))):
        raise ValueError(
            f"The SSB split is for Stanford Cars, which lacks {len(strangers)} of these classes, such as "
            f"{strangers[0]!r}. Name the classes as cars_meta.mat does, or use another split."
        )
    return {
        group: tuple(spelling[key] for position in sorted(positions) if (key := _letters(names[position])) in spelling)
        for group, positions in groups.items()
    }


def _letters(name: str) -> str:
    """Copies write "C/V" as "C-V", and some put underscores for spaces or use lower case."""
    return re.sub(r"[\W_]", "", name.casefold())


def _read_ssb(file: Path) -> dict[str, list[int]]:
    if file.suffix in (".pkl", ".pickle"):
        raise ValueError(
            f"{file} is a pickle, which can run code when opened. If you trust it, convert it and pass the JSON:\n"
            '  python -c "import json, pickle, sys; print(json.dumps(pickle.load(sys.stdin.buffer), '
            f"default=lambda x: x.tolist()))\" < '{file}' > ssb.json"
        )
    try:
        content = json.loads(file.read_bytes())
        unknown = content["unknown_classes"]
        groups = {"known": content["known_classes"], "easy": unknown["Easy"]}
        groups["hard"] = unknown["Medium"] + unknown["Hard"]
        return {group: [int(position) for position in positions] for group, positions in groups.items()}
    except (KeyError, TypeError, ValueError) as cause:
        raise ValueError(
            f"{file} is not SSB's split for cars: JSON with known_classes, and unknown_classes with Easy, Medium, Hard."
        ) from cause


def _find_class_names(ssb_file: Path, source: str | Path | None) -> list[str]:
    on_hub = str(source).startswith(hub.PREFIX)
    places = [Path(source).expanduser().absolute()] if source and not on_hub else []
    if places and (root := _by_class_root(places[0])):
        numbered = {row["number"]: row["label"] for row in _by_class_rows(root) if row["number"]}
        if numbered and len(numbered) == max(numbered):
            return [numbered[number] for number in sorted(numbered)]
    places.append(ssb_file.absolute().parent)
    for folder in (*places, *(place.parent for place in places)):
        for pattern in ("cars_meta.mat", "cars_annos.mat", "*/cars_meta.mat", "*/devkit/cars_meta.mat"):
            if file := min(folder.glob(pattern), default=None):
                return _class_names(file)
    if on_hub:
        names = hub.hub_class_names(str(source))
        # A data set uploaded from class folders lists them sorted, and has lost the devkit's order.
        if names not in (sorted(names), sorted(names, key=str.casefold)):
            return names
    raise ValueError(
        f"{ssb_file} numbers the classes in the order of Stanford Cars' cars_meta.mat, and sorted names would put "
        "most of them in the wrong group. Copy cars_meta.mat (from the devkit) or cars_annos.mat beside that file."
    )
