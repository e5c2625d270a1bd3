"""A view is catalog rows with a `steps` column: what is done to each photo, deterministically, after decoding.

Views are plain DataFrames, so they filter and concatenate as usual, and a derived row keeps its parent's track and
side. `arrays` computes a view once and afterwards reads it from the disk cache.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import pandas as pd
import torch
from filelock import FileLock
from torch import Tensor

from lib.data.photos import read_photo
from lib.data.stores import ArrayCache, array_cache_at
from lib.system.devices import inference_batch, loader_threads
from lib.system.files import writing_to
from lib.system.keys import key_of, text_key
from lib.system.processes import prefetched, progress_bar, reader_threads
from lib.system.workspace import Workspace

VIEW_VERSION = 1  # rises when decoding or a step gives other arrays
SHARD_ROWS = 512
SHARD_BYTES = 64 << 20
RESIDENT_BYTES = 256 << 20
RECENT_VIEWS, REMEMBERED_NAMES = 16, 200_000
STEP_COLUMNS = ("box", "box3d", "to_camera", "part", "part_centre")  # what a step may read, besides `digest`


class PhotoStep(ABC):
    """A cheap change to one photo. It is cached only where a view ends with it."""

    least_size: ClassVar[bool] = False  # whether its `size` lets the decoder skip detail

    @abstractmethod
    def __call__(self, photo: Tensor, row: Any) -> Tensor: ...


class NetworkStep(ABC):
    """A pass of equal-sized arrays through a network. It is always cached."""

    def variant(self, workspace: Workspace) -> Any:
        """What decides its output besides its fields: which weights, and which arithmetic."""
        return None

    @abstractmethod
    def prepare(self, workspace: Workspace) -> Callable[[Tensor, pd.DataFrame], Tensor]: ...


Step = PhotoStep | NetworkStep
Chain = tuple[Step, ...]


def chains_of(rows: pd.DataFrame) -> list[Chain]:
    return rows["steps"].tolist() if "steps" in rows else [()] * len(rows)


def with_chains(rows: pd.DataFrame, chains: Sequence[Chain]) -> pd.DataFrame:
    return rows.assign(steps=pd.Series(chains, index=rows.index, dtype=object))


def distinct_chains(rows: pd.DataFrame) -> dict[int, Chain]:
    """Rows share their chains, so work on a chain is done once for each identity."""
    return {id(chain): chain for chain in chains_of(rows)}


def derive(rows: pd.DataFrame, *steps: Step) -> pd.DataFrame:
    """The view of `rows` after further `steps`."""
    longer = {identity: chain + steps for identity, chain in distinct_chains(rows).items()}
    return with_chains(rows, [longer[id(chain)] for chain in chains_of(rows)])


def join(*views: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([derive(view) for view in views], ignore_index=True)


def photo_names(rows: pd.DataFrame) -> list[str]:
    """What identifies each row before its steps: the file's content and the geometry that steps read."""
    names = rows["digest"].tolist()
    for column in STEP_COLUMNS:
        if column in rows:
            values = zip(names, rows[column].tolist(), rows[column].notna().tolist(), strict=True)
            names = [_name_with(name, column, value) if given else name for name, value, given in values]
    return names


_names: dict[tuple[str, str], tuple[Any, str]] = {}


def _name_with(name: str, column: str, value: Any) -> str:
    """Spelling out a box is slow, and every view of a catalog holds the very same tuples."""
    known = _names.get((name, column))
    if known is None or known[0] is not value or isinstance(value, list):
        if len(_names) >= REMEMBERED_NAMES:
            _names.clear()
        known = _names[name, column] = value, text_key(f"{name}{column}{value}")
    return known[1]


def chain_keys(rows: pd.DataFrame, workspace: Workspace | None = None) -> list[str]:
    """With a `workspace`, the keys in its cache: these also tell apart which weights and which arithmetic."""
    keys = {}
    for identity, chain in distinct_chains(rows).items():
        variants = [[step.variant(workspace) for step in chain if isinstance(step, NetworkStep)]] if workspace else []
        keys[identity] = key_of((VIEW_VERSION, chain, *variants))
    return [keys[id(chain)] for chain in chains_of(rows)]


def transformed(row: Any, steps: Sequence[Step], photo: Tensor | None = None) -> Tensor:
    """`photo`, or else the row's decoded file, after photo steps."""
    if photo is None:
        at_least = steps[0].size if steps and getattr(steps[0], "least_size", False) else None  # type: ignore[union-attr]
        photo = read_photo(row.path, row.box, at_least, row.digest)
    for step in steps:
        assert isinstance(step, PhotoStep)
        photo = step(photo, row)
    return photo


