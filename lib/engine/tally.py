"""One progress bar for many runs. Each notes its step in the run store, so the bar sees it wherever it trains."""

import threading
import time
from collections import deque
from contextlib import suppress

from lib.engine.recipe import Recipe
from lib.system.processes import progress_bar
from lib.system.workspace import Workspace

TICK_SECONDS = 1.0
FORMAT = "{l_bar}{bar}| {n_fmt}/{total_fmt} steps [{elapsed}{postfix}]"


def steps_of(recipe: Recipe) -> int:
    return recipe.schedule.epochs * recipe.schedule.steps_for(len(recipe.data.train))


class Note:
    """A run's step, or the line of a bar that comes before its steps. Losing it is no reason to stop a run."""

    def __init__(self, recipe: Recipe, workspace: Workspace) -> None:
        self.file, self.due = workspace.runs / "unfinished" / f"{recipe.key}.progress", 0.0

    def step(self, step: int) -> None:
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + TICK_SECONDS / 2
            self.write(str(step))

    def write(self, text: str) -> None:
        with suppress(OSError):
            self.file.write_text(text, "utf-8")

    def read(self) -> str:
        with suppress(OSError, ValueError):
            return self.file.read_text("utf-8")
        return ""


class Tally(threading.Thread):
    """It redraws by itself, since a run may take minutes to reach its first step."""

    def __init__(self, recipes: list[Recipe], workspace: Workspace) -> None:
        super().__init__(daemon=True)
        self.notes = {recipe: Note(recipe, workspace) for recipe in recipes}
        self.steps = {recipe: steps_of(recipe) for recipe in recipes}
        self.reached = dict.fromkeys(recipes, 0)
        self.failed: dict[Recipe, bool] = {}  # for each run that has ended
        # The pace is that of the latest steps, so time in a queue and steps from a checkpoint do not count.
        self.marks: deque[tuple[float, int]] = deque(maxlen=300)
        self.ended = threading.Event()
        title = f"{len(recipes)} run{'s' * (len(recipes) > 1)} to train"
        self.bar = progress_bar(desc=title, total=sum(self.steps.values()), bar_format=FORMAT, delay=2 * TICK_SECONDS)

    def run(self) -> None:
        while not self.ended.wait(TICK_SECONDS):
            self.redraw()

    def redraw(self) -> None:
        others = []
        for recipe, note in self.notes.items():
            if self.failed.get(recipe):
                self.steps[recipe] = self.reached[recipe]
            elif recipe in self.failed:
                self.reached[recipe] = self.steps[recipe]
            elif (text := note.read()).isdecimal():
                self.reached[recipe] = max(self.reached[recipe], int(text))
            elif text:
                others.append(text)
        self.bar.total, done = sum(self.steps.values()), sum(self.reached.values())
        if done > self.bar.n:
            self.marks.append((time.monotonic(), done))
        facts = [f"{count} failed"] if (count := sum(self.failed.copy().values())) else []
        if len(self.marks) > 1:
            (then, earlier), (now, _) = self.marks[0], self.marks[-1]
            left = (self.bar.total - done) * (now - then) / (done - earlier)
            facts.insert(0, f"about {self.bar.format_interval(left)} left")
        self.bar.set_postfix_str(", ".join(facts + others[:1]), refresh=False)
        self.bar.update(done - self.bar.n)

    def close(self) -> None:
        self.ended.set()
        self.join()
        self.bar.close()
        for note in self.notes.values():
            with suppress(OSError):
                note.file.unlink()
