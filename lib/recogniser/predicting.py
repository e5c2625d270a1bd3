"""From photos in files or in memory to rows of answers, a batch at a time."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from lib.data.catalog import from_names
from lib.data.detect import Detector
from lib.data.notices import listing, notify
from lib.data.photos import find_photos, read_photo
from lib.metrics import pool_tracks
from lib.system.devices import inference_batch
from lib.system.processes import prefetched, progress_bar, reader_threads

CORNERS = ("x1", "y1", "x2", "y2")
Vehicle = tuple[dict[str, Any], Tensor | None, int]  # its row, its framed pixels if there is one, and its width
_detector = lru_cache(maxsize=1)(Detector)  # a server asks about one frame at a time


def answer_batches(
    recogniser: Any, photos: Any, track_pattern: str | None, detector: str | None, largest: bool
) -> Iterator[pd.DataFrame]:
    if track_pattern and detector and not largest:
        raise ValueError("A frame may hold several vehicles, so with a track pattern keep the largest alone.")
    if largest and not detector:
        raise ValueError("Keeping the largest vehicle needs a detector.")
    rows = _listed(photos)
    if track_pattern:
        rows["track"] = from_names(rows, "track", track_pattern)
    unreadable: list[str] = []
    finder = _detector(detector, recogniser.device) if detector else None
    vehicles = _vehicles(recogniser, rows, finder, largest, unreadable)
    batches = iter(lambda: list(islice(vehicles, inference_batch(recogniser.device))), [])
    looks = (_looked(recogniser, batch) for batch in batches)
    if (first := next(looks, None)) is None:
        raise ValueError(f"There is no readable photo among these.{listing(unreadable)}")
    small: list[str] = []
    for table, probabilities, scores in [_by_track(first, *looks)] if track_pattern else chain([first], looks):
        narrow = table["found"] & (table["width"] < recogniser.card.checked_width)
        small += [f"{row.path or 'a photo in memory'}: {row.width} px" for row in table[narrow].itertuples()]
        yield answer_rows(recogniser.card, table, probabilities, scores)
    notify("Unreadable photos left out", unreadable)
    notify(
        f"Narrower than the {recogniser.card.checked_width} px that the model was checked on, so not to be trusted",
        small,
    )


def answer_rows(card: Any, rows: pd.DataFrame, probabilities: Tensor, scores: Tensor) -> pd.DataFrame:
    chances, best = probabilities.max(1)
    found = rows["found"].to_numpy() if "found" in rows else True
    answers = {
        "path": rows["path"],
        "prediction": np.where(found, np.array(card.classes, object)[best.numpy()], ""),
        "known": found & (scores >= card.threshold).numpy(),
        "score": np.where(found, scores.double().numpy(), np.nan),
        "confidence": np.where(found & card.calibrated, chances.double().numpy(), np.nan),
    }
    further = {
        name: rows[name].astype("Int64") if name != "track" else rows[name]
        for name in ("track", *CORNERS)
        if name in rows
    }
    return pd.DataFrame(answers | further)


def _listed(photos: Any) -> pd.DataFrame:
    """A row a photo. One in memory has an empty path."""
    single = isinstance(photos, str | os.PathLike | bytes | bytearray | memoryview | Image.Image)
    single = single or not isinstance(photos, Iterable) or (getattr(photos, "ndim", 1) in (2, 3))
    sources: list[Any] = []
    for photo in [photos] if single else photos:
        is_path, is_buffer = isinstance(photo, str | os.PathLike), isinstance(photo, bytearray | memoryview)
        sources += find_photos([photo]) if is_path else [bytes(photo) if is_buffer else photo]
    if not sources:
        raise ValueError("There is no photo among these paths. Give photos, or folders that hold some.")
    paths = pd.Series([source if isinstance(source, str) else "" for source in sources], dtype=object)
    return pd.DataFrame({"path": paths, "source": pd.Series(range(len(sources))).map(lambda at: (sources[at],))})


def _vehicles(
    recogniser: Any, rows: pd.DataFrame, detector: Detector | None, largest: bool, unreadable: list[str]
) -> Iterator[Vehicle]:
    frame, at_least = recogniser.frame, None if detector else recogniser.draft_size

    def read(row: dict[str, Any]) -> tuple[Tensor, int] | Exception:
        try:
            photo = read_photo(row.pop("source")[0], None, at_least)
        except (ValueError, OSError) as error:
            if not row["path"]:  # with no name to go by, a missing row would shift all later answers
                raise
            return error
        return photo if detector else frame(photo, None), photo.shape[2]

    records = rows.to_dict("records")
    for row, result in zip(
        progress_bar(records, unit="photo"), prefetched(read, records, reader_threads()), strict=True
    ):
        if isinstance(result, Exception):
            unreadable.append(str(result))
        elif detector is None:
            yield row, *result
        else:
            boxes = [box for box, _ in detector(result[0])][: 1 if largest else None]
            for x1, y1, x2, y2 in boxes:
                crop = frame(result[0][:, y1:y2, x1:x2], None)
                yield row | {"x1": x1, "y1": y1, "x2": x2, "y2": y2}, crop, x2 - x1
            if not boxes:
                yield row | dict.fromkeys(CORNERS), None, 0


def _looked(recogniser: Any, vehicles: list[Vehicle]) -> tuple[pd.DataFrame, Tensor, Tensor]:
    rows = [row | {"found": pixels is not None, "width": width} for row, pixels, width in vehicles]
    table = pd.DataFrame(rows, dtype=object).astype({"found": bool, "width": int})  # a name need not be valid Unicode
    probabilities, scores = torch.zeros(len(table), len(recogniser.card.classes)), torch.zeros(len(table))
    if (found := torch.tensor(table["found"].tolist())).any():
        framed = [pixels for _, pixels, _ in vehicles if pixels is not None]
        probabilities[found], scores[found] = recogniser.look(framed, table["width"][table["found"]])
    return table, probabilities, scores


def _by_track(*looks: tuple[pd.DataFrame, Tensor, Tensor]) -> tuple[pd.DataFrame, Tensor, Tensor]:
    tables, probabilities, scores = zip(*looks, strict=True)
    table = pd.concat(tables, ignore_index=True)
    # Each folder may number its tracks from the start, and a frame with no vehicle joins no track.
    tracks = [
        ascii((os.path.dirname(row.path), row.track)) if row.track and row.found else "" for row in table.itertuples()
    ]
    pooled, firsts = pool_tracks(torch.cat([torch.cat(probabilities), torch.cat(scores)[:, None]], 1), tracks)
    return table.iloc[firsts.numpy()], pooled[:, :-1], pooled[:, -1]
