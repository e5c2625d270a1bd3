"""What a notebook shows is also saved, in `<out>/<notebook>/`, and listed in its `study.json` for the report."""

import html
import inspect
import io
import json
import sys
import textwrap
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from filelock import FileLock
from PIL import Image

from lib import __version__
from lib.intervals import Interval, verdict
from lib.show.claims import in_words, papers, stated
from lib.show.fonts import add_fallbacks
from lib.show.manifest import MANIFEST, RECORD_FORMAT, read_manifest
from lib.show.sheets import PAGE, encoded, header, stacked
from lib.show.tables import as_csv, as_html, as_latex, readable
from lib.system.files import atomic, is_dry_run, writing_to

if TYPE_CHECKING:  # matplotlib and timm take seconds to import, and a report needs neither
    from matplotlib.figure import Figure

    from lib.engine.recipe import Recipe

ORIGIN = ["seeds", "made_by"]  # the columns in which a table says what made it
DPI, NARROWEST = 140, 600  # on screen, where a figure of one column is enlarged to this many pixels


def paper_table(name: str) -> pd.DataFrame:
    """One of the papers' tables, with `paper_` before each measured column."""
    table = papers()["tables"][name]
    return pd.DataFrame(table["rows"], columns=table["columns"])


def in_notebook() -> bool:
    return (ipython := sys.modules.get("IPython")) is not None and hasattr(ipython.get_ipython(), "kernel")


