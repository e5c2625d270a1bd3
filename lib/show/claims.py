"""The papers' numbers and claims, and the words in which a notebook and the report give a verdict."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from lib.system.files import notebook_file

GREEN, RED = "#01704f", "#b3261e"
STANDING_COLOURS = {"agrees": GREEN, "disagrees": RED, "holds": GREEN, "fails": RED}
STANDING_COLOURS |= {"inconclusive": "#8a6100", "not judged": "#666666"}


@cache
def papers() -> dict[str, Any]:
    """The papers' own numbers and claims, which live beside the notebooks."""
    return yaml.safe_load(notebook_file("the-papers.yaml").read_bytes())


def stated(name: str) -> dict[str, Any]:
    """A claim as the-papers.yaml states it. Any other name is a user's own claim, in its own words."""
    return {"by": "you", "claim": name, "measure": "The difference"} | papers()["claims"].get(name, {})


def agreement(claim: Mapping[str, Any]) -> str:
    """How a judged claim stands to its paper, which may itself have rejected it."""
    if "paper" not in claim or claim["verdict"] not in ("holds", "fails"):
        return ""
    return "agrees" if (claim["verdict"] == "holds") != claim.get("rejected", False) else "disagrees"


def standing(claim: Mapping[str, Any]) -> str:
    """What is counted and coloured: a hypothesis that holds against its paper is no success of the paper's."""
    return agreement(claim) or claim["verdict"]


def difference(claim: Mapping[str, Any]) -> str:
    return "{estimate:+z.1f} ({low:+z.1f} to {high:+z.1f})".format(**claim) if "estimate" in claim else ""


def in_words(claim: Mapping[str, Any], proxy: bool) -> str:
    """What follows a verdict."""
    if "estimate" not in claim:
        return claim["why"]
    text = [f"{claim['measure']}: {difference(claim)}.", claim["why"], claim["note"]]
    text += [f"The paper's: {claim['paper']}."] if "paper" in claim else []
    text += [f"This {agreement(claim)} with the paper."] if agreement(claim) else []
    text += ["This run is a proxy for the paper's experiment."] if proxy and "paper" in claim else []
    return " ".join(filter(None, text))
