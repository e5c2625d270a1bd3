"""Convex lofted shells and the polygons on them. Metres; x points forward, y to the car's left, z up."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator

MIRROR = np.array([1, -1, 1])

_ALONG = (1 - np.cos(np.linspace(0, np.pi, 9))) / 2
_ARC = np.sqrt(np.maximum(0, 1 - (2 * _ALONG - 1) ** 2))
# An outline is columns of (position, lower edge, upper edge), the edges in half heights about its middle.
OUTLINES = {
    "block": np.array([np.linspace(0, 1, 6), -np.ones(6), np.ones(6)]),
    "oval": np.array([_ALONG, -_ARC, _ARC]),
    "diamond": np.array([[0, 0.25, 0.5, 0.75, 1], [0.6, -0.4, -1, -0.4, 0.6], [0.7, 1, 1, 1, 0.7]]),
    "shield": np.array([[0, 0.2, 0.5, 0.8, 1], [0.5, -1, -1, -1, 0.5], [1, 1, 1, 1, 1]]),
    "wedge": np.array([[0, 0.2, 0.5, 0.8, 1], [-0.9, -1, -0.8, -0.4, 0.6], [-0.7, 0.4, 0.8, 1.1, 1.2]]),
    "slit": np.array([np.linspace(0, 1, 6), np.full(6, -0.1), np.full(6, 0.8)]),
}


class Material(IntEnum):
    """What a polygon is made of; `shading` gives each its colour and gloss."""

    PAINT = 0
    GLASS = 1
    PLASTIC = 2
    DARK = 3
    CHROME = 4
    LAMP = 5
    RED = 6
    SEAM = 7


@dataclass
class Shell:
    """A rounded box, symmetric about y = 0, whose ends and width change with height.

    `u` runs round it: 0 mid-front, 1 to 2 along the left side, 3 mid-rear. `v` runs from its base (0) to its top (1).
    `sections` holds rows of (v, front x, rear x, half width), and `top` rows of (x, z).
    """

    sections: ArrayLike
    top: ArrayLike
    base: float
    corner: float
    roundness: float

    def __post_init__(self) -> None:
        sections, top = np.asarray(self.sections), np.asarray(self.top)
        self.section_at = PchipInterpolator(sections[:, 0], sections[:, 1:])
        self.top_at = PchipInterpolator(top[:, 0], top[:, 1])

    def at(self, u: ArrayLike, v: ArrayLike) -> np.ndarray:
        """The points of the wall at (u, v), broadcast together."""
        u, v = np.broadcast_arrays(u, v)
        front, rear, half_width = np.moveaxis(self.section_at(v), -1, 0)
        turn = np.clip(np.minimum(u, 3 - u), -1, 1) * np.pi / 2
        bulge = self.corner * np.cos(turn) ** self.roundness * np.sign(1.5 - u)
        x = front - self.corner + np.clip(u - 1, 0, 1) * (rear - front + 2 * self.corner) + bulge
        return np.stack([x, half_width * np.sin(turn), self.base + v * (self.top_at(x) - self.base)], -1)

    def lid(self, u: np.ndarray, crown: float) -> np.ndarray:
        """The grid that closes the left half of the top, `crown` higher along the middle."""
        edge = self.at(u, 1.0)[:, None]
        share = np.array([1, 0.88, 0.62, 0.3, 0])[None]
        rise = crown * (1 - share**2.5) * (edge[..., 1] / edge[..., 1].max()) ** 0.6
        return np.stack(np.broadcast_arrays(edge[..., 0], edge[..., 1] * share, edge[..., 2] + rise), -1)


def across(share: ArrayLike, rear: bool = False) -> np.ndarray:
    """The `u` of a shell's end at a share of its half width."""
    u = np.arcsin(np.asarray(share)) * 2 / np.pi
    return 3 - u if rear else u


@dataclass
class Mesh:
    """Polygons in drawing order, and named parts. Everything added is mirrored to the car's right side.

    Each piece is convex and added after those that it can hide, so culling back faces replaces a depth sort.
    """

    polygons: list[np.ndarray] = field(default_factory=list)
    normals: list[np.ndarray] = field(default_factory=list)
    materials: list[Material] = field(default_factory=list)
    parts: list[tuple[str, np.ndarray, np.ndarray]] = field(default_factory=list)

    def add(self, polygon: np.ndarray, normal: np.ndarray, material: Material) -> None:
        self.polygons += [polygon, polygon * MIRROR]
        self.normals += [normal, normal * MIRROR]
        self.materials += [material, material]

    def add_grid(self, grid: np.ndarray, material: Material, inside: ArrayLike) -> None:
        """Add the quadrilaterals of a rows x columns x 3 grid, facing away from the point `inside`."""
        quads = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], 2).reshape(-1, 4, 3)
        normals = np.cross(quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1])
        normals *= np.sign((normals * (quads.mean(1) - np.asarray(inside))).sum())
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
        for quad, normal in zip(quads, normals, strict=True):
            self.add(quad, normal, material)

    def mark(self, name: str, point: np.ndarray, normal: ArrayLike) -> None:
        """Record a part, and its twin unless it lies on the centre line."""
        normal = np.asarray(normal) / np.linalg.norm(normal)
        self.parts.append((name, point, normal))
        if abs(point[1]) > 1e-6:
            self.parts.append((name, point * MIRROR, normal * MIRROR))
