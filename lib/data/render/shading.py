"""The colour of each polygon: diffuse light, a highlight, and the sky or ground mirrored in it."""

import numpy as np

from lib.data.render.car import Car
from lib.data.render.mesh import Material
from lib.data.render.shots import Shot

# Red, green, blue and gloss; paint and its seams take their colour from the shot.
SURFACES = {
    Material.PAINT: (0, 0, 0, 0.14),
    Material.GLASS: (22, 32, 42, 0.3),
    Material.PLASTIC: (40, 40, 43, 0.03),
    Material.DARK: (11, 11, 13, 0),
    Material.CHROME: (225, 228, 234, 0.15),
    Material.LAMP: (310, 308, 290, 0.1),
    Material.RED: (245, 22, 26, 0.05),
    Material.SEAM: (0, 0, 0, 0),
}
_SURFACES = np.array([SURFACES[material] for material in Material], float)
SKY = np.array([205, 222, 245])


def shade(car: Car, faces: np.ndarray, eye: np.ndarray, shot: Shot) -> np.ndarray:
    """RGB, from 0 to 255, of the polygons numbered `faces` as seen from `eye`."""
    surfaces = _SURFACES.copy()
    surfaces[Material.PAINT, :3], surfaces[Material.SEAM, :3] = shot.paint, shot.paint * 0.5
    surfaces, normals, centres = surfaces[car.materials[faces]], car.normals[faces], car.centres[faces]
    bearing = np.radians(shot.azimuth + shot.sun)
    sun = np.array([0.64 * np.cos(bearing), 0.64 * np.sin(bearing), 0.77])
    view = eye - centres
    view /= np.linalg.norm(view, axis=1, keepdims=True)
    facing = (normals * view).sum(1, keepdims=True)
    mirrored = 2 * facing * normals - view
    diffuse = 0.6 + 0.1 * normals[:, 2] + 0.36 * np.maximum(normals @ sun, 0)
    diffuse *= np.minimum(0.72 + 0.42 * centres[:, 2], 1)
    surroundings = np.interp(mirrored[:, 2], [-0.3, 0, 0.25, 1], [0.2, 0.35, 1, 0.55])[:, None] * SKY
    gloss = surfaces[:, 3:] * (1 + 1.6 * (1 - facing) ** 3)
    highlight = 420 * surfaces[:, 3:] * np.maximum(mirrored @ sun, 0)[:, None] ** 10
    colours = surfaces[:, :3] * diffuse[:, None] * (1 - gloss) + surroundings * gloss + highlight
    return np.clip(colours * shot.light, 0, 255).astype(int)
