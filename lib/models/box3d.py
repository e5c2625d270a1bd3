"""The three inputs that Sochor et al. 2016 (BoxCars) make from a vehicle's 3D box: unpacked photo, raster and view.

`corners` are eight (x, y) points in the photo's pixels. Corners 0 to 3 are the roof and corner i + 4 lies below corner
i. The paper leaves the encodings of the raster and the view open; the docstrings state the ones used here.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Corners = Tensor | Sequence[Sequence[float]]

# The visible end (front or rear), side and roof, each clockwise from its top left corner on the canvas.
FACES = torch.tensor([[0, 1, 5, 4], [1, 2, 6, 5], [0, 3, 2, 1]])
END_WIDTH, ROOF_HEIGHT = 75 / 224, 100 / 224
RASTER_SIZE = 8
SAMPLES_PER_CELL = 8
BOX_CODE_WIDTH = 4 * RASTER_SIZE**2 + 6


def unpack(photo: Tensor, corners: Corners, size: tuple[int, int] = (224, 224)) -> Tensor:
    """Warp each visible face by its own homography onto a black canvas of `size` (height, width).

    The end lies at the bottom left, the side to its right, and the roof above the side.
    """
    top, left = round(size[0] * ROOF_HEIGHT), round(size[1] * END_WIDTH)
    faces = _points(corners)[FACES] / torch.tensor([photo.shape[2], photo.shape[1]]) * 2 - 1
    outside = 3.0
    grid = torch.full((*size, 2), outside)
    for face, region in zip(faces, (grid[top:, :left], grid[top:, left:], grid[:top, left:]), strict=True):
        sources = F.pad(_cell_centres(*region.shape[:2]), (0, 1), value=1) @ _homography(face).T
        region.copy_((sources[..., :2] / sources[..., 2:]).nan_to_num(outside).clamp(-outside, outside))
    return F.grid_sample(photo[None].float(), grid[None], align_corners=False)[0].round().to(torch.uint8)


def raster(corners: Corners, to_camera: bool | None, size: int = RASTER_SIZE) -> Tensor:
    """4 x size x size: how much of each cell of the box's bounding rectangle the front, rear, side and roof cover.

    Where the direction is unknown, the visible end counts half as front and half as rear.
    """
    points = _points(corners)
    low, high = points.aminmax(dim=0)
    samples = low + (high - low) * _cell_centres(size * SAMPLES_PER_CELL, size * SAMPLES_PER_CELL)
    starts = points[FACES][:, :, None, None]
    edges, offsets = starts.roll(-1, dims=1) - starts, samples - starts
    turns = edges[..., 0] * offsets[..., 1] - edges[..., 1] * offsets[..., 0]
    inside = (turns > 0).all(1) | (turns < 0).all(1)  # A mirrored box runs the other way round.
    end, side, roof = F.avg_pool2d(inside.float(), SAMPLES_PER_CELL)
    front = 0.5 if to_camera is None else float(to_camera)
    return torch.stack((front * end, (1 - front) * end, side, roof))


def view_vectors(corners: Corners, to_camera: bool | None) -> Tensor:
    """Three unit vectors (x, y) from the box's centre towards the centres of its front, visible side and roof.

    The front is the visible end unless the vehicle is known to drive away. A face on the centre gives (0, 0).
    """
    points = _points(corners)
    vectors = F.normalize(points[FACES].mean(1) - points.mean(0), dim=1, eps=1e-6)
    if to_camera is not None and not to_camera:
        vectors[0] *= -1
    return vectors.flatten().float()


def box_code(corners: Corners, to_camera: bool | None) -> Tensor:
    """The raster and the view as `BOX_CODE_WIDTH` numbers, to be joined to the pooled features."""
    return torch.cat((raster(corners, to_camera).flatten(), view_vectors(corners, to_camera)))


def _points(corners: Corners) -> Tensor:
    points = torch.as_tensor(corners, dtype=torch.float64)
    if points.shape != (8, 2) or not points.isfinite().all():
        raise ValueError(f"A 3D box needs eight finite (x, y) corners, but this one is {points.tolist()}.")
    return points


def _cell_centres(height: int, width: int) -> Tensor:
    """height x width x 2: the (x, y) centres of a grid over the unit square."""
    xs, ys = ((torch.arange(side, dtype=torch.float64) + 0.5) / side for side in (width, height))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)


def _homography(face: Tensor) -> Tensor:
    """The 3 x 3 map from the unit square to a face. Least squares gives an answer for a collapsed face too."""
    equations = []
    for (u, v), (x, y) in zip(((0, 0), (1, 0), (1, 1), (0, 1)), face.tolist(), strict=True):
        equations += [[u, v, 1, 0, 0, 0, -u * x, -v * x], [0, 0, 0, u, v, 1, -u * y, -v * y]]
    solution = torch.linalg.lstsq(face.new_tensor(equations), face.flatten(), driver="gelsd").solution
    return F.pad(solution, (0, 1), value=1).view(3, 3)
