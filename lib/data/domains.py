"""A web domain and a surveillance domain that share classes: the data of Lin et al."""

from dataclasses import replace

import pandas as pd

from lib.data.cameras import Degrade
from lib.data.catalog import catalog_of
from lib.data.class_map import apply_class_map
from lib.data.sides import hold_out_groups, stable_uniform
from lib.data.splits import Split, split_catalog
from lib.data.views import derive, join

SIMULATED_SHARE = 0.5


def in_domain(rows: pd.DataFrame, domain: str) -> pd.DataFrame:
    return rows[rows["domain"] == domain]


def paired_sources(surveillance: pd.DataFrame, web: pd.DataFrame, class_map: dict[str, str]) -> pd.DataFrame:
    """Two sources as one catalog, under the surveillance source's class names."""
    if strangers := sorted(class_map.keys() - set(surveillance["label"])):
        raise ValueError(f"The class map names {strangers[0]!r}, which is no class of the surveillance source.")
    if not any(class_map.values()):
        raise ValueError("No surveillance class has a web partner. Edit the class map, and pass it as `class_map`.")
    web = apply_class_map(web, class_map)
    # Each source numbers its own tracks.
    web = web.assign(domain="web", track=web["track"].where(web["track"] == "", "web/" + web["track"]))
    # Grouped anew, since a photo may have a copy in the other source.
    return catalog_of(pd.concat([surveillance.assign(domain="surveillance"), web], ignore_index=True))


def with_surveillance(catalog: pd.DataFrame, camera: Degrade) -> pd.DataFrame:
    """The catalog as a view of both domains. Of web photos alone, half of each class becomes simulated surveillance."""
    domains = set(catalog["domain"])
    if "web" not in domains:
        raise ValueError("This source holds surveillance photos only. Give web photos of its classes with `--web`.")
    if "surveillance" in domains:
        return derive(catalog)
    rows = catalog.sort_values(["label", "digest"], ignore_index=True)
    # What the source holds out must not become a web photo, since those all train.
    chosen = rows["split"].isin(["val", "test"]).groupby(rows["group"]).transform("any").to_numpy().copy()
    rest = rows[~chosen]
    lots = stable_uniform(rest["group"].tolist(), "simulated", 0)
    chosen[~chosen] = hold_out_groups(rest, lots, SIMULATED_SHARE, spare=1)
    return join(derive(rows[chosen], camera).assign(domain="surveillance", origin="simulated"), rows[~chosen])


def split_domains(catalog: pd.DataFrame, seed: int, how: str = "auto", known: float = 1.0) -> Split:
    """Split the surveillance photos, keeping a published test set. Web photos of known classes only ever train."""
    split = split_catalog(in_domain(catalog, "surveillance"), seed, how=how, known=known)
    return with_web(split, in_domain(catalog, "web"))


def with_web(split: Split, web: pd.DataFrame) -> Split:
    """The web photos of known classes train too, unless they are marked test or are copies of a held-out photo."""
    held_back = pd.concat(
        [split.rows.loc[split.rows["side"] != "train", "group"], web["group"][web["split"] == "test"]]
    )
    web = web[web["label"].isin(split.known) & ~web["group"].isin(held_back)]
    if web.empty:
        raise ValueError("No known surveillance class has web photos. The two domains must share class names.")
    return replace(split, rows=join(split.rows, web.assign(side="train")))


def undegraded(rows: pd.DataFrame) -> pd.DataFrame:
    """Simulated surveillance photos as they were before the simulator: the ceiling for any restoration."""
    return derive(rows.drop(columns="steps"))
