"""Runs side by side on one machine, in a process for each slot on a GPU."""

import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace

import torch
from filelock import FileLock, Timeout

from lib.engine.attempt import Failure, Outcomes, attempt, orphaned, packed
from lib.engine.recipe import Recipe
from lib.engine.tally import TICK_SECONDS, Note
from lib.system.keys import text_key
from lib.system.processes import core_count, line_bar, python_calling, use_bar
from lib.system.workspace import Workspace

POLL_SECONDS = 0.5  # how soon a slot that another process gave up is noticed


def cards(device: torch.device) -> list[str]:
    """The GPUs that `device` stands for, as CUDA_VISIBLE_DEVICES names them. Any other device is one card, ""."""
    if device.type != "cuda":
        return [""]
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    return names if device.index is None else [names[device.index]]


def main(*path: str) -> None:
    """A slot's process: a packed recipe comes in on stdin, and its failure or None goes out on stdout."""
    sys.path[:], answers = path, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a print in a user's loss must not land among the answers
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes when the parent dies, and no worker may stay behind on its GPU."""
        try:
            while True:
                orders.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        recipe, workspace = pickle.loads(orders.get())
        use_bar(line_bar(Note(recipe, workspace).write, TICK_SECONDS))
        failure = attempt(recipe, workspace)
        torch.cuda.empty_cache()  # another notebook may have the card next
        pickle.dump(failure, answers)
        answers.flush()


class _Slot:
    """Room for one run on a card. Its lock keeps notebooks that share a run store from crowding the card.

    The process is a plain subprocess. multiprocessing would fork CUDA's state or import the caller's script, and
    loky's workers outlive a killed parent, import any `lib` on the path and take a run's memory for a leak.
    """

    def __init__(self, card: str, number: int, threads: int, workspace: Workspace) -> None:
        self.environment = {"OMP_NUM_THREADS": str(threads), **os.environ, "CUDA_VISIBLE_DEVICES": card}
        place = text_key(f"{socket.gethostname()} {f'GPU {card}' if card else workspace.device.type} {number}")
        self.lock = FileLock(workspace.runs / "unfinished" / f"slot-{place}.lock")
        self.process: subprocess.Popen[bytes] | None = None

    def claim(self) -> bool:
        """Take the slot if it is free. Its process starts with its first run and serves the later ones too."""
        try:
            self.lock.acquire(blocking=False)
        except Timeout:
            return False
        if not self.process:
            command, pipe = python_calling(__name__, *map(str, sys.path)), subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=self.environment)
        return True

    def train(self, order: bytes) -> Failure | None:
        process = self.process
        assert process and process.stdin and process.stdout
        try:
            pickle.dump(order, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return Failure(f"Its process died with status {process.wait()}, most often for lack of memory.")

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
    there = replace(workspace, device=torch.device(workspace.device.type))  # a slot sees only its own card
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
                    unsettled.remove(recipe.key)
                    yield recipe, failure
                elif free := next((slot for slot in slots if not slot.lock.is_locked and slot.claim()), None):
                    running[pool.submit(free.train, packed(recipe, there))] = recipe, free
                else:
                    break
                waiting.remove(recipe)
            if unsettled and not running:
                time.sleep(POLL_SECONDS)
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                recipe, slot = running.pop(future)
                unsettled.remove(recipe.key)
                if failure := future.result():
                    slot.close()  # CUDA does not recover from some errors
                slot.lock.release()
                yield recipe, failure
