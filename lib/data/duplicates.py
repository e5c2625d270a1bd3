"""Copies of one picture, found by their perceptual hashes or by their file names."""

import os
import re
from collections.abc import Iterator

import numpy as np
from pandas import DataFrame, Series
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

MAX_DISTANCE = 32
# The levelled hashes give two different photos a second chance to match, so their bits count for more.
_LEVELLED_WEIGHT = 4 / 3

_CHUNKS, _CHUNK_BITS = 17, 15
# A bucket far fuller than chance describes a scene, not a photo. Meeting only a few in it keeps the work linear.
_CROWD, _CROWD_REACH = 64, 2
_SMALL_CLUSTER = 8
_FEW_CLASSES = 3

_COPY = r"(cop(y|ie|ia)|kopi[ea]|cópia|копия)"
_MARKS = re.compile(
    rf"^copy (\(\d+\) )?of |([._-]rf[._-][0-9a-f]{{6,}}|[._-](jpe?g|png|webp|bmp|tiff?)|(?<=\d\)) \(\d+\)"
    rf"|( - | |_){_COPY}( \d+| ?\(\d+\))?| \((\w+ )?{_COPY}( \d+)?\))+$",
    re.IGNORECASE,
)
_COUNTER = re.compile(r" ?\(\d+\)$")
_FEW_COUNTERS = 4
_USUAL_EXPORT, _LARGEST_EXPORT = 3, 50  # versions of one photo


def namesakes(rows: DataFrame) -> Series:
    """A number for each photo, equal for those of one class whose file names show one source, or else missing."""
    names = DataFrame([path.rpartition(os.sep)[::2] for path in rows["path"].tolist()], columns=["folder", "file"])
    names = names.assign(label=rows["label"], stem=[file.rpartition(".")[0] or file for file in names["file"].tolist()])
    names["source"] = [_MARKS.sub("", stem) for stem in names["stem"].tolist()]
    names["base"] = [_COUNTER.sub("", source) for source in names["source"].tolist()]

    # A name that other classes use, or another folder of this one, is a count that starts again in each folder.
    names["again"] = names.groupby(["label", "stem"])["folder"].transform("nunique") > 1
    again = names.groupby(["label", "base"])["again"].transform("any")
    names["folder"] = names["folder"].where(again | (names.groupby("base")["label"].transform("nunique") > 1), "")

    # "car (2)" is a copy if "car" is there and few others are counted. A bulk rename counts hundreds, from "car (1)".
    family = names.assign(bare=names["source"] == names["base"]).groupby(["label", "folder", "base"])
    counted = family["bare"].transform("any") & (family["source"].transform("nunique") <= 1 + _FEW_COUNTERS)
    names["source"] = names["base"].where(counted, names["source"])

    # An export of files that were all called "image" must not make one group of a class.
    sources = names.groupby(["label", "folder", "source"])
    size, class_size = sources["file"].transform("size"), names.groupby("label")["file"].transform("size")
    return sources.ngroup().where(size <= (class_size - 1).clip(_USUAL_EXPORT, _LARGEST_EXPORT))


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, equal for those that the pairs (first[i], second[i]) connect."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def near_duplicates(hashes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A number for each photo, equal for those whose `perceptual_hashes` (N x 3 x 32) are joined by near pairs.

    Frames of one fixed camera can each resemble the next until all are joined. So a large cluster that strays from
    its own consensus hash, or spans many classes, is cut at its longest links until what remains looks like copies.
    """
    first, second, length = np.hstack([_links(hashes[:, :1], 1), _links(hashes[:, 1:], _LEVELLED_WEIGHT)])
    kept = length <= MAX_DISTANCE
    for distance in (24, 16, 12, 8, 4, 2, 0):
        cluster = components(len(hashes), first[kept], second[kept])
        if not (chains := _chains(hashes, cluster, classes)):
            break
        kept &= (length <= distance) | ~np.isin(cluster[first], chains)
    return components(len(hashes), first[kept], second[kept])


def _links(hashes: np.ndarray, weight: float) -> np.ndarray:
    """Three rows: two photos, and the weighted distance between a hash of each."""
    present = hashes.any(axis=2)
    photos = np.nonzero(present)[0]
    packed, places, node = np.unique(hashes[present].view("V32").ravel(), return_index=True, return_inverse=True)
    owners, forest = photos[places], _shortest_links(packed.view(np.uint8).reshape(-1, 32))
    equal = (photos, owners[node], np.zeros_like(photos))
    return np.hstack([equal, (owners[forest.row], owners[forest.col], (forest.data * weight).astype(int))])


def _chains(hashes: np.ndarray, cluster: np.ndarray, classes: np.ndarray) -> list[int]:
    order, sizes = np.argsort(cluster), np.bincount(cluster)
    ends = sizes.cumsum()
    chains = []
    for number in np.flatnonzero(sizes > _SMALL_CLUSTER):
        members = order[ends[number] - sizes[number] : ends[number]]
        bits = np.unpackbits(hashes[members], axis=2)
        spread = min(_spread(bits[:, :1]), _spread(bits[:, 1:]) * _LEVELLED_WEIGHT)
        if spread > MAX_DISTANCE or len(np.unique(classes[members])) > _FEW_CLASSES:
            chains.append(int(number))
    return chains


def _spread(bits: np.ndarray) -> int:
    """How far the farthest photo lies from the consensus, by the nearest of its hashes."""
    distances = (bits != (bits[:, 0].mean(axis=0) > 0.5)).sum(axis=2)
    return distances.min(axis=1, where=bits.any(axis=2), initial=bits.shape[2]).max()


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
