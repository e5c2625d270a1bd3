"""The one training loop. It knows no labels, logits or methods: only a task's loss and its validation figure."""

import io
import math
import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor, nn
from tqdm.auto import tqdm

from lib.engine.loader import Batch, Feed
from lib.engine.recipe import Schedule
from lib.system.devices import half_type, mixed_precision
from lib.system.files import atomic
from lib.system.keys import seed_of

CHECKPOINT_SECONDS = 10  # a quicker epoch is cheaper to repeat than to save
COMPILE_STEPS = 5000  # a shorter run would not win back the time spent compiling
UNDECAYED = ("pos_embed", "cls_token", "reg_token", "position_bias", "cpb_mlp", "logit_scale")
Loss = Callable[[Batch], dict[str, Tensor]]


class Progress(NamedTuple):
    step: int  # how many are done, those before a checkpoint included
    steps: int
    history: list[dict[str, float]]  # a row for each finished epoch


class Task(nn.Module):
    network: nn.Module  # the part that the run keeps
    mixed: bool = False

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named terms, whose sum is minimised."""
        raise NotImplementedError

    def figure(self, batches: Iterable[Batch]) -> float:
        """The validation figure, where larger is better: by default, minus the loss."""
        return -torch.stack([torch.stack(list(self.loss(batch).values())).sum() for batch in batches]).mean().item()


def rate_share(step: int, steps: int, schedule: Schedule) -> float:
    """A linear climb from a thousandth, then a cosine down to `final_rate`; `steps` is an epoch's length."""
    warmup, total = schedule.warmup * steps, schedule.epochs * steps
    if step < warmup:
        return 1e-3 + (1 - 1e-3) * step / warmup
    cosine = (1 + math.cos(math.pi * (step - warmup) / max(total - warmup, 1))) / 2
    return schedule.final_rate + (1 - schedule.final_rate) * cosine


