"""The one training loop. It knows no labels, logits or methods: only a learner's loss and its validation figure."""

import copy
import io
import math
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor, nn

from lib.engine.loader import Batch, Loader
from lib.engine.method import Learner, Terms
from lib.engine.recipe import Schedule
from lib.models.arithmetic import arithmetic, cudnn_settings, half_type
from lib.system.devices import one_thread
from lib.system.files import atomic
from lib.system.keys import fields_of, seed_of

CHECKPOINT_SECONDS = 10  # a quicker epoch is cheaper to repeat than to save
TIMED_STEPS, COMPILE_SECONDS = (5, 25), 600  # a shorter run would not win back the minute or two that compiling takes
SMALL_STEP = 10**7  # a head's weights times its batch: under a millisecond of one core
UNDECAYED = ("pos_embed", "cls_token", "reg_token", "position_bias", "cpb_mlp", "logit_scale")
Loss = Callable[[Batch], Terms]
History = list[dict[str, float]]


class Progress(NamedTuple):
    step: int  # how many are done, those before a checkpoint included
    steps: int
    history: History  # a row for each finished epoch


def rate_share(step: int, steps: int, schedule: Schedule) -> float:
    """A linear climb from a thousandth, then a cosine down to `final_rate`; `steps` is an epoch's length."""
    warmup, total = schedule.warmup * steps, schedule.epochs * steps
    if step < warmup:
        return 1e-3 + (1 - 1e-3) * step / warmup
    cosine = (1 + math.cos(math.pi * (step - warmup) / max(total - warmup, 1))) / 2
    return schedule.final_rate + (1 - schedule.final_rate) * cosine