def display(bundle: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
    """A script gets the text alone."""
    if in_notebook():
        sys.modules["IPython.display"].display(bundle, raw=True, metadata=metadata)
    else:
        print(bundle["text/plain"])


def paragraph(text: str, lead: str = "", metadata: dict[str, Any] | None = None, preformatted: bool = False) -> None:
    """Show text that may hold users' class names, so never as Markdown."""
    body, bold = (html.escape(each).replace("$", "<span>$</span>") for each in (text, lead))
    tag, content = ("pre", body) if preformatted else ("p", f"<b>{bold}</b> {body}")
    page = f'<{tag} class="tex2jax_ignore mathjax_ignore">{content}</{tag}>'
    display({"text/html": page, "text/plain": f"{lead} {text}".strip()}, metadata)


class Record:
    """`about` says what the study is. `guard` raises if the notebook has moved on from it."""

    def __init__(
        self, out: Path, notebook: str, signature: str, about: dict[str, Any], guard: Callable[[], None] = lambda: None
    ) -> None:
        self.folder, self._guard = out / notebook, guard
        self._about = {"format": RECORD_FORMAT, "notebook": notebook, "signature": signature, **about}
        self._about |= {"caption": self.caption(), "version": __version__}

    def caption(self, rows: pd.DataFrame | None = None) -> str:
        """What stands under a result. Its number of seeds is that of its own `rows`, which must be this study's."""
        self._guard()
        about, rows = self._about, pd.DataFrame() if rows is None else rows
        self._require_own(set(rows["made_by"].unique()) if "made_by" in rows else set())
        if "data" not in about:
            return about["caption"]
        counts = rows["seeds"].dropna() if "seeds" in rows else [rows["seed"].nunique()] if "seed" in rows else []
        seeds = " or ".join(str(int(count)) for count in sorted(set(counts)))
        text = f"Data: {about['data']}. Split: {about['split']}. Preset: {about['preset']}"
        text += f", {seeds} seed{'s' * (seeds != '1')}" if seeds else ""
        return text + ". A proxy for the paper's experiment" * about["proxy"]

    def _require_own(self, makers: set[str] | frozenset[str]) -> None:
        if {maker for maker in makers if isinstance(maker, str)} - {"", self._about["signature"]}:
            raise ValueError(
                "These results were made from other parameters or data than this study's, so they are not saved as "
                "its own. Run the cell that makes the arms again, and those after it."
            )

    def table(self, name: str, table: pd.DataFrame, title: str, caption: str = "") -> None:
        """`caption` names the source of numbers that are not this run's."""
        caption, table = caption or self.caption(table), table.drop(columns=ORIGIN, errors="ignore")
        page = f"<p><b>{html.escape(title)}</b><br><small>{html.escape(caption)}</small></p>{as_html(table)}"
        display({"text/html": page, "text/plain": f"{title}. {caption}.\n{readable(table).to_string(index=False)}"})
        latex = "".join(f"% {line}\n" for line in f"{title}\n{caption}".splitlines()) + as_latex(table)
        files = {f"{name}.csv": as_csv(table).encode(), f"{name}.tex": latex.encode()}
        rows = json.loads(table.to_json(orient="records", double_precision=15))
        self._save(name, {"kind": "table", "title": title, "caption": caption, "rows": rows}, files)

    def metrics(self, table: pd.DataFrame) -> None:
        self.data("metrics", table)

    def data(self, name: str, table: pd.DataFrame) -> None:
        """Save a table that is too long to show."""
        caption, table = self.caption(table), table.drop(columns=ORIGIN, errors="ignore")
        labelled = table.assign(data=self._about["data"], preset=self._about["preset"])
        self._save(name, {"kind": "data", "caption": caption}, {f"{name}.csv": as_csv(labelled).encode()})

    def figure(self, name: str, figure: "Figure", title: str, of: pd.DataFrame | None = None) -> None:
        """`of` is the table or the trials that the figure shows."""
        from matplotlib import rc_context

        caption, layout = self.caption(of), figure.get_layout_engine()
        dpi = max(DPI, NARROWEST / figure.get_figwidth())
        add_fallbacks(figure)
        figure.savefig(png := io.BytesIO(), format="png", dpi=dpi, facecolor="white", pil_kwargs={"compress_level": 0})
        figure.set_layout_engine("none")  # laying it out is half the work, and is done
        with rc_context({"pdf.fonttype": 42}):  # TrueType, as publishers refuse Type 3
            figure.savefig(pdf := io.BytesIO(), format="pdf", dpi=300, metadata={"CreationDate": None})
        figure.set_layout_engine(layout)
        self._picture(name, {"kind": "figure", "title": title, "caption": caption}, Image.open(png), pdf.getvalue())

    def photos(self, name: str, image: Image.Image, title: str) -> None:
        """A figure that shows photos, which the data's terms may forbid you to pass on."""
        pdf = encoded(image, "PDF", resolution=image.width / PAGE, quality=95)
        self._picture(name, {"kind": "photos", "title": title, "caption": self.caption()}, image, pdf)

    def _picture(self, name: str, item: dict[str, Any], image: Image.Image, pdf: bytes) -> None:
        """The PNG gets passed around, so it bears its caption. The PDF is for a paper: its caption lies beside it."""
        top = header(item["title"], item["caption"], max(image.width, NARROWEST))
        page, words = stacked([top, image]), f"{item['title'].rstrip('.')}. {item['caption']}.".replace("?.", "?")
        png = encoded(page, "PNG", compress_level=3)
        shown = {"image/jpeg": encoded(page)} if item["kind"] == "photos" else {"image/png": png}
        display(shown | {"text/plain": f"{words} It is saved as {self.folder.name}/{name}.png."})
        files = {f"{name}.png": png, f"{name}.pdf": pdf, f"{name}.txt": f"{words}\n".encode()}
        self._save(name, item | {"header": top.height}, files)

    def source(self, *functions: Callable[..., Any]) -> None:
        """Show the code that really runs."""
        text = "\n".join(textwrap.dedent(inspect.getsource(function)) for function in functions)
        display({"text/markdown": f"```python\n{text}```", "text/plain": text})

    def network(self, name: str, recipe: "Recipe", title: str) -> None:
        from lib.show.networks import network_table

        self.table(name, network_table(recipe), title, "Sizes are those of one photo")

    def finding(self, name: str, text: str) -> None:
        self._guard()
        paragraph(text, "Finding.")
        self._save(name, {"kind": "finding", "text": text})

    def claim(self, name: str, interval: Interval, note: str = "") -> None:
        """Judge a claim that the measured difference is above zero: a name in the-papers.yaml, or your own sentence."""
        self._guard()
        self._require_own(interval.made_by)
        judged, why = verdict(interval)
        claim = stated(name) | dict(zip(("estimate", "low", "high"), interval.bounds, strict=True))
        self._judged(name, claim | {"seeds": interval.seeds, "verdict": judged, "why": why, "note": note})

    def not_judged(self, name: str, why: str) -> None:
        self._guard()
        self._judged(name, stated(name) | {"verdict": "not judged", "why": why, "note": ""})

    def _judged(self, name: str, claim: dict[str, Any]) -> None:
        paragraph(in_words(claim, self._about["proxy"]), f"“{claim['claim']}”: {claim['verdict']}.")
        self._save(name, claim | {"kind": "claim"})

    def _save(self, name: str, item: dict[str, Any], files: dict[str, bytes] | None = None) -> None:
        if is_dry_run():
            return
        with writing_to(self.folder):
            self.folder.parent.mkdir(parents=True, exist_ok=True)
        with writing_to(self.folder.parent), FileLock(self.folder.with_name(f".{self.folder.name}.lock")):
            # The same parameters' finished items stay, so that a rerun which stops early erases nothing.
            items = self._make_way() | {name: item}
            manifest = self._about | {"date": date.today().isoformat(), "items": items}
            # The manifest goes first, so that a folder never holds files without saying whose they are.
            files = {MANIFEST: json.dumps(manifest, indent=1, default=str).encode()} | (files or {})
            for file, content in files.items():
                with atomic(self.folder / file) as scratch:
                    scratch.write_bytes(content)

    def _make_way(self) -> dict[str, Any]:
        """Results of other parameters or data move to `earlier/`, and ours come back from there. Returns our items."""
        shelf, own = self.folder.parent / "earlier", self._about["signature"]
        if (self.folder / MANIFEST).exists() and (other := self._stored()["signature"]) != own:
            shelf.mkdir(exist_ok=True)
            place = shelf / f"{self.folder.name}-{other}"
            while place.exists():  # as when the folder was copied back by hand
                place = place.with_name(f"{place.name}+")
            moved = self.folder.rename(place)
            paragraph(f"Results of other parameters or data were moved to earlier/{moved.name}.")
        if not self.folder.exists() and (mine := shelf / f"{self.folder.name}-{own}").exists():
            mine.rename(self.folder)
        return self._stored()["items"]

    def _stored(self) -> dict[str, Any]:
        try:
            return read_manifest(self.folder)
        except ValueError:
            return {"signature": "unreadable", "items": {}}
