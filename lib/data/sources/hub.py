"""Any image classification data set on the Hugging Face hub, as `hf:owner/name` or `hf:owner/name:config`."""

import json
import re
from pathlib import Path
from typing import Any

import xxhash
from pandas import DataFrame

from lib.data.notices import notify
from lib.data.sources.layout import side_named
from lib.data.stores import checksummed_folder
from lib.system.files import cache_home
from lib.system.processes import progress_bar

PREFIX = "hf:"


def read_hub(source: str) -> DataFrame:
    """The labelled photos of the data set, whose bytes are written to the cache the first time."""
    folder, index = _fetch(source)
    photos = DataFrame(index["photos"], columns=["path", "label", "split"])
    photos["path"] = f"{folder}/" + photos["path"]
    if photos["split"].nunique() == 1:  # The hub calls an undivided data set "train".
        photos["split"] = ""
    return photos


def hub_class_names(source: str) -> list[str]:
    """The class names in the order of the data set's metadata; empty if it has none."""
    return _fetch(source)[1]["classes"]


def _fetch(source: str) -> tuple[Path, dict[str, Any]]:
    name, config = source.removeprefix(PREFIX), ""
    if not Path(name).is_dir() and (named := re.fullmatch(r"(.+):([\w.-]+)", name)):
        name, config = named.groups()
    if name and Path(name).is_dir():  # A local clone, which may change under the same name.
        files = sorted(file.absolute() for file in Path(name).rglob("*") if file.is_file())
        key = xxhash.xxh3_64_hexdigest(repr([(file, file.stat().st_mtime_ns) for file in files]).encode())
    elif re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        key = name.replace("/", "--")
    else:
        raise ValueError(f"{source!r} names no data set. Write hf:owner/name, such as hf:tanganke/stanford_cars.")
    # Hugging Face's own cache is called "hub", and users keep both caches in one folder.
    folder = cache_home() / "carstudy-hub" / f"{key}@{config}".removesuffix("@")
    checksummed_folder(folder, lambda empty: _download(name, config, empty))
    return folder, json.loads((folder / "index.json").read_bytes())


def _download(name: str, config: str, folder: Path) -> None:
    try:
        import datasets
        import fsspec
    except ImportError as cause:
        raise ValueError(f"hf:{name} needs the extra 'hf'. Install it with: pip install -e '.[hf]'") from cause
    try:
        # Streaming fetches only the splits that are read, and keeps no second copy of them.
        splits = datasets.load_dataset(name, config or None, streaming=True)
    except Exception as cause:  # The hub's clients share no base class.
        raise ValueError(
            f"hf:{name} cannot be opened ({cause}). Check the name and the network. A gated set needs `hf auth login`, "
            f"and a config is named as hf:{name}:CONFIG."
        ) from cause
    # Other splits are left alone: some data sets ship corrupted copies of their test photos beside these.
    parts = [part for side in ("train", "val", "test") for part in splits if side_named(part) == side]
    if not parts:
        raise ValueError(f"hf:{name} has no train, validation or test split, only {', '.join(splits)}.")
    notify(f"Splits of hf:{name} that are not read", (part for part in splits if part not in parts))
    features = splits[parts[0]].features or {}
    images = [column for column, kind in features.items() if isinstance(kind, datasets.Image)]
    labels = [column for column, kind in features.items() if isinstance(kind, datasets.ClassLabel)]
    label_column = "label" if "label" in features else next(iter(labels), None)
    if not images or label_column is None:
        raise ValueError(f"hf:{name} needs a column of images and one of classes, but has {list(features)}.")
    classes = features[label_column].names if label_column in labels else []
    photos: list[tuple[str, str, str]] = []
    for part in parts:
        rows = splits[part].select_columns([images[0], label_column])
        for row in progress_bar(rows.cast_column(images[0], datasets.Image(decode=False)), desc=f"Fetching {part}"):
            image, label = row[images[0]], row[label_column]
            if image is None or label in (None, -1):  # A withheld label is stored as -1.
                continue
            file = f"{len(photos):07d}{Path(image['path'] or '').suffix}"
            if image["bytes"] is None:
                with fsspec.open(image["path"], expand=False) as stored:
                    image["bytes"] = stored.read()
            (folder / file).write_bytes(image["bytes"])
            photos.append((file, classes[label] if classes else str(label), side_named(part)))
    if not photos:
        raise ValueError(f"hf:{name} has no labelled photo in {', '.join(parts)}.")
    (folder / "index.json").write_text(json.dumps({"classes": classes, "photos": photos}))
