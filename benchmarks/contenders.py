"""The training loops that race: the kit's, timm's and a plain one. All get the same mixed precision."""

from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path

import timm
import torch
from timm.data import ImageDataset, create_loader
from timm.optim import create_optimizer_v2
from torch import Tensor
from torch.nn.functional import cross_entropy

from lib.data.domains import in_domain
from lib.data.steps import Resize
from lib.data.views import arrays, derive
from lib.engine.loader import Side
from lib.engine.loop import Stepper
from lib.engine.method import Learner
from lib.engine.recipe import Recipe
from lib.engine.store import trained_network
from lib.losses import hallucination_loss, restoration_loss
from lib.models.arithmetic import half_type
from lib.models.hallucination import centred
from lib.system.workspace import Workspace
from lib.training.hallucinating import Hallucination, low_view

Epoch = Callable[[], None]
Batches = Iterable[tuple[Tensor, Tensor]]


def kit_stepper(recipe: Recipe, workspace: Workspace) -> Stepper:
    steps = recipe.schedule.steps_for(len(recipe.data.train))
    return Stepper(Learner(recipe, workspace).train(), recipe.schedule, steps, workspace.device)


def kit_epoch(stepper: Stepper, recipe: Recipe, workspace: Workspace) -> Epoch:
    """`train_loop`'s epoch without its validation and checkpoint, which the baselines leave out too."""
    loader, epochs = recipe.objective.batches(Side(recipe, workspace, True)), count()

    def epoch() -> None:
        number = next(epochs)
        for step, batch in enumerate(loader.batches(number, workspace.device), number * stepper.steps):
            stepper(batch, step)

    return epoch


def timm_loader(folder: Path, recipe: Recipe, device: torch.device, workers: int) -> Batches:
    """The paper's augmentation in timm's terms: one operation of magnitude 7 in 10, for half of the photos."""
    return create_loader(
        ImageDataset(str(folder)),
        (3, *recipe.pixels.size),
        recipe.schedule.batch,
        is_training=True,
        auto_augment="rand-m7-n1-inc1",
        interpolation="bicubic",
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
        device=device,
        use_prefetcher=True,
    )


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, half_type(device), enabled=bool(half_type(device)))


def descent(optimiser: torch.optim.Optimizer, device: torch.device) -> Callable[[Tensor], None]:
    scaler = torch.amp.GradScaler(enabled=half_type(device) == torch.float16)

    def descend(loss: Tensor) -> None:
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()

    return descend


def timm_loop(recipe: Recipe, device: torch.device, mode: str | None) -> Callable[[Batches], None]:
    """The steps of timm's train.py with channels-last and a fused optimiser, and without its waits for the device.

    `mode` is torch.compile's, or None to stay eager.
    """
    classes, schedule = len(recipe.data.classes), recipe.schedule
    model = timm.create_model(recipe.model.backbone, num_classes=classes, drop_path_rate=recipe.model.drop_path)
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    descend = descent(create_optimizer_v2(model, "adamw", schedule.rate, schedule.decay, fused=True), device)
    forward = torch.compile(model, mode=mode) if mode else model

    def loop(batches: Batches) -> None:
        for photos, labels in batches:
            if mode:
                torch.compiler.cudagraph_mark_step_begin()
            with mixed_precision(device):
                loss = cross_entropy(forward(photos.contiguous(memory_format=torch.channels_last)), labels)
            descend(loss)

    return loop


def plain_hallucination(recipe: Recipe, workspace: Workspace) -> Epoch:
    """Eager steps with stock Adam, in which both photos of a pair pass the loss network.

    It loads nothing: all its pixels are ready on the device. The recipe must hold each photo in both domains.
    """
    objective, schedule, device = recipe.objective, recipe.schedule, workspace.device
    assert isinstance(objective, Hallucination)
    small, large = (in_domain(recipe.data.train, name).sort_values("digest") for name in ("surveillance", "web"))
    low = arrays(low_view(small, recipe), workspace).stack().to(device)
    web = arrays(derive(large, Resize(recipe.pixels.size)), workspace).stack().to(device)
    network = trained_network(objective.start, workspace).train()
    features = objective.loss_network(recipe).network().to(device)
    descend = descent(torch.optim.Adam(network.parameters(), schedule.rate, weight_decay=schedule.decay), device)

    def epoch() -> None:
        for pairs in torch.randint(len(low), (schedule.steps_for(len(low)), schedule.batch), device=device):
            inputs = low[pairs]
            with mixed_precision(device):
                output = network(inputs)
                loss = hallucination_loss(features(output), features(web[pairs]))
                loss = loss + objective.restoration * restoration_loss(centred(inputs), centred(output))
            descend(loss)

    return epoch
