"""Executes a batch's notebooks, each in a fresh kernel of the calling interpreter."""

import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode
from papermill.parameterize import parameterize_notebook
from tqdm import tqdm

from lib.cli.jobs import LAST, Job, declared
from lib.system.files import atomic
from lib.system.processes import python_calling

START_SECONDS = 600  # many kernels that start together on few cores, or from a network disk, take their time
DRY_RUN_STOP = "DryRunStop"  # what lib.training.dispatch raises in place of training
PLAIN_ERRORS = ("ValueError", "FileNotFoundError", "MemoryError", "FloatingPointError", "OSError")


@dataclass(frozen=True)
class Outcome:
    job: Job
    seconds: float
    error: str  # empty after a success
    saved: Path | None  # the executed notebook


class _Kernel(AsyncKernelManager):
    """Started from its own command line, so no installed kernelspec has a say."""

    command: list[str]

    @property
    def kernel_spec(self) -> KernelSpec:
        return KernelSpec(argv=self.command, language="python")


class _Client(NotebookClient):
    echoed: tuple[str, ...]

    def output(self, outs: list[NotebookNode], msg: dict[str, Any], display_id: Any, cell_index: int) -> Any:
        """What a notebook prints, such as a warning or a notice, shows in the terminal as well."""
        if msg["msg_type"] == "stream" and msg["content"]["name"] in self.echoed:
            print(msg["content"]["text"], end="", file=sys.stderr, flush=True)
        return super().output(outs, msg, display_id, cell_index)


@dataclass
class Batch:
    out: Path
    together: int = 1
    dry_run: bool = False
    settings: dict[str, str] = field(default_factory=dict)  # environment variables for the kernels
    _kernels: set[_Kernel] = field(default_factory=set)
    _interrupted: bool = False

    def run(self, jobs: list[Job]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        if not self.dry_run:
            self.out.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(self.together) as pool:
            try:
                for last in (False, True):
                    outcomes += pool.map(self._run_one, [job for job in jobs if (job.name == LAST) == last])
            except KeyboardInterrupt:
                self._interrupt()
                raise
        return outcomes

    def _interrupt(self) -> None:
        """Kernels are interrupted and not killed, so that they call off their workers and cluster jobs."""
        self._interrupted = True
        for kernel in list(self._kernels):
            if pid := getattr(kernel.provisioner, "pid", None):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGINT)

    def _stop_if_interrupted(self, **_: Any) -> None:
        if self._interrupted:
            raise KeyboardInterrupt

    def _run_one(self, job: Job) -> Outcome:
        self._stop_if_interrupted()
        print(f"Running {job}\n", end="", file=sys.stderr, flush=True)
        started, notebook, error = time.monotonic(), None, ""
        try:
            notebook = self._prepared(job)
            self._execute(job, notebook)
        except CellExecutionError as failure:
            if failure.ename != DRY_RUN_STOP:
                error = failure.evalue if failure.ename in PLAIN_ERRORS else ""
                error = error or f"{failure.ename}: {failure.evalue}".removesuffix(": ")
        except DeadKernelError:
            error = "The kernel died, most often for lack of memory. Finished runs are kept, and a rerun resumes."
        except (RuntimeError, OSError, ValueError, nbformat.ValidationError) as failure:
            error = str(failure)
        self._stop_if_interrupted()
        saved = None
        if notebook and self.dry_run:
            print(f"{job}\n{_printed(notebook)}", end="", flush=True)
        elif notebook:
            try:
                saved = self._save(job, notebook, failed=bool(error))
            except OSError as failure:
                error = error or f"The executed notebook could not be saved: {failure}"
        if error:
            print(f"{job} failed: {error}\n", end="", file=sys.stderr, flush=True)
        return Outcome(job, time.monotonic() - started, error, saved)

    def _prepared(self, job: Job) -> NotebookNode:
        notebook = nbformat.read(job.notebook, as_version=4)
        notebook.metadata.papermill = {}
        for cell in notebook.cells:
            cell.metadata.setdefault("tags", [])
            if cell.cell_type == "code":  # a failed copy must not show results of an earlier execution
                cell.outputs, cell.execution_count = [], None
        parameters = job.parameters | ({"out": str(self.out / job.folder)} if "out" in declared(job.notebook) else {})
        if not parameters:
            return notebook
        return parameterize_notebook(notebook, parameters, kernel_name="python3", language="python")

    def _execute(self, job: Job, notebook: NotebookNode) -> None:
        environment = {"CARSTUDY_RUNS": str(self.out / "runs")} | dict(os.environ) | self.settings
        environment.pop("MPLBACKEND", None)  # figures must land in the notebook
        if self.dry_run:
            environment["CARSTUDY_DRY_RUN"] = "1"
        with tempfile.TemporaryDirectory(prefix="carstudy") as folder:
            connection = str(Path(folder) / "k.json")
            # Between choosing a free port and binding it another kernel can take it. A socket file has no such race.
            kernel = _Kernel(connection_file=connection, transport="tcp" if os.name == "nt" else "ipc")
            redraw = self.together == 1 and sys.stderr.isatty()
            kernel.command = python_calling("lib.cli.kernel", str(job), redraw, connection)
            client = _Client(
                notebook,
                kernel,
                startup_timeout=START_SECONDS,
                ipython_hist_file="",
                on_cell_execute=self._stop_if_interrupted,
                coalesce_streams=True,
            )
            client.echoed = ("stderr",) if self.dry_run else ("stderr", "stdout")  # a dry run's stdout is its listing
            self._kernels.add(kernel)
            try:
                client.execute(env=environment, cleanup_kc=True)
            finally:
                self._kernels.discard(kernel)

    def _save(self, job: Job, notebook: NotebookNode, failed: bool) -> Path:
        good = self.out / job.folder / job.name / f"{job.name}.ipynb"
        bad = self.out / "failed" / job.folder / good.name
        with atomic(bad if failed else good) as scratch:
            nbformat.write(notebook, scratch)
        if not failed:
            bad.unlink(missing_ok=True)
        return bad if failed else good


def _printed(notebook: NotebookNode) -> str:
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.text for output in outputs if output.get("name") == "stdout")
    return "".join(f"  {line}\n" for line in text.splitlines())


def summary(outcomes: list[Outcome], left_out: list[str], batch: Batch) -> str:
    width = max((len(str(outcome.job)) for outcome in outcomes), default=0)
    lines = [""]
    for outcome in outcomes:
        state, took = "FAILED" if outcome.error else "ok", tqdm.format_interval(outcome.seconds)
        lines.append(f"{state:<8}  {outcome.job!s:<{width}}  {took}")
        if outcome.error:
            lines += [f"{'':<10}{line}" for line in outcome.error.splitlines()]
            lines += [f"{'':<10}The whole traceback is in {outcome.saved}"] if outcome.saved else []
    lines += [f"left out  {line}" for line in left_out]
    finished = f"{sum(not outcome.error for outcome in outcomes)} of {len(outcomes)} finished."
    if batch.dry_run:
        return "\n".join([*lines, "This was a dry run: nothing was trained, and no result was written."])
    return "\n".join([*lines, f"{finished} The results are in {batch.out}"])
