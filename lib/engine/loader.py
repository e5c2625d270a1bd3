"""Batches of named streams. All their randomness comes from the seed that the loop gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from lib.data.augment import rand_augment, random_crops, random_flip
from lib.data.originals import crops_on_card, crops_on_host, decodes_jpegs
from lib.data.steps import Shrink
from lib.data.views import arrays, chains_of, derive
from lib.engine.inputs import input_view, is_head_only, labels_of, photo_statistics
from lib.engine.recipe import Recipe
from lib.system.devices import inference_batch, loader_threads
from lib.system.processes import prefetched
from lib.system.workspace import Workspace

Batch = dict[str, Tensor]
Indices = dict[str, Tensor]  # row positions, by stream
Sampler = Callable[[Generator], list[Tensor]]  # the row positions of each batch of an epoch


@dataclass(frozen=True)
class Stream:
    """One entry of a batch. `load` is the host's share of the work, and `finish` the device's."""

    load: Callable[[Tensor, Generator], Any]
    finish: Callable[[Any, Generator], Tensor] = lambda loaded, _: loaded
    columns: dict[str, Tensor] = field(default_factory=dict)  # further entries, such as the label, for the same rows


@dataclass(frozen=True)
class Loader:
    streams: dict[str, Stream]
    sampler: Callable[[Generator], list[Indices]]
    for_a_head: bool = False  # its batches are so small that handing them between threads costs more than making them

    def __len__(self) -> int:
        return len(self.sampler(Generator()))

    def batches(self, seed: int, device: torch.device) -> Iterator[Batch]:
        """One epoch. Each batch has a generator of its own, so the number of threads changes nothing."""
        generator = Generator().manual_seed(seed)
        draws = self.sampler(generator)
        seeds = torch.randint(2**62, (len(draws),), generator=generator).tolist()

        def load(step: int) -> tuple[dict[str, Any], Generator]:
            own, batch = Generator().manual_seed(seeds[step]), {}
            for name, positions in draws[step].items():
                batch[name] = self.streams[name].load(positions, own)
                batch |= {column: values[positions] for column, values in self.streams[name].columns.items()}
            if device.type == "cuda":
                with torch.cuda.device(device):  # a new thread would otherwise open a context on card 0
                    batch |= {name: value.pin_memory() for name, value in batch.items() if isinstance(value, Tensor)}
            return batch, own

        for batch, own in prefetched(load, range(len(draws)), 0 if self.for_a_head else loader_threads(device)):
            tensors = {name: value for name, value in batch.items() if isinstance(value, Tensor)}
            batch |= {name: value.to(device, non_blocking=device.type == "cuda") for name, value in tensors.items()}
            yield batch | {name: stream.finish(batch[name], own) for name, stream in self.streams.items()}


@dataclass(frozen=True)
class Side:
    """A recipe's training or validation photos, and the ways to make batches of them."""

    recipe: Recipe
    workspace: Workspace
    training: bool

    @property
    def rows(self) -> pd.DataFrame:
        return self.recipe.data.train if self.training else self.recipe.data.val

    def labels(self, rows: pd.DataFrame) -> Tensor:
        return labels_of(rows, self.recipe.data.classes)

    def view(self, view: pd.DataFrame, **columns: Tensor) -> Stream:
        """A view's arrays, as they are."""
        cached = arrays(view, self.workspace)
        return Stream(lambda positions, _: cached.stack(positions), columns=columns)

    def fresh(self, view: pd.DataFrame, change: Callable[..., Tensor], **columns: Tensor) -> Stream:
        """`change(photo, row, chance)` of each photo, with other luck at each draw."""
        cached, rows = arrays(view, self.workspace), list(view.itertuples())

        def load(positions: Tensor, generator: Generator) -> Tensor:
            chance = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
            return torch.stack([change(cached[at], rows[at], chance) for at in positions.tolist()])

        return Stream(load, columns=columns)

    def photos(self, rows: pd.DataFrame, **columns: Tensor) -> Stream:
        """What the recipe's classifier reads of `rows`: framed, augmented in training, and past any cached trunk."""
        pixels = self.recipe.pixels
        if not self.training or pixels.augment != "paper":
            stream = self.view(input_view(rows, pixels, self.recipe.model), **columns)
            return replace(stream, finish=random_flip) if self.training and pixels.augment == "flip" else stream
        red, green, blue = (255 * photo_statistics(self.recipe.data.train, self.workspace)[0]).round().int().tolist()
        originals, device = derive(rows, Shrink(pixels.longest)) if pixels.longest else rows, self.workspace.device

        def augmented(crops: Tensor, chance: Generator) -> Tensor:
            return rand_augment(random_flip(crops, chance), chance, (red, green, blue))

        if any(chains_of(originals)):
            photos = arrays(originals, self.workspace)
            return Stream(
                lambda at, chance: random_crops([photos[one] for one in at.tolist()], pixels.size, chance),
                augmented,
                columns,
            )
        if decodes_jpegs(device):
            read, crop = crops_on_card(originals, pixels.size, device)
            return Stream(read, lambda files, chance: augmented(crop(files, chance), chance), columns)
        # Either whole batches load ahead of the device, or the CPU stops and all its cores decode one batch.
        threads = torch.get_num_threads() if device.type == "cpu" else 0
        return Stream(crops_on_host(originals, pixels.size, threads), augmented, columns)

    @property
    def _head_only(self) -> bool:
        return is_head_only(self.recipe.pixels, self.recipe.model)

    def order(self, count: int) -> Sampler:
        """Shuffled full batches in training. Validation takes each row once, in batches that suit the device."""
        recipe = self.recipe
        if self.training:
            return lambda chance: shuffled(count, recipe.schedule.batch, recipe.schedule.steps_for(count), chance)
        size = 4096 if self._head_only else inference_batch(self.workspace.device)
        return lambda _: list(torch.arange(count).split(size))

    def aligned(self, order: Sampler, **streams: Stream) -> Loader:
        """The same rows of each stream."""
        return Loader(streams, lambda chance: [dict.fromkeys(streams, at) for at in order(chance)], self._head_only)

    def paired(self, negatives: float, **streams: Stream) -> Loader:
        """Each row of the first stream with one of the second that agrees in its first column, but for `negatives`."""
        kinds, pool = (next(iter(stream.columns.values())) for stream in streams.values())

        def pairs(chance: Generator) -> list[Indices]:
            drawn = self.order(len(kinds))(chance)
            others = partners(kinds[torch.cat(drawn)], pool, negatives, chance).split(len(drawn[0]))
            return [dict(zip(streams, pair, strict=True)) for pair in zip(drawn, others, strict=True)]

        return Loader(streams, pairs, self._head_only)


