"""Builds the 3D car of a design: body, cabin, glass, lamps, grille and wheels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lib.data.render.designs import Design
from lib.data.render.mesh import OUTLINES, Material, Mesh, Shell, across

LEFT = np.array([0.0, 1.0, 0.0])


class Car(NamedTuple):
    """A mesh as arrays: polygon i has the corners `points[starts[i]:starts[i + 1]]`."""

    points: np.ndarray
    starts: np.ndarray
    centres: np.ndarray
    normals: np.ndarray
    materials: np.ndarray
    parts: list[tuple[str, np.ndarray, np.ndarray]]


def build_car(design: Design) -> Car:
    mesh, body = Mesh(), _body_shell(design)
    axles = design.body.length * np.array([0.305, -0.29])
    for x in axles:
        _add_tyre(mesh, design, x)
    u = np.concatenate([np.linspace(0, 1, 8), np.linspace(1, 2, 7)[1:-1], np.linspace(2, 3, 7)])
    inside = (0, 0, design.body.belt / 2)
    mesh.add_grid(body.at(u[:, None], [0.1, 0.28, 0.5, 0.68, 0.82, 0.93, 1]), Material.PAINT, inside)
    skirt = Material.PLASTIC if design.cladding else Material.PAINT
    mesh.add_grid(body.at(u[:, None], [0, 0.16 if design.cladding else 0.1]), skirt, inside)
    mesh.add_grid(body.lid(u, crown=0.07), Material.PAINT, inside)
    _add_front(mesh, body, design)
    _add_rear(mesh, body, design)
    _add_doors(mesh, body, design)
    for x in axles:
        _add_wheel(mesh, design, x, sill=body.base)
    _add_cabin(mesh, design)
    points = np.concatenate(mesh.polygons)
    starts = np.cumsum([0, *map(len, mesh.polygons)])
    centres = np.add.reduceat(points, starts[:-1]) / np.diff(starts)[:, None]
    return Car(points, starts, centres, np.array(mesh.normals), np.array(mesh.materials), mesh.parts)


def _body_shell(design: Design) -> Shell:
    body, end, width = design.body, design.body.length / 2, design.half_width
    rear, front = (np.array(body.base) - 0.5) * body.length
    return Shell(
        sections=[
            (0, end - 0.08, 0.12 - end, width * 0.95),
            (0.3, end, -end, width * 0.99),
            (0.6, end - 0.02, 0.02 - end, width),
            (0.86, end - 0.07, 0.05 - end, width * 0.975),
            (1, end - 0.17, 0.11 - end, width * 0.92),
        ],
        top=[
            (-end, body.belt - 0.02),
            (rear + 0.3, body.belt + 0.01),
            (front - 0.3, body.belt),
            (end - 0.55, body.belt - design.nose * 0.45),
            (end, body.belt - design.nose),
        ],
        base=body.wheel * 0.62,
        corner=0.2 + 0.25 * design.make.roundness,
        roundness=design.make.roundness,
    )


def _decal(
    mesh: Mesh,
    shell: Shell,
    material: Material,
    outline: str,
    span: ArrayLike,
    level: float,
    height: float,
    rear: bool = False,
) -> np.ndarray:
    """Wrap an outline on a shell's end, over `span` of the half width and about `level`; return its middle."""
    along, lower, upper = OUTLINES[outline]
    share = np.interp(along, [0, 1], np.asarray(span))
    v = level + height / 2 * np.stack([lower, upper], 1)
    mesh.add_grid(shell.at(across(share, rear)[:, None], v), material, (0, 0, 0.5))
    return shell.at(across(share[[0, -1]].mean(), rear), level)