def make_optimiser(task: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    trained = {name: parameter for name, parameter in task.named_parameters() if parameter.requires_grad}
    layer_of = {name: found[1] for name in trained if (found := re.search(r"\bbackbone\.(\w+)", name))}
    from_the_top = list(dict.fromkeys(layer_of.values()))[::-1]
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in trained.items():
        peak = schedule.rate
        if name in layer_of:
            peak *= schedule.backbone_rate * schedule.layer_decay ** from_the_top.index(layer_of[name])
        undecayed = parameter.ndim <= 1 or any(word in name for word in UNDECAYED)
        groups.setdefault((peak, 0 if undecayed else schedule.decay), []).append(parameter)
    kind = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
    settings = [{"params": group, "peak": peak, "weight_decay": decay} for (peak, decay), group in groups.items()]
    return kind(settings, fused=True)


def compiled(loss: Loss) -> Loss:
    """`loss` under torch.compile with CUDA graphs, or unchanged from the moment that compiling fails."""
    torch.compiler.reset()  # each arm of a sweep would count against the limit of eight recompilations
    current: Loss = torch.compile(loss, mode="reduce-overhead", dynamic=False)

    def attempt(batch: Batch) -> dict[str, Tensor]:
        nonlocal current
        try:
            torch.compiler.cudagraph_mark_step_begin()
            # Left lazy, the backward pass would compile later, where a failure could not be caught.
            with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
                return current(batch)
        except torch._dynamo.exc.TorchDynamoException as error:
            tqdm.write(f"Training goes on uncompiled, because compiling failed: {str(error).strip().splitlines()[0]}")
            current = loss
            return loss(batch)

    return attempt


class Stepper:
    """Optimiser steps that never wait for the device."""

    def __init__(self, task: Task, schedule: Schedule, steps: int, device: torch.device) -> None:
        self.task, self.schedule, self.steps, self.device = task, schedule, steps, device
        if device.type == "cuda":
            task.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = make_optimiser(task, schedule)
        self.scaler = torch.amp.GradScaler(enabled=task.mixed and half_type(device) == torch.float16)
        worth_it = device.type == "cuda" and task.mixed and schedule.epochs * steps >= COMPILE_STEPS
        self.loss = compiled(task.loss) if int(os.environ.get("CARSTUDY_COMPILE", worth_it)) else task.loss

    def __call__(self, batch: Batch, step: int) -> dict[str, Tensor]:
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rate_share(step, self.steps, self.schedule)
        self.optimiser.zero_grad()
        with mixed_precision(self.device, self.task.mixed):
            terms = self.loss(batch)
        self.scaler.scale(sum(terms.values(), start=0)).backward()  # type: ignore[arg-type, call-overload]
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return terms


def fit(
    task: Task,
    train: Feed,
    val: Feed,
    schedule: Schedule,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    report: Callable[[Progress], None] | None = None,
) -> tuple[dict[str, Tensor], list[dict[str, float]]]:
    """Train from `checkpoint` or from the start. Returns the best epoch's weights, and a history row an epoch."""
    steps = len(train)
    stepper = Stepper(task.to(device), schedule, steps, device)
    parts: dict[str, Any] = {"task": task, "optimiser": stepper.optimiser, "scaler": stepper.scaler}
    best, history = _resume(parts, checkpoint)
    save_after = time.monotonic() + CHECKPOINT_SECONDS
    progress = tqdm(total=schedule.epochs * steps, initial=len(history) * steps, unit="step", leave=False, delay=2)
    with progress, torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for epoch in range(len(history), schedule.epochs):
            torch.manual_seed(seed_of(seed, epoch, "dropout"))
            task.train()
            totals: dict[str, Any] = {}
            for step, batch in enumerate(train.batches(seed_of(seed, epoch), device), epoch * steps):
                for name, term in stepper(batch, step).items():
                    totals[name] = totals.get(name, 0) + term.detach()
                if report:
                    report(Progress(step + 1, schedule.epochs * steps, history))
            row = {name: total.item() / steps for name, total in totals.items()}
            # An epoch's last step can ruin the weights after its loss was taken.
            largest = nn.utils.get_total_norm(task.parameters(), math.inf).item()
            if healthy := all(map(math.isfinite, [*row.values(), largest])):
                with torch.no_grad(), mixed_precision(device, task.mixed):
                    figure = task.eval().figure(val.batches(seed_of(seed, "validation"), device))
            if not (healthy and math.isfinite(figure)):
                raise FloatingPointError(
                    f"The loss diverged in epoch {epoch + 1}. Lower `rate` (now {schedule.rate:g}) or set `mixed` to "
                    f"False." + (f" The last good checkpoint stays in {checkpoint}." if checkpoint.exists() else "")
                )
            # Of equal epochs the later wins: a small validation set is often all right long before training ends.
            if all(figure >= earlier["validation"] for earlier in history):
                best = {name: value.detach().clone() for name, value in task.network.state_dict().items()}
            history.append({"epoch": epoch + 1, **row, "validation": figure})
            progress.set_postfix(validation=f"{figure:.3f}", refresh=False)
            if (now := time.monotonic()) >= save_after and epoch + 1 < schedule.epochs:
                state = {name: part.state_dict() for name, part in parts.items()}
                _save(state | {"best": best, "history": history}, checkpoint)
                # A large model on a slow disk spends at most a twentieth of its time saving.
                save_after = now + CHECKPOINT_SECONDS * max(1, 2 * (time.monotonic() - now))
    return best, history


def _save(state: dict[str, Any], checkpoint: Path) -> None:
    """The state and its checksum. It goes through memory, because torch.save hides a full disk's error."""
    torch.save(state, content := io.BytesIO())
    with atomic(checkpoint) as scratch, scratch.open("wb") as file:
        file.writelines([content.getbuffer(), xxhash.xxh3_128_digest(content.getbuffer())])


def _resume(parts: dict[str, Any], checkpoint: Path) -> tuple[dict[str, Tensor], list[dict[str, float]]]:
    """A damaged checkpoint is as good as none: training from the start leads to the same result."""
    content = checkpoint.read_bytes() if checkpoint.exists() else b""
    if xxhash.xxh3_128_digest(content[:-16]) != content[-16:]:
        return {}, []
    state = torch.load(io.BytesIO(content[:-16]), map_location="cpu", weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(state[name])
    return state["best"], state["history"]
