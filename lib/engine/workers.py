"""Runs side by side on one machine, in a process for each slot on a GPU."""

import os
import pickle
import socket
import subprocess
import sys
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace

import cloudpickle
import torch
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from lib.engine.attempt import Failure, Outcomes, orphaned
from lib.engine.recipe import Recipe
from lib.system.keys import text_key
from lib.system.processes import core_count, python_calling
from lib.system.workspace import Workspace

POLL_SECONDS = 0.5  # how soon a slot that another process gave up is noticed


def cards(device: torch.device) -> list[str]:
    """The GPUs that `device` stands for, as CUDA_VISIBLE_DEVICES names them. Any other device is one card, ""."""
    if device.type != "cuda":
        return [""]
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    return names if device.index is None else [names[device.index]]


class _Slot:
    """Room for one run on a card. Its lock keeps notebooks that share a run store from crowding the card.

    The process is a plain subprocess, since multiprocessing would fork CUDA's state or import the caller's script.
    """

    def __init__(self, card: str, number: int, threads: int, workspace: Workspace) -> None:
        self.name = f"GPU {card}" if card else workspace.device.type
        self.workspace = replace(workspace, device=torch.device(workspace.device.type))
        self.environment = {"OMP_NUM_THREADS": str(threads), **os.environ, "CUDA_VISIBLE_DEVICES": card}
        place = text_key(f"{socket.gethostname()} {self.name} {number}")
        self.lock = FileLock(workspace.runs / "unfinished" / f"slot-{place}.lock")
        self.process: subprocess.Popen[bytes] | None = None

    def claim(self) -> bool:
        """Take the slot if it is free. Its process starts with its first run and serves the later ones too."""
        try:
            self.lock.acquire(blocking=False)
        except Timeout:
            return False
        if not self.process:
            command, pipe = python_calling("lib.engine.worker"), subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=self.environment)
        return True

    def train(self, recipe: Recipe) -> Failure | None:
        process = self.process
        assert process and process.stdin and process.stdout
        # cloudpickle also carries an objective that was defined in a notebook.
        work = cloudpickle.dumps((recipe, self.workspace))
        with tqdm(bar_format="{desc}", leave=False) as bar:
            try:
                pickle.dump((sys.path, work), process.stdin)
                process.stdin.flush()
                while isinstance(answer := pickle.load(process.stdout), str):
                    bar.set_description_str(f"{self.name}: {answer}  {recipe}")
            except (EOFError, OSError, pickle.UnpicklingError):
                return Failure(f"Its process died with status {process.wait()}, most often for lack of memory.")
        return answer

    def close(self) -> None:
        if self.process:
            self.process.kill()
            with suppress(BrokenPipeError), self.process:  # closes the pipes and waits
                self.process = None
        self.lock.release()


def on_workers(recipes: list[Recipe], workspace: Workspace, per_card: int) -> Outcomes:
    places = [(card, number) for number in range(per_card) for card in cards(workspace.device)]
    threads = max(1, core_count() // min(len(places), len(recipes)))
    slots = [_Slot(card, number, threads, workspace) for card, number in places]
    (workspace.runs / "unfinished").mkdir(parents=True, exist_ok=True)
    waiting, unsettled = list(recipes), {recipe.key for recipe in recipes}
    running: dict[Future[Failure | None], tuple[Recipe, _Slot]] = {}
    with ThreadPoolExecutor(len(slots)) as pool, ExitStack() as stack:
        for slot in slots:
            stack.callback(slot.close)
        while unsettled:
            for recipe in list(waiting):
                if any(dependency.key in unsettled for dependency in recipe.dependencies):
                    continue
                if failure := orphaned(recipe, workspace):
                    waiting.remove(recipe)
                    unsettled.remove(recipe.key)
                    yield recipe, failure
                elif free := next((slot for slot in slots if not slot.lock.is_locked and slot.claim()), None):
                    waiting.remove(recipe)
                    running[pool.submit(free.train, recipe)] = recipe, free
                else:
                    break
            if unsettled and not running:
                time.sleep(POLL_SECONDS)
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                recipe, slot = running.pop(future)
                unsettled.remove(recipe.key)
                if failure := future.result():
                    slot.close()  # CUDA does not recover from some errors
                slot.lock.release()
                yield recipe, failure
