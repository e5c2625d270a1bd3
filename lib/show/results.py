"""Everything that the notebooks saved below one results folder."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from lib.data.notices import notify
from lib.show.claims import STANDING_COLOURS, agreement, papers, standing, stated
from lib.show.manifest import MANIFEST, read_manifest
from lib.show.record import Record
from lib.system.files import default_out

if TYPE_CHECKING:
    from lib.engine.store import StoredRun

ORDER = (
    *("data_tour", "label_smoothing", "from_scratch", "alpha_sweep", "open_set_scores", "architectures", "scaling"),
    *("hallucination", "parts", "cross_domain", "open_set_surveillance", "recogniser"),
)
Manifests = dict[Path, dict[str, Any]]


class Results:
    """`data` and `preset`, where given, keep only the results of that source or preset, even if they were replaced."""

    def __init__(self, out: str | Path = "", data: str = "", preset: str = "") -> None:
        self.out = Path(out or default_out()).expanduser().absolute()
        wanted = {"data": Path(data).name, "preset": "" if preset == "auto" else preset}
        self.filter = {name: value for name, value in wanted.items() if value}
        self.everything: Manifests = {}
        self.damaged: dict[str, str] = {}  # why, by the folder's name
        for folder in (path.parent for path in sorted(self.out.rglob(MANIFEST))):
            try:
                manifest = read_manifest(folder)
            except ValueError as error:
                self.damaged[self.name(folder)] = str(error)
                continue
            source = Path(str(manifest["parameters"].get("data", "rendered"))).name
            own = {"data": source, "preset": manifest["preset"].partition(" ")[0]}
            if manifest["notebook"] != "results" and self.filter.items() <= own.items():
                self.everything[folder] = manifest
        notify("Results left out", (f"{name}: {why}" for name, why in self.damaged.items()))
        self.current = self._current()

    def _current(self) -> Manifests:
        """Each notebook's latest results, in reading order."""
        shelved = [folder for folder in self.everything if "earlier" in folder.relative_to(self.out).parts]
        latest = {folder: folder for folder in self.everything if folder not in shelved}
        for folder in sorted(shelved, key=lambda each: -(each / MANIFEST).stat().st_mtime) if self.filter else ():
            latest.setdefault(folder.parent.with_name(self.everything[folder]["notebook"]), folder)
        kept = [(folder, self.everything[folder]) for _, folder in sorted(latest.items())]
        return dict(sorted(kept, key=lambda item: (*ORDER, item[1]["notebook"]).index(item[1]["notebook"])))

    def name(self, folder: Path) -> str:
        return folder.relative_to(self.out).as_posix()

    @property
    def wanted(self) -> str:
        """The filter, to end a sentence with."""
        return " with " * bool(self.filter) + " and ".join(f"{name} {value}" for name, value in self.filter.items())

    def record(self) -> Record:
        """It holds nothing that the other folders lack, so under its one signature it replaces itself."""
        sources = sorted({f"{manifest['data']}, {manifest['preset']}" for manifest in self.current.values()})
        about = {"caption": f"Data and presets: {'; '.join(sources) or 'nothing has run'}", "proxy": False}
        return Record(self.out, "results", "summary", about)

    def claims(self) -> list[dict[str, Any]]:
        """Each claim of each result, and those that no result has. The papers' come first, and users' own last."""
        found: dict[str, list[dict[str, Any]]] = {name: [] for name in papers()["claims"]}
        for folder, manifest in self.current.items():
            home = folder.parents[folder.parent.name == "earlier" and folder.parent != self.out]
            run = [manifest["data"], manifest["preset"], *["proxy"] * manifest["proxy"]]
            run += [self.name(home)] if self.out in home.parents else []
            for name, item in manifest["items"].items():
                if item["kind"] == "claim":
                    origin = {"name": name, "folder": self.name(folder), "run": ", ".join(run)}
                    found.setdefault(name, []).append(item | origin)
        return [claim for name, own in found.items() for claim in own or self._missing(name)]

    def _missing(self, name: str) -> list[dict[str, Any]]:
        claim = stated(name)
        notebook = claim.get("shown", [""])[0]
        if any(manifest["notebook"] == notebook for manifest in self.current.values()):
            why = "saved no verdict on it: it stopped early, or is of an earlier version"
        elif notebook in (Path(folder).name for folder in self.damaged):
            why = "has results that cannot be read"
        else:
            why = f"has not run{self.wanted}"
        why = f"Its notebook{f', {notebook},' if notebook else ''} {why}."
        return [] if claim.get("retired") else [claim | {"name": name, "verdict": "not judged", "why": why, "run": ""}]

    def verdicts(self) -> pd.DataFrame:
        """`claims` as a table."""
        rows = [{"paper": "", "agreement": agreement(claim)} | claim for claim in self.claims()]
        columns = ["by", "claim", "paper", "estimate", "low", "high", "verdict", "agreement", "why", "run"]
        names = {"estimate": "ours", "low": "ours_low", "high": "ours_high"}
        return pd.DataFrame(rows, columns=columns).rename(columns=names)

    def counts(self) -> dict[str, dict[str, int]]:
        """How many of each author's claims stand how."""
        counts: dict[str, Counter[str]] = {}
        for claim in self.claims():
            counts.setdefault(claim["by"], Counter())[standing(claim)] += 1
        return {by: {name: own[name] for name in STANDING_COLOURS if own[name]} for by, own in counts.items()}

    def metrics(self, seeds: Sequence[int] = ()) -> dict[str, pd.DataFrame]:
        """Each notebook's metrics, from all of its result folders."""
        tables: dict[str, list[pd.DataFrame]] = {}
        for folder, manifest in (self.current | self.everything).items():
            if "metrics" in manifest["items"]:
                try:
                    table = pd.read_csv(folder / "metrics.csv", keep_default_na=False, na_values=[""])
                    table = table[table["seed"].isin(seeds or table["seed"])]
                except (OSError, ValueError, KeyError):
                    notify("Left out, as it is missing, damaged or without seeds", [f"{self.name(folder)}/metrics.csv"])
                    continue
                tables.setdefault(manifest["notebook"], []).append(table.assign(folder=self.name(folder)))
        return {notebook: pd.concat(parts, ignore_index=True) for notebook, parts in tables.items()}

    def runs(self, seeds: Sequence[int] = ()) -> list["StoredRun"]:
        from lib.engine.store import stored_runs  # it imports timm, which the report has no use for
        from lib.system.workspace import Workspace

        runs = stored_runs(Workspace.at(self.out, "cpu").runs)
        return [run for run in runs if not seeds or run.record["recipe"]["seed"] in seeds]
