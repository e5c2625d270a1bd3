"""Batches by role (`photo`, or `web` and `surveillance`). All their randomness comes from the generator given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor

from lib.data.augment import rand_augment, random_crops, random_flip
from lib.data.views import Arrays
from lib.system.devices import loader_threads
from lib.system.processes import prefetched

Batch = dict[str, Tensor]  # a role's arrays under its name, and its columns as `<role>_<column>`
Draw = dict[str, Tensor]  # row positions, by role


@dataclass(frozen=True)
class Role:
    arrays: Arrays
    columns: dict[str, Tensor] = field(default_factory=dict)
    augment: str = "none"
    size: tuple[int, int] = (0, 0)  # of random crops
    fill: tuple[int, int, int] = (124, 116, 104)  # what a rotation or a shift uncovers

    def load(self, positions: Tensor, generator: Generator, decoders: int) -> Tensor:
        """The host's share of the work."""
        if self.augment == "paper":
            photos = list(prefetched(self.arrays.__getitem__, positions.tolist(), decoders))
            return random_crops(photos, self.size, generator)
        return self.arrays.stack(positions)

    def finish(self, inputs: Tensor, generator: Generator) -> Tensor:
        """The device's share."""
        if self.augment != "none":
            inputs = random_flip(inputs, generator)
        return rand_augment(inputs, generator, self.fill) if self.augment == "paper" else inputs


@dataclass(frozen=True)
class Feed:
    roles: dict[str, Role]
    sampler: Callable[[Generator], list[Draw]]

    def __len__(self) -> int:
        return len(self.sampler(Generator()))

    def batches(self, seed: int, device: torch.device) -> Iterator[Batch]:
        """One epoch. Each batch has a generator of its own, so the number of threads changes nothing."""
        generator = Generator().manual_seed(seed)
        draws = self.sampler(generator)
        seeds = torch.randint(2**62, (len(draws),), generator=generator).tolist()
        # Either whole batches load ahead of the device, or the CPU stops and all its cores decode one batch.
        loaders = loader_threads(device)
        decoders = 0 if loaders else torch.get_num_threads()

        def load(step: int) -> tuple[Batch, Generator]:
            own, batch = Generator().manual_seed(seeds[step]), {}
            for name, positions in draws[step].items():
                role = self.roles[name]
                batch[name] = role.load(positions, own, decoders)
                batch |= {f"{name}_{column}": values[positions] for column, values in role.columns.items()}
            if device.type == "cuda":
                with torch.cuda.device(device):  # a new thread would otherwise open a context on card 0
                    batch = {name: value.pin_memory() for name, value in batch.items()}
            return batch, own

        for batch, own in prefetched(load, range(len(draws)), loaders):
            batch = {name: value.to(device, non_blocking=device.type == "cuda") for name, value in batch.items()}
            yield batch | {name: role.finish(batch[name], own) for name, role in self.roles.items()}


def in_order(count: int, batch: int) -> list[Tensor]:
    return list(torch.arange(count).split(batch))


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
