"""Copies of one picture, found by perceptual hash: saved again, resized or turned grey."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

HASH_SIDE = 64
MAX_DISTANCE = 32

_CHUNKS, _CHUNK_BITS = 17, 15
# A bucket far fuller than chance describes a scene, not a photo. Meeting only a few in it keeps the work linear.
_CROWD, _CROWD_REACH = 64, 2
_SMALL_CLUSTER = 8
_FEW_CLASSES = 3


def perceptual_hash(image: Image.Image) -> np.ndarray:
    """32 bytes: which of the 16 x 16 lowest DCT coefficients of the grey photo lie above their median.

    A photo with too little detail, whose bits would be rounding noise, gets all zeros and matches nothing.
    """
    grey = image.convert("L").resize((HASH_SIDE, HASH_SIDE), Image.Resampling.BILINEAR)
    low = dctn(np.asarray(grey, np.float64), norm="ortho")[:16, :16].ravel()
    has_detail = np.sort(np.abs(low))[128] > 1
    return np.packbits((low > np.sort(low)[127]) & has_detail)


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, equal for those that the pairs (first[i], second[i]) connect."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def near_duplicates(hashes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A number for each photo, equal for those joined by hashes (N x 32 bytes) within `MAX_DISTANCE` bits.

    Frames of one fixed camera can each resemble the next until all are joined. So a large cluster that strays from
    its own consensus hash, or spans many classes, is cut at its longest links until what remains looks like copies.
    """
    clusters = -1 - np.arange(len(hashes))
    detailed = np.flatnonzero(hashes.any(axis=1))
    if not len(detailed):
        return clusters
    packed, node = np.unique(np.ascontiguousarray(hashes[detailed]).view("V32").ravel(), return_inverse=True)
    distinct = packed.view(np.uint8).reshape(-1, 32)
    forest = _shortest_links(distinct)
    kept = np.ones(forest.nnz, bool)
    for distance in (24, 16, 12, 8, 4, 2, 0):
        cluster = components(len(distinct), forest.row[kept], forest.col[kept])
        chains = _chains(distinct[node], cluster[node], classes[detailed])
        if not chains:
            break
        kept &= (forest.data <= distance) | ~np.isin(cluster[forest.row], chains)
    clusters[detailed] = components(len(distinct), forest.row[kept], forest.col[kept])[node]
    return clusters


def _chains(hashes: np.ndarray, cluster: np.ndarray, classes: np.ndarray) -> list[int]:
    order, sizes = np.argsort(cluster), np.bincount(cluster)
    ends = sizes.cumsum()
    chains = []
    for number in np.flatnonzero(sizes > _SMALL_CLUSTER):
        members = order[ends[number] - sizes[number] : ends[number]]
        bits = np.unpackbits(hashes[members], axis=1)
        spread = (bits != (bits.mean(axis=0) > 0.5)).sum(axis=1).max()
        if spread > MAX_DISTANCE or len(np.unique(classes[members])) > _FEW_CLASSES:
            chains.append(int(number))
    return chains


def _shortest_links(hashes: np.ndarray) -> coo_array:
    """A minimum spanning forest of the near pairs: the same clusters at every distance, in linear memory."""
    words = np.ascontiguousarray(hashes.view(np.uint64).T)
    count = len(hashes)
    pairs: list[np.ndarray] = [np.empty(0, np.int64)]

    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.bitwise_count(words[:, first] ^ words[:, second]).sum(axis=0)

    def forest() -> coo_array:
        found = np.sort(np.concatenate(pairs))  # np.unique hashes instead, which is far slower on millions.
        first, second = np.divmod(found[np.diff(found, prepend=-1) > 0], count)
        ends = (first.astype(np.int32), second.astype(np.int32))
        return coo_array(minimum_spanning_tree(coo_array((distance(first, second), ends), shape=(count, count))))

    pending = 0
    for first, second in _candidates(hashes):
        # Half of the bits already rule out nearly every candidate.
        half = np.bitwise_count(words[2].take(first) ^ words[2].take(second))
        half += np.bitwise_count(words[3].take(first) ^ words[3].take(second))
        first, second = first[half <= MAX_DISTANCE], second[half <= MAX_DISTANCE]
        near = distance(first, second) <= MAX_DISTANCE
        pairs.append(first[near] * count + second[near])
        pending += len(pairs[-1])
        if pending > 1_000_000:
            links = forest()
            pairs, pending = [links.row.astype(np.int64) * count + links.col], 0
    return forest()


def _candidates(hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Multi-index hashing (Norouzi et al. 2012): hashes within 32 bits differ by at most 1 in one of 17 chunks."""
    bits = np.unpackbits(hashes, axis=1)[:, 1:]  # The first bit is the mean brightness, which is always set.
    for chunk in range(_CHUNKS):
        # Striding spreads the low frequencies, which all cars share, over the chunks.
        values = bits[:, chunk::_CHUNKS] @ (1 << np.arange(_CHUNK_BITS))
        order = np.argsort(values, kind="stable")
        values = values[order]
        sizes = np.bincount(values, minlength=1 << _CHUNK_BITS)
        ends = sizes.cumsum()
        for block in np.array_split(np.arange(len(order)), len(order) // 16384 + 1):
            yield _pairs(order, block, block + 1, ends[values[block]] - block - 1)
            for bit in 1 << np.arange(_CHUNK_BITS):
                clear = block[values[block] & bit == 0]
                bucket = values[clear] | bit
                yield _pairs(order, clear, ends[bucket] - sizes[bucket], sizes[bucket])


def _pairs(order: np.ndarray, own: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair order[own[i]] with each of the counts[i] entries of `order` from starts[i] on."""
    by_chance = len(order) >> _CHUNK_BITS
    counts = np.where(counts > _CROWD + 8 * by_chance, _CROWD_REACH, counts)
    others = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
    return np.repeat(order[own], counts), order.take(others)
