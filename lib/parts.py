"""Vehicle parts from the peaks of convolutional channels (Lin et al. 2018), and a way to choose those channels.

`maps` are one layer's activations, N photos x C channels x h x w. The paper chooses channels by eye; `rank_channels`
and `pick_channels` need no person, no class labels and no part annotations.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

BORDER = 0.15
DISTINCT_DISTANCE = 0.2


def peaks(maps: Tensor) -> Tensor:
    """N x C x 2: the centre (x, y) of each map's strongest cell, as shares of the photo's width and height."""
    return _cell_centres(maps)[maps.flatten(2).max(2).indices]


def part_box(peak_xy: Tensor | Sequence[float], width: int, height: int, share: float) -> tuple[int, int, int, int]:
    """The pixel edges x1, y1, x2, y2 of a box about a peak, with `share` of the photo's width and of its height.

    At a border the box moves inwards and keeps its size.
    """
    if not 0 < share <= 1:
        raise ValueError(f"A part's share of the photo is {share}. Give a number above 0 and at most 1.")

    def span(centre: float, side: int) -> tuple[int, int]:
        length = max(1, round(share * side))
        start = min(max(round(centre * side - length / 2), 0), side - length)
        return start, start + length

    (x1, x2), (y1, y2) = span(float(peak_xy[0]), width), span(float(peak_xy[1]), height)
    return x1, y1, x2, y2


def rank_channels(maps: Tensor, domains: Sequence[str]) -> dict[str, Tensor]:
    """How much each channel behaves like a part detector: four criteria from 0 to 1, and their product, "score".

    - "on_car": how far the peaks keep from the border, since photos are cropped about the car, times the share of
      cells where the whole layer is no more active than at the peak, since backgrounds excite it little.
    - "sharp": 1 - mean / peak of the map.
    - "steady": mean² / mean square of the peaks' heights, which is 1 if the channel fires equally on every photo of a
      domain. Levels are not compared between domains, because blur weakens the best detectors of fine parts most.
    - "same_thing": the mean cosine between two photos' feature columns at the peak. Each photo's mean column is
      subtracted first, so that neither a camera's look nor a car's paint counts.

    The first three are those of the channel's worst domain, and the last weighs all pairs of domains equally.
    """
    if len(domains) != len(maps) or len(maps) < 2:
        raise ValueError(f"Ranking needs two or more photos with a domain each, not {len(maps)} with {len(domains)}.")
    groups = [[row for row, domain in enumerate(domains) if domain == name] for name in sorted(set(domains))]
    cells = maps.flatten(2)
    heights, places = cells.max(2)
    heights = heights.float().clamp(min=0)
    means = torch.stack([photo.float().clamp(min=0).mean(1) for photo in cells])
    tiny = torch.finfo(torch.float32).tiny
    centres = _cell_centres(maps)
    inwardness = (torch.minimum(centres, 1 - centres).amin(1) / BORDER).clamp(max=1)
    activity = cells.sum(1, dtype=torch.float32)
    salience = torch.searchsorted(activity.sort().values, activity.gather(1, places), right=True) / len(centres)

    def domain_means(values: Tensor) -> Tensor:
        return torch.stack([values[rows].mean(0) for rows in groups])

    criteria = {
        "on_car": domain_means(inwardness[places] * salience * (heights > 0)).amin(0),
        "sharp": domain_means((heights - means) / heights.clamp(min=tiny)).amin(0).clamp(min=0),
        "steady": (domain_means(heights) ** 2 / domain_means(heights**2).clamp(min=tiny)).amin(0).clamp(max=1),
        "same_thing": _agreement(cells, groups),
    }
    return criteria | {"score": torch.stack(list(criteria.values())).prod(0)}


def pick_channels(maps: Tensor, domains: Sequence[str], count: int = 3) -> list[int]:
    """The `count` best channels, best first, that mark different parts.

    After each pick, a channel's score is scaled twice. Once by how far its peaks lie from the nearest picked peak, up
    to a fifth of the photo, on average. And once by how unlike a picked one it looks there, in the layer's mean feature
    column: two wheels lie far apart, and look the same.
    """
    if not 1 <= count <= maps.shape[1]:
        raise ValueError(f"Cannot pick {count} of this layer's {maps.shape[1]} channels. Ask for 1 to {maps.shape[1]}.")
    scores, points = rank_channels(maps, domains)["score"], peaks(maps)
    cells = maps.flatten(2)
    looks = F.normalize(_columns_at_peaks(cells, torch.arange(len(cells)))[0])
    unlike = 1 - (looks @ looks.T).clamp(min=0)
    elsewhere, other_thing = torch.ones_like(points[..., 0]), torch.ones_like(scores)
    picked: list[int] = []
    for _ in range(count):
        merits = scores * elsewhere.mean(0) * other_thing**2
        merits[picked] = -1
        picked.append(int(merits.argmax()))
        elsewhere = elsewhere.minimum((points - points[:, picked[-1], None]).norm(dim=2) / DISTINCT_DISTANCE)
        other_thing = other_thing.minimum(unlike[picked[-1]])
    return picked


def hits(points: Tensor, true_parts: Tensor, radius: float) -> Tensor:
    """Whether each point (x, y) lies within `radius` of one of the true parts."""
    return ((points[:, None] - true_parts).norm(dim=2) <= radius).any(1)


def _cell_centres(maps: Tensor) -> Tensor:
    """hw x 2: each cell's centre (x, y), in the order of a flattened map."""
    ys, xs = ((torch.arange(side, device=maps.device) + 0.5) / side for side in maps.shape[2:])
    return torch.cartesian_prod(ys, xs).flip(1)


def _columns_at_peaks(cells: Tensor, photos: Tensor) -> tuple[Tensor, Tensor]:
    """For each channel, Σ u and Σ u · u over `photos`, where u is the centred unit feature column at its peak."""
    sums = torch.zeros(cells.shape[1], cells.shape[1], device=cells.device)
    squares = torch.zeros_like(sums[0])
    for some in photos.split(32):
        maps = cells[some].float()
        units = F.normalize((maps - maps.mean(2, keepdim=True)).mT, dim=2).flatten(0, 1)
        at_peaks = maps.max(2).indices.T + cells.shape[2] * torch.arange(len(some), device=cells.device)
        sums += F.embedding_bag(at_peaks, units, mode="sum")
        squares += units.square().sum(1)[at_peaks].sum(1)
    return sums, squares


def _agreement(cells: Tensor, groups: list[list[int]]) -> Tensor:
    """The mean cosine over pairs of photos, from sums of unit columns: Σ_ij u_i · v_j = Σ_i u_i · Σ_j v_j."""
    of_groups = [_columns_at_peaks(cells, torch.tensor(rows)) for rows in groups]
    sums, own = map(torch.stack, zip(*of_groups, strict=True))
    sizes = torch.tensor([len(rows) for rows in groups], device=cells.device)
    pairs = sizes[:, None] * sizes - sizes.diag()
    totals = torch.einsum("acf,bcf->cab", sums, sums) - own.T.diag_embed()
    return (totals / pairs)[:, pairs > 0].mean(1).clamp(0, 1)
