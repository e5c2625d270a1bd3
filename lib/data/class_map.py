"""Which web class stands for each surveillance class: proposed by the kit, edited by the user."""

import json
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import yaml
from pandas import DataFrame

from lib.system.files import atomic
from lib.system.hints import did_you_mean

HEADER = "# surveillance class: web class. Write '' where a class has no partner.\n"
# A generation or a model year at the end. Two words must come first, as "Peugeot 2008" is a model.
EDITION = re.compile(r"^(\S+ .+?)(?: mk ?(?:\d+|[ivx]+)| (?:19|20)\d\d)+$")


def propose_class_map(surveillance: DataFrame, web: DataFrame) -> dict[str, str]:
    """Each surveillance label's web label, or "" where there is none or more than one.

    Classes pair by `model_id` if both tables have it. Otherwise their names must agree but for case, accents and
    punctuation, or for a generation or year that only one of them states. Similar spelling counts for nothing:
    an A4 is not an A5.
    """
    labels = sorted(surveillance["label"].unique())
    if "model_id" in surveillance and "model_id" in web:
        model_ids = dict(zip(surveillance["label"], surveillance["model_id"], strict=True))
        partners = dict(zip(web["model_id"], web["label"], strict=True))
        return {label: partners.get(model_ids[label], "") for label in labels}
    web_keys = {label: _keys(label) for label in web["label"].unique()}
    return {label: label if label in web_keys else _partner(label, web_keys) for label in labels}


def _keys(label: str) -> tuple[str, str]:
    """The normalised name in full, and without its edition."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", label.casefold()) if not unicodedata.combining(char))
    words = re.sub(r"^vw\b", "volkswagen", " ".join(re.findall(r"[^\W_]+|\+", plain)))
    # Spaces go, so that F-150 meets F150, except between digits: a 9-3 is not a 93.
    full, short = (re.sub(r"(?<!\d) | (?!\d)", "", name) for name in (words, EDITION.sub(r"\1", words)))
    return full or label, short or label


def _partner(label: str, web_keys: dict[str, tuple[str, str]]) -> str:
    full, short = _keys(label)
    same = [name for name, keys in web_keys.items() if keys[0] == full]
    close = same or [name for name, keys in web_keys.items() if keys[0] == short or keys[1] == full]
    return close[0] if len(close) == 1 else ""


def write_class_map(mapping: Mapping[str, str], path: str | Path) -> None:
    """Write one pair a line: as JSON if the name ends in .json, else as YAML."""
    path = Path(path)
    if path.suffix.lower() == ".json":
        text = json.dumps(dict(mapping), indent=2, ensure_ascii=False) + "\n"
    else:
        text = HEADER + yaml.safe_dump(dict(mapping), allow_unicode=True, sort_keys=False, width=1000)
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_class_map(path: str | Path) -> dict[str, str]:
    """Read an edited map. Names such as 1, NA and no stay text, quoted or not."""
    path = Path(path)
    wanted = f'{path} must pair each surveillance class with one web class, as in "skoda fabia": "Skoda Fabia"'
    try:
        if path.suffix.lower() == ".json":
            mapping = json.loads(path.read_bytes(), parse_int=str, parse_float=str)
        else:
            mapping = yaml.load(path.read_bytes(), yaml.BaseLoader)  # Builds only strings, lists and dicts.
    except (ValueError, yaml.YAMLError) as cause:
        raise ValueError(f"{wanted}: {cause}") from cause
    if not isinstance(mapping, dict) or not all(isinstance(name, str | None) for name in mapping.values()):
        raise ValueError(f"{wanted}.")
    return {unicodedata.normalize("NFC", a): unicodedata.normalize("NFC", b or "") for a, b in mapping.items()}


def apply_class_map(web: DataFrame, mapping: Mapping[str, str]) -> DataFrame:
    """The web rows that have a partner, under its name; once for each, where several share a web class."""
    pairs = {label: partner for label, partner in mapping.items() if partner}
    if not pairs:
        raise ValueError("No surveillance class has a web partner. Edit the class map, or name the classes alike.")
    names = set(web["label"].unique())
    if unknown := sorted(set(pairs.values()) - names):
        hint = did_you_mean(unknown[0], sorted(names))
        raise ValueError(f"The class map names web classes that do not exist: {unknown}. Correct or blank them.{hint}")
    partners = {name: [label for label, partner in pairs.items() if partner == name] for name in set(pairs.values())}
    kept = web[web["label"].isin(partners)]
    repeated = kept.assign(label=[partners[name] for name in kept["label"]]).explode("label", ignore_index=True)
    return repeated.astype({"label": str})