def shuffled(count: int, batch: int, steps: int, generator: Generator) -> list[Tensor]:
    """`steps` full batches, from as many shuffles as that takes. Equal shapes let a GPU replay one graph."""
    batch = min(batch, count)
    orders = [torch.randperm(count, generator=generator) for _ in range(-(-steps * batch // count))]
    return list(torch.cat(orders)[: steps * batch].split(batch))


def balanced(labels: Tensor, classes: int, each: int, steps: int, generator: Generator) -> list[Tensor]:
    """Batches of `each` rows from each of `classes` classes. A smaller class repeats its rows."""
    members = labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist())
    return [
        torch.cat(
            [
                members[chosen][torch.randperm(len(members[chosen]), generator=generator).repeat(each)[:each]]
                for chosen in torch.randperm(len(members), generator=generator)[:classes].tolist()
            ]
        )
        for _ in range(steps)
    ]


def partners(kinds: Tensor, pool: Tensor, negatives: float, generator: Generator) -> Tensor:
    """For each of `kinds`, a position in `pool` of that kind; of another kind for a share `negatives`, or if none."""
    sorted_pool, order = pool.sort(stable=True)
    first = torch.searchsorted(sorted_pool, kinds)
    count = torch.searchsorted(sorted_pool, kinds, right=True) - first
    chance, pick = torch.rand(2, len(kinds), generator=generator, dtype=torch.float64)
    negative = ((chance < negatives) | (count == 0)) & (count < len(pool))
    alike = first + (pick * count).long()
    unlike = (first + count + (pick * (len(pool) - count)).long()) % len(pool)
    return order[torch.where(negative, unlike, alike)]