def _add_front(mesh: Mesh, body: Shell, design: Design) -> None:
    make = design.make
    _decal(mesh, body, Material.DARK, "shield", (-design.intake, design.intake), 0.17, 0.17)
    height = make.grille_height * design.detail
    level = 0.88 - max(height, 0.26) / 2
    span = np.array(make.grille_span)
    _decal(mesh, body, Material.CHROME, make.grille, span + [-0.025, 0.025], level, height + 0.07)
    _decal(mesh, body, Material.DARK, make.grille, span, level, height)
    along, lower, upper = OUTLINES[make.grille]
    for step in np.linspace(0, 1, 7 if make.upright_bars else 5)[1:-1]:
        if make.upright_bars:
            low, high = (np.interp(step, along, edge) * height / 2 for edge in (lower, upper))
            u = across(np.interp(step, [0, 1], span) + np.array([[-0.008], [0.008]]))
            mesh.add_grid(body.at(u, [level + low, level + high]), Material.CHROME, (0, 0, 0.5))
        else:
            _decal(mesh, body, Material.CHROME, "block", span * 0.75, level + (step - 0.5) * height, 0.008)
    _decal(mesh, body, Material.CHROME, make.badge, (-0.075, 0.075), 0.76, 0.17)
    mesh.mark("grille", body.at(0.0, level), (1, 0, 0.2))

    inner = max(span[1] + 0.08, 0.52)
    middle = (inner + 0.96) / 2
    twin = make.lamp == "twin"
    for lamp in np.array([(inner, middle - 0.01), (middle + 0.01, 0.96)] if twin else [(inner, 0.96)]):
        outline, tall = "oval" if twin else make.lamp, 0.22 * design.detail
        _decal(mesh, body, Material.DARK, outline, lamp + [-0.025, 0.018], 0.75, tall + 0.07)
        _decal(mesh, body, Material.LAMP, outline, lamp, 0.75, tall)
    mesh.mark("headlamp", body.at(across(middle), 0.75), (1, 0.5, 0.2))
    if design.fog_lamps:
        _decal(mesh, body, Material.DARK, make.badge, (0.68, 0.92), 0.27, 0.2)
        _decal(mesh, body, Material.LAMP, "oval", (0.75, 0.85), 0.27, 0.11)
    _decal(mesh, body, Material.LAMP, "block", (-0.24, 0.24), 0.3, 0.12)


def _add_rear(mesh: Mesh, body: Shell, design: Design) -> None:
    make = design.make
    outline = "oval" if make.lamp == "twin" else make.lamp
    height = design.detail * (0.36 if make.lamp == "block" else 0.22)
    _decal(mesh, body, Material.DARK, outline, make.tail_span, 0.74, height + 0.05, rear=True)
    lamp = _decal(mesh, body, Material.RED, outline, make.tail_span, 0.74, height, rear=True)
    mesh.mark("tail lamp", lamp, (-1, 0.45, 0.2))
    _decal(mesh, body, Material.PLASTIC, "shield", (-design.intake - 0.3, design.intake + 0.3), 0.1, 0.18, rear=True)
    _decal(mesh, body, Material.SEAM, "block", (0, 1), 0.38, 0.008, rear=True)
    _decal(mesh, body, Material.LAMP, "block", (-0.26, 0.26), 0.53, 0.14, rear=True)
    _decal(mesh, body, Material.CHROME, make.badge, (-0.07, 0.07), 0.8, 0.14, rear=True)
    if design.fog_lamps:
        _decal(mesh, body, Material.CHROME, "oval", (0.52, 0.68), 0.1, 0.1, rear=True)


def _add_doors(mesh: Mesh, body: Shell, design: Design) -> None:
    seams = (1.25, 1.6) if design.body.pillars[0] > 0.6 else (1.25, 1.51, 1.74)
    for u in seams:
        mesh.add_grid(body.at([[u], [u + 0.002]], [0.16, 0.5, 0.82, 1]), Material.SEAM, (0, 0, 0.5))
    for u in seams[1:]:
        mesh.add_grid(body.at([[u - 0.06], [u - 0.02]], [0.79, 0.82]), Material.CHROME, (0, 0, 0.5))


def _ring(x: float, y: float, z: float, radius: ArrayLike, angles: np.ndarray) -> np.ndarray:
    radius = np.asarray(radius)
    return np.stack(np.broadcast_arrays(x + radius * np.cos(angles), y, z + radius * np.sin(angles)), -1)


def _add_tyre(mesh: Mesh, design: Design, x: float) -> None:
    """The tread and the inner wall, which show only below the body."""
    radius, angles = design.body.wheel, np.linspace(-np.pi, 0, 9)
    outer, inner = (_ring(x, design.half_width - depth, radius, radius, angles) for depth in (0, 0.24))
    mesh.add_grid(np.stack([outer, inner]), Material.DARK, (x, design.half_width, radius))
    mesh.add(inner, -LEFT, Material.DARK)


