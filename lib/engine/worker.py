"""The process behind a slot: recipes come in on stdin, and progress lines and outcomes go out on stdout."""

import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any

import tqdm.auto

from lib.system.processes import line_bar


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    answers, sending = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # a print in a user's loss must not land among the answers

    def send(answer: Any) -> None:
        with sending:
            pickle.dump(answer, answers)
            answers.flush()

    tqdm.auto.tqdm = line_bar(send, 0.5)  # type: ignore[misc, assignment]
    import torch

    from lib.engine.attempt import attempt

    orders: queue.SimpleQueue[tuple[list[str], bytes]] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes when the parent dies, and no worker may stay behind on its GPU."""
        try:
            while True:
                orders.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        sys.path[:], work = orders.get()
        failure = attempt(*pickle.loads(work))
        torch.cuda.empty_cache()  # another notebook may have the card next
        send(failure)