def make_optimiser(learner: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    trained = {name: parameter for name, parameter in learner.named_parameters() if parameter.requires_grad}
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


def compiled(learner: Learner, device: torch.device) -> Loss:
    """The loss under torch.compile with CUDA graphs, or unchanged from the moment that compiling fails."""
    # As tensors, settings such as α are inputs of the graph, and all arms of a sweep share one compilation.
    settings = {name: value for name, value in fields_of(learner.method).items() if isinstance(value, float)}
    as_tensors = copy.copy(learner)
    as_tensors.method = copy.copy(learner.method)
    vars(as_tensors.method).update({name: torch.tensor(value, device=device) for name, value in settings.items()})
    current: Loss = torch.compile(as_tensors.loss, mode="reduce-overhead", dynamic=False)

    def attempt(batch: Batch) -> Terms:
        nonlocal current
        # Left lazy, the backward pass would compile where no failure can be caught, and the float32 head in 16 bits.
        backward = torch._functorch.config.patch(force_non_lazy_backward_lowering=True, backward_pass_autocast="off")
        try:
            torch.compiler.cudagraph_mark_step_begin()
            with backward, torch._dynamo.config.patch(recompile_limit=64):
                return current(batch)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().splitlines()[0]
            print(f"Training goes on uncompiled, because compiling failed: {cause}", file=sys.stderr)
            current = learner.loss
            return current(batch)

    return attempt


class Stepper:
    """Optimiser steps that, after the first few, never wait for the device."""

    def __init__(self, learner: Learner, schedule: Schedule, steps: int, device: torch.device) -> None:
        self.learner, self.schedule, self.steps, self.device = learner.to(device), schedule, steps, device
        if device.type != "mps":
            learner.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = make_optimiser(learner, schedule)
        self.scaler = torch.amp.GradScaler(device.type, enabled=half_type(device, learner.mixed) == torch.float16)
        self.lacks_scale = self.scaler.is_enabled()
        choice = os.environ.get("CARSTUDY_COMPILE")
        self.loss = compiled(learner, device) if choice == "1" else learner.loss
        self.undecided = not choice and device.type == "cuda" and learner.mixed
        self.taken, self.clock = 0, 0.0

    def __call__(self, batch: Batch, step: int) -> Terms:
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rate_share(step, self.steps, self.schedule)
        if self.undecided and self.taken in TIMED_STEPS:
            self._compile_if_it_pays(self.schedule.epochs * self.steps - step)
        if self.lacks_scale:
            self._find_scale(batch)
        terms = self._gradients(batch)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.taken += 1
        return terms

    def _gradients(self, batch: Batch) -> Terms:
        self.optimiser.zero_grad()
        with arithmetic(self.device, self.learner.mixed):
            terms = self.loss(batch)
        self.scaler.scale(reduce(torch.add, terms.values())).backward()
        return terms

    def _find_scale(self, batch: Batch) -> None:
        """float16 skips each step whose gradients overflow, and a short run cannot spare the first ten."""
        self.lacks_scale = False
        for _ in range(20):
            self._gradients(batch)
            gradients = [weight.grad for weight in self.learner.parameters() if weight.grad is not None]
            fitted = nn.utils.get_total_norm(gradients, math.inf).isfinite()
            self.scaler.update(self.scaler.get_scale() / 4)  # once more after it fits, for later batches
            if fitted:
                return

    def _compile_if_it_pays(self, steps_left: int) -> None:
        torch.cuda.synchronize(self.device)
        started, self.clock = self.clock, time.monotonic()
        if started and (self.clock - started) / (TIMED_STEPS[1] - TIMED_STEPS[0]) * steps_left > COMPILE_SECONDS:
            self.loss = compiled(self.learner, self.device)


def train_loop(
    stepper: Stepper, train: Loader, val: Loader, seed: int, checkpoint: Path, report: Callable[[Progress], None]
) -> tuple[dict[str, Tensor], History]:
    """Train from `checkpoint` or from the start. Returns the best epoch's weights, and a history row an epoch."""
    learner, schedule, steps, device = stepper.learner, stepper.schedule, stepper.steps, stepper.device
    best, history = _resume(stepper, checkpoint)
    save_after = time.monotonic() + CHECKPOINT_SECONDS
    small = train.for_a_head and schedule.batch * sum(map(torch.numel, learner.network.parameters())) < SMALL_STEP
    with cudnn_settings(exact=not learner.mixed, benchmark=True), one_thread() if small else nullcontext():
        for epoch in range(len(history), schedule.epochs):
            # Seeding every kind of device takes a fifth of a head's epoch.
            (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed_of(seed, epoch, "dropout"))
            learner.train()
            totals: dict[str, Any] = {}
            for step, batch in enumerate(train.batches(seed_of(seed, epoch), device), epoch * steps):
                for name, term in stepper(batch, step).items():
                    totals[name] = totals.get(name, 0) + term.detach()
                report(Progress(step + 1, schedule.epochs * steps, history))
            row = {name: total.item() / steps for name, total in totals.items()}
            # An epoch's last step can ruin the weights after its loss was taken.
            largest = nn.utils.get_total_norm(learner.parameters(), math.inf).item()
            if healthy := all(map(math.isfinite, [*row.values(), largest])):
                with torch.no_grad(), arithmetic(device, learner.mixed):
                    figure = learner.eval().validate(val.batches(seed_of(seed, "validation"), device))
            if not (healthy and math.isfinite(figure)):
                raise FloatingPointError(
                    f"The loss diverged in epoch {epoch + 1}. Lower `rate` (now {schedule.rate:g}) or set `mixed` to "
                    f"False." + (f" The last good checkpoint stays in {checkpoint}." if checkpoint.exists() else "")
                )
            # Of equal epochs the later wins: a small validation set is often all right long before training ends.
            if all(figure >= earlier["validation"] for earlier in history):
                best = {name: value.detach().clone() for name, value in learner.network.state_dict().items()}
            history.append({"epoch": epoch + 1, **row, "validation": figure})
            report(Progress((epoch + 1) * steps, schedule.epochs * steps, history))
            if (now := time.monotonic()) >= save_after and epoch + 1 < schedule.epochs:
                state = {name: getattr(stepper, name).state_dict() for name in ("learner", "optimiser", "scaler")}
                _save(state | {"best": best, "history": history}, checkpoint)
                # A large model on a slow disk spends at most a twentieth of its time saving.
                save_after = now + CHECKPOINT_SECONDS * max(1, 2 * (time.monotonic() - now))
    return best, history


def _save(state: dict[str, Any], checkpoint: Path) -> None:
    """The state and its checksum. It goes through memory, because torch.save hides a full disk's error."""
    torch.save(state, content := io.BytesIO())
    with atomic(checkpoint) as scratch, scratch.open("wb") as file:
        file.writelines([content.getbuffer(), xxhash.xxh3_128_digest(content.getbuffer())])


def _resume(stepper: Stepper, checkpoint: Path) -> tuple[dict[str, Tensor], History]:
    """A damaged checkpoint is as good as none: training from the start leads to the same result."""
    content = checkpoint.read_bytes() if checkpoint.exists() else b""
    if xxhash.xxh3_128_digest(content[:-16]) != content[-16:]:
        return {}, []
    state = torch.load(io.BytesIO(content[:-16]), map_location="cpu", weights_only=True)
    if "learner" not in state:  # an unfinished run of version 0.1
        return {}, []
    stepper.learner.load_state_dict(state["learner"])
    stepper.optimiser.load_state_dict(state["optimiser"])
    # The checkpoint may come from other hardware, with another layout in memory and with no loss scale.
    for weight, moments in stepper.optimiser.state.items():
        for name in ("exp_avg", "exp_avg_sq"):
            moments[name] = torch.empty_like(weight).copy_(moments[name])
    if state["scaler"]:
        stepper.scaler.load_state_dict(state["scaler"])
        stepper.lacks_scale = False
    return state["best"], state["history"]
