"""What a notebook shows is also saved, in `<out>/<notebook>/`, and listed in its `study.json` for the report."""

import html
import io
import json
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from filelock import FileLock
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from lib.intervals import Interval, verdict
from lib.show.sheets import as_jpeg, bar_list, stacked
from lib.show.tables import as_csv, as_html, as_latex, readable, signed
from lib.system.files import atomic, is_dry_run, notebook_file

RECORD_FORMAT = 1
MANIFEST = "study.json"


@cache
def papers() -> dict[str, Any]:
    """The papers' own numbers and claims, which live beside the notebooks."""
    return yaml.safe_load(notebook_file("the-papers.yaml").read_bytes())


def paper_table(name: str) -> pd.DataFrame:
    """One of the papers' tables, with `paper_` before each measured column."""
    table = papers()["tables"][name]
    return pd.DataFrame(table["rows"], columns=table["columns"])


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] > RECORD_FORMAT:
        raise ValueError(f"{folder} has result format {manifest['format']}. Upgrade carstudy to open it.")
    return manifest


def _signature_in(folder: Path) -> str:
    try:
        return read_manifest(folder)["signature"]
    except (ValueError, KeyError, TypeError):
        return "unreadable"


def paragraph(text: str, lead: str = "") -> None:
    """Show text that may hold users' class names, so never as Markdown."""
    body = html.escape(text).replace("$", "<span>$</span>")
    page = f'<p class="tex2jax_ignore mathjax_ignore"><b>{html.escape(lead)}</b> {body}</p>'
    display({"text/html": page, "text/plain": f"{lead} {text}".strip()}, raw=True)


class Record:
    def __init__(self, out: Path, notebook: str, signature: str, about: dict[str, Any]) -> None:
        self.folder, self.caption = out / notebook, about["caption"]
        self._manifest = {"format": RECORD_FORMAT, "notebook": notebook, "signature": signature, **about, "items": {}}

    def table(self, name: str, table: pd.DataFrame, title: str, caption: str = "") -> None:
        """`caption` names the source of numbers that are not this run's."""
        caption = caption or self.caption
        page = f"<p><b>{html.escape(title)}</b><br><small>{html.escape(caption)}</small></p>{as_html(table)}"
        display({"text/html": page, "text/plain": readable(table).to_string(index=False)}, raw=True)
        latex = "".join(f"% {line}\n" for line in f"{title}\n{caption}".splitlines()) + as_latex(table)
        files = {f"{name}.csv": as_csv(table).encode(), f"{name}.tex": latex.encode()}
        self._save(name, {"kind": "table", "title": title, "rows": json.loads(table.to_json(orient="records"))}, files)

    def metrics(self, table: pd.DataFrame) -> None:
        self.data("metrics", table)

    def data(self, name: str, table: pd.DataFrame) -> None:
        """Save a table that is too long to show."""
        labelled = table.assign(data=self._manifest["data"], preset=self._manifest["preset"])
        self._save(name, {"kind": "data"}, {f"{name}.csv": as_csv(labelled).encode()})

    def figure(self, name: str, figure: Figure, title: str) -> None:
        figure.suptitle(title, fontweight="bold", fontsize=11)
        # Matplotlib's own wrapping reads `$...$` as mathematics, whatever its settings say.
        figure.supxlabel(textwrap.fill(self.caption, int(15 * figure.get_figwidth())), fontsize=8, color="0.35")
        files = {}
        for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            figure.savefig(content := io.BytesIO(), format=kind, metadata=metadata)
            files[f"{name}.{kind}"] = content.getvalue()
        display({"image/png": files[f"{name}.png"], "text/plain": title}, raw=True)
        self._save(name, {"kind": "figure", "title": title}, files)

    def photos(self, name: str, image: Image.Image, title: str) -> None:
        """A figure that shows photos, which the data's terms may forbid you to pass on."""
        page = stacked([bar_list(title, [(self.caption, None, "")]), image])
        display({"image/jpeg": as_jpeg(page), "text/plain": title}, raw=True)
        files = {}
        for kind in ("png", "pdf"):
            page.save(content := io.BytesIO(), kind)
            files[f"{name}.{kind}"] = content.getvalue()
        self._save(name, {"kind": "photos", "title": title}, files)

    def finding(self, name: str, text: str) -> None:
        paragraph(text, "Finding.")
        self._save(name, {"kind": "finding", "text": text})

    def claim(self, name: str, interval: Interval, note: str = "") -> None:
        """Judge a claim of the-papers.yaml, which says that the measured difference is above zero."""
        claim = papers()["claims"][name]
        text = f"{claim['measure']}: {signed(interval)}."
        text += f" The paper's: {claim['paper']}." if claim.get("paper") else ""
        text += " This run is a proxy for the paper's experiment." if self._manifest["proxy"] else ""
        paragraph(f"{text} {note}".strip(), f"“{claim['claim']}”: {verdict(interval)}.")
        self._save(name, {"kind": "claim", **interval._asdict(), "verdict": verdict(interval), "note": note})

    def _save(self, name: str, item: dict[str, Any], files: dict[str, bytes] | None = None) -> None:
        if is_dry_run():
            return
        self._manifest["items"][name] = item
        files = (files or {}) | {MANIFEST: json.dumps(self._manifest, indent=1, default=str).encode()}
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_name(f".{self.folder.name}.lock")):
            self._make_way()
            # The manifest goes first, so that a folder never holds files without saying whose they are.
            for file, content in reversed(files.items()):
                with atomic(self.folder / file) as scratch:
                    scratch.write_bytes(content)

    def _make_way(self) -> None:
        """Results of other parameters or data move to `earlier/`. Ours come back if another notebook moved them."""
        shelf, own = self.folder.parent / "earlier", self._manifest["signature"]
        if (self.folder / MANIFEST).exists() and (other := _signature_in(self.folder)) != own:
            shelf.mkdir(exist_ok=True)
            place = shelf / f"{self.folder.name}-{other}"
            while place.exists():  # as when the folder was copied back by hand
                place = place.with_name(f"{place.name}+")
            moved = self.folder.rename(place)
            paragraph(f"Results of other parameters or data were moved to earlier/{moved.name}.")
        if not self.folder.exists() and (mine := shelf / f"{self.folder.name}-{own}").exists():
            mine.rename(self.folder)
