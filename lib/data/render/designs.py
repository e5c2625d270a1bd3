"""The made-up makes and models: a make fixes the face of its cars, a model their body and details."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Make(NamedTuple):
    """A design language. Outlines name entries of `mesh.OUTLINES`; spans are shares of the half width."""

    name: str
    models: tuple[str, str, str, str]
    grille: str
    grille_span: tuple[float, float]
    grille_height: float
    upright_bars: bool
    lamp: str
    tail_span: tuple[float, float]
    badge: str
    spokes: int
    roundness: float


class Body(NamedTuple):
    """A body style: sizes in metres, and where the cabin's base and roof end, as shares of the length from the rear."""

    length: float
    belt: float
    height: float
    wheel: float
    base: tuple[float, float]
    roof: tuple[float, float]
    pillars: tuple[float, ...]


MAKES = (
    Make("Arvane", ("Sola", "Pico", "Terra", "Vento"),
         "shield", (-0.42, 0.42), 0.50, False, "wedge", (0.5, 0.99), "oval", 5, 0.8),
    Make("Belmora", ("Regent", "Minuet", "Ranger", "Tourer"),
         "oval", (0.04, 0.46), 0.27, True, "twin", (0.6, 0.97), "oval", 8, 0.65),
    Make("Corvik", ("K4", "K1", "K7", "K9"),
         "block", (-0.55, 0.55), 0.26, True, "block", (0.78, 0.99), "block", 6, 0.45),
    Make("Dunari", ("Lume", "Bibo", "Monte", "Rapida"),
         "oval", (-0.46, 0.46), 0.44, False, "oval", (0.48, 0.95), "diamond", 3, 0.95),
    Make("Elstrom", ("Fjord", "Holm", "Tundra", "Vik"),
         "block", (-0.62, 0.62), 0.11, False, "slit", (0.0, 0.99), "block", 7, 0.6),
    Make("Fenwyr", ("Kite", "Wren", "Osprey", "Merlin"),
         "diamond", (-0.3, 0.3), 0.52, True, "shield", (0.35, 0.99), "shield", 4, 0.85),
)  # fmt: skip

SALOON = Body(4.6, 0.92, 1.42, 0.33, (0.13, 0.73), (0.28, 0.57), (0.5,))
HATCHBACK = Body(4.1, 0.92, 1.48, 0.31, (0.015, 0.76), (0.13, 0.57), (0.48,))
OFF_ROADER = Body(4.5, 1.12, 1.74, 0.39, (0.01, 0.73), (0.07, 0.60), (0.36, 0.72))
COUPE = Body(4.5, 0.9, 1.38, 0.33, (0.1, 0.72), (0.3, 0.56), (0.66,))
ESTATE = Body(4.5, 0.92, 1.47, 0.33, (0.012, 0.73), (0.08, 0.58), (0.35, 0.7))


@dataclass(frozen=True)
class Design:
    """One class: a make's language on one body, with the model's own details."""

    label: str
    make: Make
    body: Body
    half_width: float
    nose: float
    detail: float
    intake: float
    fog_lamps: bool
    cladding: bool


def designs(makes: int, seed: int, facelifts: int = 0) -> list[Design]:
    """Four models for each of the first `makes` makes, and a second generation of the first `facelifts` of them."""
    rng = np.random.default_rng([seed, 0])
    found = []
    for number, make in enumerate(MAKES[:makes]):
        bodies = (SALOON, HATCHBACK, OFF_ROADER, ESTATE if number % 3 == 1 else COUPE)
        models = list(zip(make.models, bodies, strict=True))
        for model, body in models + [(f"{model} II", body) for model, body in models[:facelifts]]:
            longer, taller = rng.uniform(0.97, 1.03, 2)
            found.append(
                Design(
                    label=f"{make.name} {model}",
                    make=make,
                    body=body._replace(length=body.length * longer, height=body.height * taller),
                    half_width=rng.uniform(0.85, 0.95),
                    nose=rng.uniform(0.08, 0.2),
                    detail=rng.uniform(0.85, 1.15),
                    intake=rng.uniform(0.3, 0.65),
                    fog_lamps=rng.random() < 0.5,
                    cladding=body is OFF_ROADER or rng.random() < 0.2,
                )
            )
    return found
