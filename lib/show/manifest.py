"""Reading `study.json`, which lists what a notebook saved in its folder."""

import json
from pathlib import Path
from typing import Any

from lib.intervals import Interval, verdict
from lib.show.claims import stated

RECORD_FORMAT = 2
MANIFEST = "study.json"
FIELDS: dict[str, dict[str, Any]] = {
    "table": {"title": str, "caption": str, "rows": list},
    "figure": {"title": str, "caption": str},
    "photos": {"title": str, "caption": str},
    "data": {},
    "finding": {"text": str},
    "claim": dict.fromkeys(("by", "claim", "measure", "verdict", "why", "note"), str),
}


def read_manifest(folder: Path) -> dict[str, Any]:
    """A `study.json` in today's format. A ValueError says, without its path, why one cannot be read."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] <= RECORD_FORMAT:
            return _checked(_from_format_1(manifest) if manifest["format"] == 1 else manifest)
    except OSError as error:
        raise ValueError(f"{MANIFEST} cannot be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{MANIFEST} is damaged. Run its notebook again.") from error
    raise ValueError(f"{MANIFEST} has format {manifest['format']}. Upgrade carstudy to open it.")


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Its items had no captions, and its claims held no words and were judged on any number of seeds."""
    for name, item in manifest["items"].items():
        item["caption"] = "From Lin et al. 2018" if name == "paper_table_3" else manifest["caption"]
        if item["kind"] == "claim":
            judged, why = verdict(Interval(item["estimate"], item["low"], item["high"], len(manifest["seeds"])))
            item |= stated(name) | {"verdict": judged, "why": why}
    return manifest


def _checked(manifest: dict[str, Any]) -> dict[str, Any]:
    about = dict.fromkeys(("notebook", "signature", "caption", "data", "preset"), str)
    manifest = {"data": "", "preset": "", "parameters": {}} | manifest
    wanted: list[tuple[Any, Any]] = [(manifest, about | {"proxy": bool, "parameters": dict})]
    for item in manifest["items"].values():
        bounds = dict.fromkeys(("estimate", "low", "high"), (int, float)) if "estimate" in item else {}
        wanted.append((item, FIELDS[item["kind"]] | bounds))
    if not all(isinstance(part[name], kind) for part, fields in wanted for name, kind in fields.items()):
        raise TypeError("A field has the wrong type.")
    return manifest
