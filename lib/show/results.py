"""Everything that the notebooks saved below one results folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from lib.engine.store import StoredRun, stored_runs
from lib.show.record import MANIFEST, Record, papers, read_manifest
from lib.system.files import default_out
from lib.system.keys import key_of
from lib.system.workspace import Workspace

ORDER = (
    *("data_tour", "label_smoothing", "alpha_sweep", "open_set_scores", "architectures", "scaling"),
    *("hallucination", "parts", "cross_domain", "open_set_surveillance"),
)


class Results:
    """`data` and `preset`, where given, keep only the results of that source or preset."""

    def __init__(self, out: str | Path = "", data: str = "", preset: str = "") -> None:
        self.out = Path(out or default_out()).expanduser().absolute()
        found = {path.parent: read_manifest(path.parent) for path in sorted(self.out.rglob(MANIFEST))}
        self.everything = {
            folder: manifest
            for folder, manifest in found.items()
            if manifest["notebook"] != "results"
            and (not data or Path(data).name == Path(manifest["parameters"]["data"]).name)
            and (preset in ("", "auto") or preset == manifest["preset"].split()[0])
        }

    @property
    def current(self) -> dict[Path, dict[str, Any]]:
        """The results that no rerun has replaced, in reading order."""
        kept = (item for item in self.everything.items() if "earlier" not in item[0].relative_to(self.out).parts)
        return dict(sorted(kept, key=lambda item: (*ORDER, item[1]["notebook"]).index(item[1]["notebook"])))

    def name(self, folder: Path) -> str:
        return folder.relative_to(self.out).as_posix()

    def record(self) -> Record:
        sources = sorted({f"{manifest['data']}, {manifest['preset']}" for manifest in self.current.values()})
        about = {"caption": f"Data and presets: {'; '.join(sources) or 'nothing has run'}", "proxy": False}
        return Record(self.out, "results", key_of([each["signature"] for each in self.current.values()])[:12], about)

    def verdicts(self) -> pd.DataFrame:
        """A row for each claim and each result that judged it, or one that says "not run"."""
        rows = []
        for name, claim in papers()["claims"].items():
            stated = {"by": claim["by"], "claim": claim["claim"], "paper": claim.get("paper", "")}
            judged = [(folder, each) for folder, each in self.current.items() if name in each["items"]]
            for folder, manifest in judged:
                item, nested = manifest["items"][name], folder.parent != self.out
                run = f"{manifest['data']}, {manifest['preset']}" + f", {self.name(folder.parent)}" * nested
                ours = {"ours": item["estimate"], "ours_low": item["low"], "ours_high": item["high"]}
                rows.append(stated | ours | {"verdict": item["verdict"], "run": run + ", proxy" * manifest["proxy"]})
            rows += [] if judged else [stated | {"verdict": "not run"}]
        return pd.DataFrame(rows, columns=["by", "claim", "paper", "ours", "ours_low", "ours_high", "verdict", "run"])

    def metrics(self, seeds: Sequence[int] = ()) -> dict[str, pd.DataFrame]:
        """Each notebook's metrics, from all of its result folders."""
        tables: dict[str, list[pd.DataFrame]] = {}
        for folder, manifest in self.everything.items():
            if "metrics" in manifest["items"]:
                table = pd.read_csv(folder / "metrics.csv", keep_default_na=False, na_values=[""])
                table = table[table["seed"].isin(seeds)] if seeds else table
                tables.setdefault(manifest["notebook"], []).append(table.assign(folder=self.name(folder)))
        return {notebook: pd.concat(parts, ignore_index=True) for notebook, parts in tables.items()}

    def runs(self, seeds: Sequence[int] = ()) -> list[StoredRun]:
        runs = stored_runs(Workspace.at(self.out, "cpu").runs)
        return [run for run in runs if not seeds or run.record["recipe"]["seed"] in seeds]
