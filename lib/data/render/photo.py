"""Photographs a car: projection, background, shadow, polygons, camera faults, and the ground truth."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.spatial import ConvexHull

from lib.data.render.car import Car
from lib.data.render.shading import shade
from lib.data.render.shots import Shot

# A part seen at a more grazing angle than this (a cosine) is too thin to count as visible.
MIN_FACING = 0.2


class View:
    """A pinhole camera aimed at the car, framed so that the photo is the car's box plus the shot's margins."""

    def __init__(self, car: Car, shot: Shot) -> None:
        azimuth, elevation, roll = np.radians([shot.azimuth, shot.elevation, shot.roll])
        back = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
        right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
        down = np.cross(right, back)
        self.eye = back * shot.distance + [0, 0, 0.7]
        self.axes = np.array(
            [right * np.cos(roll) + down * np.sin(roll), down * np.cos(roll) - right * np.sin(roll), -back]
        )
        self.faces = np.flatnonzero(np.einsum("ij,ij->i", car.normals, self.eye - car.centres) > 0)
        flat = self._project(car.points)
        low, high = np.array([(axis.min(), axis.max()) for axis in flat.T]).T
        extent = (high - low) * (1 + shot.margins[:2] + shot.margins[2:])
        self.origin, self.scale = low - (high - low) * shot.margins[:2], shot.width / extent[0]
        self.size = (shot.width, int(np.ceil(extent[1] * self.scale)))
        self.corners = (flat - self.origin) * self.scale

    def _project(self, points: np.ndarray) -> np.ndarray:
        seen = self.axes @ points.T - (self.axes @ self.eye)[:, None]
        return (seen[:2] / seen[2]).T

    def pixels(self, points: np.ndarray) -> np.ndarray:
        return (self._project(points) - self.origin) * self.scale


def photograph(car: Car, shot: Shot) -> tuple[Image.Image, dict[str, Any]]:
    """The photo, and its ground truth under the catalog's column names."""
    view, rng = View(car, shot), np.random.default_rng(shot.scenery)
    # Drawing large and averaging down smooths the edges; small photos need more of it to keep thin lines thin.
    zoom = 4 if shot.camera else 2
    canvas = _background(car, view, shot, rng).resize(
        (view.size[0] * zoom, view.size[1] * zoom), Image.Resampling.NEAREST
    )
    draw, corners = ImageDraw.Draw(canvas), (view.corners * zoom).astype(int).ravel().tolist()
    starts, stops = (2 * car.starts[view.faces]).tolist(), (2 * car.starts[view.faces + 1]).tolist()
    inks = (shade(car, view.faces, view.eye, shot) @ [1, 1 << 8, 1 << 16]).tolist()
    for start, stop, ink in zip(starts, stops, inks, strict=True):
        draw.polygon(corners[start:stop], ink)
    image = canvas.reduce(zoom)
    return _degrade(image, rng) if shot.camera else image, _truth(car, view)


def _background(car: Car, view: View, shot: Shot, rng: np.random.Generator) -> Image.Image:
    """Road, skyline and the car's shadow, out of focus."""
    width, height = small = (view.size[0] // 2, view.size[1] // 2)
    shrink = np.array(small) / view.size
    road = rng.uniform(85, 165) + rng.uniform(-4, 4, 3) + rng.normal(0, 6, (5, 6, 1))
    image = Image.fromarray(road.astype(np.uint8)).resize(small, Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(image)
    for y in rng.uniform(1.2, 2.4) * np.array([-1, 1]) + rng.uniform(-0.4, 0.4):
        stripe = np.array([(-4, y, 0), (4, y, 0), (4, y + 0.12, 0), (-4, y + 0.12, 0)])
        if rng.random() < 0.5:
            draw.polygon((view.pixels(stripe) * shrink).ravel().tolist(), (205, 205, 195))
    if not shot.camera:
        horizon = height * rng.uniform(0.25, 0.5)
        draw.rectangle((0, 0, width, horizon), tuple((rng.uniform(150, 215) + np.array([0, 15, 35])).astype(int)))
        trees = rng.random() < 0.5
        for x, wide, tall, tone in rng.random((12, 4)).tolist():
            box = ((x - 0.1 * wide) * width, horizon * (0.9 - 1.1 * tall), (x + 0.1) * width, horizon)
            colour = (45 + 50 * tone, 75 + 55 * tone, 40 + 30 * tone) if trees else (100 + 95 * tone,) * 3
            (draw.ellipse if trees else draw.rectangle)(box, tuple(map(int, colour)))
    x, y = car.centres[:, :2].max(0) * [0.98, 0.92]
    footprint = np.array([(1, 0.7, 0), (0.88, 1, 0), (-0.88, 1, 0), (-1, 0.7, 0)]) * [x, y, 0]
    footprint = np.concatenate([footprint, -footprint])
    for spread, colour in (1.1, (62, 62, 66)), (0.97, (26, 26, 30)):
        draw.polygon((view.pixels(footprint * spread) * shrink).ravel().tolist(), colour)
    lit = np.asarray(image.filter(ImageFilter.BoxBlur(1))) * shot.light.astype(np.float32)
    return Image.fromarray(np.minimum(lit, 255).astype(np.uint8)).resize(view.size, Image.Resampling.BILINEAR)


def _degrade(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 0.7))))
    noise = rng.standard_normal(blurred.shape, np.float32) * rng.uniform(2, 5)
    return Image.fromarray(np.clip(blurred + noise, 0, 255).astype(np.uint8))


def _truth(car: Car, view: View) -> dict[str, Any]:
    parts: dict[str, list[list[float]]] = {}
    for name, point, normal in car.parts:
        sight = view.eye - point
        if normal @ sight > MIN_FACING * np.linalg.norm(sight):
            parts.setdefault(name, []).append(view.pixels(point[None])[0].round(1).tolist())
    outline = view.corners[ConvexHull(view.corners).vertices].round(1)
    # BoxCars' order: roof corner 1 joins the end and the side that face the camera, and corner i + 4 is below i.
    reach = np.array([axis.max() for axis in car.points.T]) * np.where(view.eye < 0, -1, 1)
    roof = np.array([(1, -1, 1), (1, 1, 1), (-1, 1, 1), (-1, -1, 1)]) * reach
    return {
        "box": [*np.floor(outline.min(0)).astype(int).tolist(), *np.ceil(outline.max(0)).astype(int).tolist()],
        "box3d": view.pixels(np.concatenate([roof, roof * [1, 1, 0]])).round(1).tolist(),
        "to_camera": bool(view.eye[0] > 0),
        "parts": parts,
        "silhouette": outline.tolist(),
    }