class Arrays:
    """The arrays of a view, by row position."""

    def __init__(self, readers: list[Callable[[], Tensor]], key: str) -> None:
        self._readers, self._lock, self.key = readers, threading.Lock(), key
        self._whole: Tensor | None = None

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, position: int) -> Tensor:
        return self._readers[position]()

    @property
    def held_bytes(self) -> int:
        return 0 if self._whole is None else self._whole.nbytes

    def _resident(self) -> Tensor | None:
        """A small view stays in memory as one tensor; a large one streams from disk."""
        with self._lock:  # each of a loader's threads asks at the same moment
            if self._whole is None and len(self) * self[0].nbytes <= RESIDENT_BYTES:
                self._whole = torch.stack([read() for read in self._readers])
        return self._whole

    def stack(self, positions: Tensor | None = None) -> Tensor:
        positions = torch.arange(len(self)) if positions is None else positions
        if (whole := self._resident()) is not None:
            return whole.index_select(0, positions)
        return torch.stack([self[position] for position in positions.tolist()])


_recent: dict[str, Arrays] = {}


def arrays(rows: pd.DataFrame, workspace: Workspace) -> Arrays:
    """Compute whatever the cache lacks of this view. Rows with no steps are decoded on each access."""
    names, keys, chains = photo_names(rows), chain_keys(rows, workspace), chains_of(rows)
    view_key = text_key("".join([str(workspace.cache), *names, *keys]))
    if view_key in _recent and all(chains):
        _recent[view_key] = _recent.pop(view_key)
        return _recent[view_key]
    readers: dict[int, Callable[[], Tensor]] = {}
    for key, positions in pd.Series(keys).groupby(keys).indices.items():
        alike, chain = rows.iloc[positions], chains[positions[0]]
        if chain:
            cache = array_cache_at(workspace.cache / "views" / key)
            _fill(cache, alike, chain, workspace)
            readers |= {position: cache.reader(names[position]) for position in positions}
        else:
            decoders = (partial(transformed, row, ()) for row in alike.itertuples())
            readers |= dict(zip(positions, decoders, strict=True))
    result = Arrays([readers[position] for position in range(len(rows))], view_key)
    # The arms of a sweep read the same few views one after another.
    _recent[view_key] = result
    while len(_recent) > RECENT_VIEWS or sum(each.held_bytes for each in _recent.values()) > 3 * RESIDENT_BYTES:
        del _recent[next(iter(_recent))]
    return result


def _fill(cache: ArrayCache, rows: pd.DataFrame, chain: Chain, workspace: Workspace) -> None:
    names = pd.Series(photo_names(rows))
    if not cache.missing(names.tolist()):
        return
    with writing_to(cache.folder):
        cache.folder.mkdir(parents=True, exist_ok=True)
    with writing_to(cache.folder), FileLock(cache.folder / "lock"):
        wanted = (names.isin(cache.missing(names.tolist())) & ~names.duplicated()).to_numpy()
        if wanted.any():
            _compute(cache, rows[wanted], chain, workspace)
    cache.require(names.tolist())


def _compute(cache: ArrayCache, rows: pd.DataFrame, chain: Chain, workspace: Workspace) -> None:
    """Go on from the chain's last cached step: some photo steps, then at most one network."""
    start = max((at + 1 for at, step in enumerate(chain[:-1]) if isinstance(step, NetworkStep)), default=0)
    parent = arrays(with_chains(rows, [chain[:start]] * len(rows)), workspace) if start else None
    network = chain[-1].prepare(workspace) if isinstance(chain[-1], NetworkStep) else None
    photo_steps = chain[start:-1] if network else chain[start:]
    records, names = list(rows.itertuples()), photo_names(rows)
    size = inference_batch(workspace.device)

    def load(first: int) -> list[Tensor]:
        positions = range(first, min(first + size, len(rows)))
        return [transformed(records[at], photo_steps, parent[at] if parent else None) for at in positions]

    firsts = range(0, len(rows), size)
    loaded = prefetched(load, firsts, loader_threads(workspace.device) if network else reader_threads())
    shard: dict[str, Tensor] = {}
    with progress_bar(total=len(rows), desc=type(chain[-1]).__name__, unit="photo") as progress:
        for first, batch in zip(firsts, loaded, strict=True):
            if network:
                with torch.no_grad():
                    inputs = torch.stack(batch).to(workspace.device)
                    batch = list(network(inputs, rows.iloc[first : first + size]).cpu())
            shard.update(zip(names[first : first + size], batch, strict=True))
            progress.update(len(batch))
            full = len(shard) >= SHARD_ROWS or sum(array.nbytes for array in shard.values()) >= SHARD_BYTES
            if full or first == firsts[-1]:
                cache.put(shard)
                shard = {}
