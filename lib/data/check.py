"""What is wrong with a source, found before any training."""

import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import Any

from pandas import DataFrame

from lib.data.catalog import read_rows, survey
from lib.data.notices import gathered, listing

# One group each for training, validation and test.
_FEWEST_GROUPS = 3
_FINDINGS = {
    "duplicates": "Sets of copies, by their pixels or their names; each stays on one side of a split",
    "duplicates_across_classes": "Duplicates under different classes; a label is probably wrong",
    "duplicates_across_splits": "Duplicates across the given split; the training copies are left out",
    "tracks_across_classes": "Tracks under different classes; give each vehicle its own track id",
    "tracks_across_splits": "Tracks across the given split; their training photos are left out",
    "similar_classes": "Class names that differ only in case, spacing or encoding; they count as different classes",
    "too_small": f"Classes with under {_FEWEST_GROUPS} distinct photos or tracks, too small to split",
    "missing_from_train": "Classes with no photo in the given training set; they cannot be known",
    "missing_from_test": "Classes with no photo in the given test set",
}


def check_source(
    source: str | Path, *, level: str | None = None, track_pattern: str | None = None, camera_pattern: str | None = None
) -> dict[str, Any]:
    """A JSON-ready report. `images` and `classes` count what can be read; `causes` explains each unreadable path."""
    notices: dict[str, list[str]] = {}
    gathering = gathered.set(notices)
    try:
        rows = read_rows(source, level, track_pattern, camera_pattern)
        catalog, unreadable = survey(rows)
    finally:
        gathered.reset(gathering)
    copies = catalog[catalog.duplicated("picture", keep=False)]
    tracked, listed = catalog[catalog["track"] != ""], catalog[catalog["split"] != ""]
    groups = catalog.groupby("label")["group"].nunique().reindex(rows["label"].unique(), fill_value=0)
    on_side = {side: set(labels) for side, labels in listed.groupby("split")["label"]}
    classes = set(catalog["label"].unique())
    return {
        "source": str(source),
        "images": len(catalog),
        "classes": len(classes),
        "tracks": tracked["track"].nunique(),
        "cameras": catalog["camera"][catalog["camera"] != ""].nunique(),
        "domains": catalog.groupby("domain").size().to_dict(),
        "splits": listed.groupby("split").size().to_dict(),
        "class_sizes": catalog.groupby("label").size().to_dict(),
        "unreadable": list(unreadable),
        "causes": unreadable,
        "notices": notices,
        "duplicates": _paths(copies),
        "duplicates_across_classes": _paths(_spanning(copies, "picture", "label")),
        "duplicates_across_splits": _paths(_spanning(copies, "picture", "split")),
        "tracks_across_classes": sorted(_spanning(tracked, "track", "label")["track"].unique()),
        "tracks_across_splits": sorted(_spanning(tracked, "track", "split")["track"].unique()),
        "similar_classes": _similar(classes),
        "too_small": sorted(groups.index[groups < _FEWEST_GROUPS]),
        **{f"missing_from_{side}": sorted(classes - on_side.get(side, classes)) for side in ("train", "test")},
    }


def _spanning(rows: DataFrame, key: str, column: str) -> DataFrame:
    rows = rows[rows[column] != ""]
    return rows[rows.groupby(key)[column].transform("nunique") > 1]


def _similar(classes: set[str]) -> list[list[str]]:
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings["".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())].append(name)
    return [names for names in spellings.values() if len(names) > 1]


def _paths(copies: DataFrame) -> list[list[str]]:
    return sorted(sorted(paths) for _, paths in copies.groupby("picture")["path"])


def describe_check(report: dict[str, Any]) -> str:
    """The report as text for a terminal."""
    lines = [f"{report['source']}: {report['images']:,} photos in {report['classes']:,} classes"]
    if sizes := report["class_sizes"].values():
        lines.append(f"Photos a class: {min(sizes):,} to {max(sizes):,}")
    lines += [f"{key.capitalize()}: {report[key]:,}" for key in ("tracks", "cameras") if report[key]]
    for key, title in (("domains", "Domains"), ("splits", "Given split")):
        if report[key]:
            lines.append(f"{title}: " + ", ".join(f"{name} {count:,}" for name, count in report[key].items()))

    problems = []
    if report["classes"] < 2:
        problems.append("At least two classes are needed, and three for an open-set experiment.")
    if causes := [f"{path}: {cause}" for path, cause in report["causes"].items()]:
        problems.append(f"Unreadable files, which are left out ({len(causes):,}):{listing(causes, len(causes))}")
    findings = report["notices"] | {title: report[key] for key, title in _FINDINGS.items()}
    doubted = [row for row in report.get("suspect_labels", ()) if row["suspicion"] > 0]
    findings["Labels to look at, the most suspect first; many will be right"] = [
        f"{row['path']}: {row['label']}, but likely {row['likely'] or 'no vehicle'}" for row in doubted
    ]
    for title, items in findings.items():
        if found := [item if isinstance(item, str) else "\n    = ".join(item) for item in items]:
            problems.append(f"{title} ({len(found):,}):{listing(found)}")
    if any(len(items) > 20 for items in findings.values()):
        problems.append("--json gives the lists in full.")
    return "\n\n".join(["\n".join(lines), *(problems or ["No problems found."])])
