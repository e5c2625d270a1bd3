"""The report: one HTML page that needs no other file, and names no folder of the machine that made it."""

import base64
import re
from datetime import date
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from lib import __version__
from lib.data.notices import notify
from lib.show.claims import STANDING_COLOURS, agreement, difference, in_words, standing
from lib.show.results import Results
from lib.show.sheets import encoded
from lib.show.tables import as_html, readable
from lib.system.files import atomic, is_dry_run

FOLDERS = re.compile(r"(?:^|(?<=\w\w:))(?:[A-Za-z]:(?=[\\/])|(?=/|\\\\|~|\.\.)).*[\\/](?=.)")


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: each if name.endswith("_pattern") else _without_folders(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_folders(each) for each in value]
    return FOLDERS.sub("…/", value) if isinstance(value, str) else value


def _unbroken(text: str) -> str:
    """A line may break before an interval, but not within it."""
    return re.sub(r"(?<=\d) to (?=[-+]?[\d.]+\))", "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}", text)


def _table(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """`letters` is the table's least width, by which the printed page sizes its type."""
    table = pd.DataFrame(rows)
    columns = (_unbroken(" ".join([str(name), *cells])).split(" ") for name, cells in readable(table).items())
    return {"html": _unbroken(as_html(table)), "letters": sum(max(map(len, words)) + 2 for words in columns) or 1}


def _picture(file: Path, header: int) -> dict[str, Any]:
    with Image.open(file) as image:
        # The page has the caption as text. As WebP the figures take a third of the room, so it is small enough to send.
        content = encoded(image.crop((0, header, *image.size)), "WEBP", method=2)
    return {"uri": "data:image/webp;base64," + base64.b64encode(content).decode()}


def _section(results: Results, folder: Path, problems: list[str]) -> dict[str, Any]:
    manifest, section = results.current[folder], results.name(folder)
    items: dict[str, Any] = {}
    for name, item in manifest["items"].items():
        try:
            if item["kind"] == "table":
                item = item | _table(item["rows"])
            elif item["kind"] in ("figure", "photos"):
                item = item | _picture(folder / f"{name}.png", item.get("header", 0))
            items[name] = item | {"anchor": re.sub(r"\W+", "-", f"{section} {name} {len(items)}")}
        except (OSError, ValueError, TypeError, SyntaxError):
            what = f"the table {name} of {section}" if item["kind"] == "table" else f"{section}/{name}.png"
            problems.append(f"{what}: it is missing or damaged. Run its notebook again.")
    return manifest | {"name": section, "shown": items, "parameters": _without_folders(manifest["parameters"])}


def _link(claim: dict[str, Any], items: dict[str, Any]) -> str:
    """To the figure or table that the claim names, or else to the last one before it."""
    if (named := claim.get("shown", [None])[-1]) in items:
        return items[named]["anchor"]
    before = list(items.values())[: list(items).index(claim["name"]) + 1]
    return [before[-1], *(item for item in before if "title" in item)][-1]["anchor"]


def write_report(source: Results | str | Path) -> Path:
    """Of a results folder, or of the results that a filter kept."""
    results = source if isinstance(source, Results) else Results(source)
    path = results.out / "report.html"
    if not results.current:
        raise FileNotFoundError(
            f"{results.out} holds no results{results.wanted}, so no report was written. Name the folder that "
            "`carstudy run` wrote to, or run a notebook first."
        )
    problems: list[str] = []
    sections = {results.name(folder): _section(results, folder, problems) for folder in results.current}
    notify("Left out of the report", problems)
    problems += [f"{name}: {why}" for name, why in results.damaged.items()]
    claims = [
        claim | {"link": _link(claim, sections[claim["folder"]]["shown"]) if "folder" in claim else ""}
        for claim in results.claims()
    ]
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    template.globals |= {each.__name__: each for each in (agreement, difference, in_words, standing)}
    about = {"version": __version__, "today": date.today().isoformat(), "colours": STANDING_COLOURS}
    page = template.render(results=results, claims=claims, sections=sections.values(), problems=problems, **about)
    if not is_dry_run():
        with atomic(path) as scratch:
            scratch.write_text(page, "utf-8", "backslashreplace")
    return path
