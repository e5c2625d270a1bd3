"""The report: one HTML page that needs no other file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from lib.show.plots import COLOURS, errors, panels
from lib.show.record import papers
from lib.show.results import Results
from lib.show.tables import as_html
from lib.system.files import atomic

VERDICT_COLOURS = {"holds": COLOURS[2], "fails": COLOURS[3], "inconclusive": COLOURS[7]}


def verdict_plot(verdicts: pd.DataFrame) -> Figure:
    judged = verdicts[verdicts["verdict"] != "not run"].reset_index(drop=True)
    figure, (axis,) = panels(1, 1.8 + 0.24 * len(judged))
    axis.axvline(0, color="0.3")
    for verdict, rows in judged.groupby("verdict"):
        colour = VERDICT_COLOURS[str(verdict)]
        axis.errorbar(rows["ours"], rows.index, xerr=errors(rows, "ours"), fmt="o", color=colour, label=verdict)
    axis.set_yticks(judged.index, judged["claim"])
    axis.set(xlabel="difference in points, with 95% interval", ylim=(max(len(judged), 1) - 0.5, -0.5))
    if len(judged):
        figure.legend(loc="outside right center")
    return figure


def _embedded(folder: Path, name: str, item: dict[str, Any]) -> dict[str, Any]:
    if item["kind"] == "table":
        return item | {"html": as_html(pd.DataFrame(item["rows"]))}
    if item["kind"] == "claim":
        return item | papers()["claims"].get(name, {"claim": name})
    if item["kind"] in ("figure", "photos"):
        with Image.open(folder / f"{name}.png") as image:
            # As WebP the figures take a third of the room, which keeps the page small enough to send.
            image.save(content := io.BytesIO(), "WEBP", quality=85)
        return item | {"uri": "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()}
    return item


def write_report(out: Path) -> Path:
    results = Results(out)
    if not results.out.is_dir():
        raise FileNotFoundError(f"There is no results folder {results.out}. Run a notebook first, with `carstudy run`.")
    sections = [
        manifest
        | {"name": results.name(folder), "shown": [_embedded(folder, *item) for item in manifest["items"].items()]}
        for folder, manifest in results.current.items()
    ]
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    verdicts = results.verdicts()
    tables = {by: as_html(rows.drop(columns="by")) for by, rows in verdicts.groupby("by", sort=False)}
    with atomic(path := results.out / "report.html") as scratch:
        scratch.write_text(
            template.render(verdicts=tables, counts=verdicts["verdict"].value_counts(), sections=sections), "utf-8"
        )
    return path
