"""Everything about a photo but the car: paint, pose, light and background. Nothing here knows the class."""

from typing import NamedTuple

import numpy as np

PAINTS = np.array(
    [
        (228, 228, 224), (176, 180, 186), (110, 114, 122), (52, 54, 62), (190, 32, 36), (122, 30, 44),
        (36, 78, 168), (104, 152, 200), (40, 104, 72), (226, 182, 48), (218, 108, 36), (188, 170, 138),
    ]
)  # fmt: skip


class Camera(NamedTuple):
    """A fixed surveillance camera. Angles are in degrees; azimuth 0 sees the front, 90 the left side."""

    azimuth: float
    elevation: float
    light: tuple[float, float, float]


CAMERAS = (
    Camera(28, 20, (1.0, 0.97, 0.88)),
    Camera(-32, 24, (0.84, 0.9, 1.0)),
    Camera(38, 17, (0.8, 0.8, 0.8)),
    Camera(-22, 18, (0.95, 0.84, 0.72)),
    Camera(150, 22, (0.88, 0.95, 0.9)),
)


class Shot(NamedTuple):
    """One photo's circumstances. `margins` are left, top, right and bottom, as shares of the car's box."""

    paint: np.ndarray
    azimuth: float
    elevation: float
    distance: float
    roll: float
    sun: float
    light: np.ndarray
    width: int
    margins: np.ndarray
    scenery: int
    camera: str = ""


def _paint(rng: np.random.Generator) -> np.ndarray:
    return rng.choice(PAINTS) * rng.uniform(0.9, 1.08) + rng.uniform(-6, 6, 3)


def web_shot(rng: np.random.Generator) -> Shot:
    """A photographer's view: mostly a front quarter, sometimes a rear one."""
    azimuth = rng.uniform(15, 70) if rng.random() < 0.72 else rng.uniform(115, 165)
    return Shot(
        paint=_paint(rng),
        azimuth=azimuth * rng.choice([-1, 1]),
        elevation=rng.uniform(5, 18),
        distance=rng.uniform(7.5, 12),
        roll=rng.uniform(-2.5, 2.5),
        sun=rng.uniform(-80, 80),
        light=rng.uniform(0.92, 1.08) * rng.uniform(0.97, 1.03, 3),
        width=int(rng.integers(232, 281)),
        margins=rng.uniform(0.03, 0.11, 4) * [1, 2, 1, 2],
        scenery=int(rng.integers(2**32)),
    )


def track_shots(rng: np.random.Generator, frames: int) -> list[Shot]:
    """One vehicle passing one camera: it keeps its paint, and grows and turns as it comes nearer."""
    number = int(rng.integers(len(CAMERAS)))
    camera, paint = CAMERAS[number], _paint(rng)
    lane, light = rng.uniform(-7, 7), np.array(camera.light) * rng.uniform(0.88, 1.1)
    widths = np.linspace(rng.integers(42, 50), rng.integers(52, 59), frames)
    return [
        Shot(
            paint=paint,
            azimuth=camera.azimuth + lane + 4 * near * np.sign(camera.azimuth),
            elevation=camera.elevation + 3 * near + rng.uniform(-2, 2),
            distance=20 - 4 * near,
            roll=rng.uniform(-4, 4),
            sun=40.0 * (number - 2),
            light=light,
            width=int(width),
            margins=rng.uniform(0.01, 0.16, 4),
            scenery=int(rng.integers(2**32)),
            camera=f"camera {number + 1}",
        )
        for near, width in zip(np.linspace(-1, 1, frames), widths, strict=True)
    ]