def _add_wheel(mesh: Mesh, design: Design, x: float, sill: float) -> None:
    radius, y = design.body.wheel, design.half_width
    arch, circle = np.linspace(-0.4, np.pi + 0.4, 15), np.linspace(0, 2 * np.pi, 20, endpoint=False)
    for extra, material in (0.1, Material.PLASTIC if design.cladding else Material.PAINT), (0.055, Material.DARK):
        edge = _ring(x, y - 0.01, radius, radius + extra, arch)
        edge[:, 2] = np.maximum(edge[:, 2], sill)
        mesh.add(edge, np.array([0, 0.98, 0.2]), material)
    for share, material in (1, Material.PLASTIC), (0.72, Material.CHROME), (0.64, Material.DARK):
        mesh.add(_ring(x, y, radius, radius * share, circle), LEFT, material)
    spokes = design.make.spokes
    angles = (np.arange(spokes)[:, None] + [-0.3, -0.13, 0.13, 0.3]).ravel() * 2 * np.pi / spokes + x
    mesh.add(_ring(x, y, radius, radius * np.tile([0.2, 0.68, 0.68, 0.2], spokes), angles), LEFT, Material.CHROME)
    mesh.mark("wheel", np.array([x, y, radius]), LEFT)


def _add_cabin(mesh: Mesh, design: Design) -> None:
    body, width = design.body, design.half_width
    (rear, front), (roof_rear, roof_front) = (np.array([body.base, body.roof]) - 0.5) * body.length
    rear = max(rear, 0.11 - body.length / 2)
    cabin = Shell(
        sections=[
            (0, front, rear, width * 0.91),
            (0.86, roof_front + 0.16, roof_rear - 0.08, width * 0.75),
            (1, roof_front, roof_rear + 0.05, width * 0.68),
        ],
        top=[
            (rear, body.height - 0.13),
            ((roof_rear + roof_front) / 2, body.height - 0.04),
            (front, body.height - 0.15),
        ],
        base=body.belt,
        corner=0.26,
        roundness=0.7,
    )
    inside = ((rear + front) / 2, 0, body.belt)
    # A mirror is drawn before the cabin, and again after it only for the side that faces the camera.
    mirror = _ring(0, 0, 0, 1, np.linspace(0, 2 * np.pi, 10, endpoint=False))[:, [1, 0, 2]] * [0, 0.1, 0.06]
    mirror += [front - 0.48, width + 0.05, body.belt + 0.08]
    mirror[:, 0] -= (mirror[:, 1] - width) * 0.5
    mesh.add(mirror, np.array([0.9, 0.4, 0.15]), Material.PAINT)
    mesh.add(mirror, np.array([-0.9, -0.4, 0.15]), Material.PLASTIC)
    u = np.concatenate([np.linspace(0, 1, 5), [1.25, 1.5, 1.75], np.linspace(2, 3, 5)])
    mesh.add_grid(cabin.at(u[:, None], [0, 0.45, 0.86, 1]), Material.PAINT, inside)
    mesh.add_grid(cabin.lid(u, crown=0.04), Material.PAINT, inside)
    mesh.add_grid(cabin.at(np.linspace(0, 0.76, 6)[:, None], [0.06, 0.33, 0.6, 0.87]), Material.GLASS, inside)
    mesh.add_grid(cabin.at(np.linspace(2.36, 3, 5)[:, None], [0.18, 0.5, 0.84]), Material.GLASS, inside)
    mesh.mark("windscreen", cabin.at(0.0, 0.46), (body.height - body.belt, 0, (front - roof_front) * 0.6))
    edges = [1.0, *(1 + np.array(body.pillars) * 0.95), 1.95]
    mesh.add_grid(cabin.at(np.linspace(0.98, 1.96, 5)[:, None], [0.03, 0.45, 0.86]), Material.DARK, inside)
    for start, stop in zip(edges, edges[1:], strict=False):
        mesh.add_grid(cabin.at([[start + 0.015], [stop - 0.015]], [0.08, 0.45, 0.81]), Material.GLASS, inside)
    mesh.add(mirror, np.array([0.1, 0.98, 0.15]), Material.PLASTIC)
