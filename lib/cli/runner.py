"""Executes jobs through papermill, each in a fresh kernel of the calling interpreter."""

import asyncio
import io
import json
import logging
import os
import signal
import sys
import tempfile
import textwrap
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import nbformat
import papermill
from filelock import FileLock
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from tqdm import tqdm

from lib.cli.jobs import LAST, Job, declared
from lib.system.files import atomic, require_writable, writing_to
from lib.system.processes import core_count, python_calling

PATIENCE_SECONDS = 600  # many kernels that share few cores, or a network disk, take their time to start and to answer
STOP_SECONDS = 10  # what an interrupted kernel gets to call off its workers and cluster jobs
DRY_RUN_STOP = "DryRunStop"  # what lib.training.dispatch raises in place of training
PLAIN_ERRORS = ("ValueError", "FileNotFoundError", "PermissionError", "OSError", "MemoryError", "FloatingPointError")


class Outcome(NamedTuple):
    job: Job
    seconds: float
    error: str  # empty after a success
    saved: Path | None  # the executed notebook


def _say(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # one write, so that threads' lines stay whole


@dataclass
class Runner:
    out: Path
    together: int = 1
    dry_run: bool = False
    settings: dict[str, str] = field(default_factory=dict)  # environment variables for the kernels
    _kernels: dict[str, AsyncKernelManager] = field(default_factory=dict)
    _interrupted: bool = False

    def run(self, jobs: list[Job]) -> list[Outcome]:
        if not self.dry_run:
            require_writable(self.out)
        logging.getLogger("papermill").setLevel(logging.ERROR)  # it misreads parameters that `plan` has checked
        # Ctrl-C only raises a flag, so that a second one cannot break into the stopping.
        if (before := signal.getsignal(signal.SIGINT)) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, lambda *_: setattr(self, "_interrupted", True))
        futures: list[Future[Outcome]] = []
        with ThreadPoolExecutor(self.together) as pool:
            for last in (False, True):
                futures += [pool.submit(self._run_one, job) for job in jobs if (job.name == LAST) == last]
                while wait(futures, 0.1).not_done and not self._interrupted:
                    pass
                if self._interrupted:
                    self._stop(futures)
        signal.signal(signal.SIGINT, before)
        return [future.result() for future in futures]

    def _stop(self, futures: list[Future[Outcome]]) -> NoReturn:
        """Kernels are interrupted before they are killed, and twice, because one that is between cells is deaf."""
        with suppress(OSError):  # Ctrl-C also ends the `tee` that reads this
            _say("\ncarstudy: Interrupted. Finished runs are kept, and the same command resumes.")
        for kill in (False, False, True):
            for process in filter(None, [kernel.provisioner for kernel in list(self._kernels.values())]):
                with suppress(OSError, AttributeError):  # it has just ended
                    asyncio.run(process.kill() if kill else process.send_signal(signal.SIGINT))  # Windows gets an event
            wait(futures, STOP_SECONDS)
        os._exit(130)  # an ordinary exit waits for every ZeroMQ socket, for ever if one was left open

    def _go_on(self, **_: Any) -> None:
        if self._interrupted:
            raise InterruptedError

    def _run_one(self, job: Job) -> Outcome:
        self._go_on()
        _say(f"Running {job}")
        started, listing, error, saved = time.monotonic(), io.StringIO(), "", None
        executed: dict[str, nbformat.NotebookNode] = {}  # papermill returns nothing after a failure
        try:
            self._execute(job, stdout_file=listing if self.dry_run else sys.stderr, on_notebook_start=executed.update)
        except papermill.PapermillExecutionError as failure:
            if failure.ename != DRY_RUN_STOP:
                error = failure.evalue if failure.ename in PLAIN_ERRORS else ""
                error = error or f"{failure.ename}: {failure.evalue}".removesuffix(": ")
        except DeadKernelError:
            error = "The kernel died, most often for lack of memory. Finished runs are kept, and a rerun resumes."
        except (RuntimeError, OSError, ValueError, nbformat.ValidationError) as failure:
            error = str(failure)
        self._kernels.pop(str(job), None)
        self._go_on()
        if self.dry_run:
            print(f"{job}\n{textwrap.indent(listing.getvalue(), '  ')}", end="", flush=True)
        elif executed:
            try:
                saved = self._save(job, executed["notebook"], failed=bool(error))
            except OSError as failure:
                error = error or f"The executed notebook could not be saved. {failure}"
        if error:
            _say(f"{job} failed: {error}")
        return Outcome(job, time.monotonic() - started, error, saved)

    def _execute(self, job: Job, **options: Any) -> None:
        shared = {"OMP_NUM_THREADS": str(max(core_count() // self.together, 1))} if self.together > 1 else {}
        environment = {"CARSTUDY_RUNS": str(self.out / "runs")} | shared | dict(os.environ) | self.settings
        environment |= {"CARSTUDY_DRY_RUN": "1"} if self.dry_run else {}
        destination = {"out": str(self.out / job.folder)} if "out" in declared(job.notebook) else {}
        if destination and not self.dry_run:
            (self.out / job.folder).mkdir(parents=True, exist_ok=True)  # a user's own notebook may write there
        environment.pop("MPLBACKEND", None)  # figures must land in the notebook
        folder, kernels = tempfile.TemporaryDirectory(prefix="carstudy"), self._kernels
        connection, redraw = os.path.join(folder.name, "k.json"), self.together == 1 and sys.stderr.isatty()

        class Kernel(AsyncKernelManager):
            """Started from its own command line, so no installed kernelspec has a say."""

            kernel_spec = KernelSpec(argv=python_calling("lib.cli.kernel", str(job), redraw, connection))

            def start_kernel(self, *_: Any, **__: Any) -> Any:
                # Between choosing a free port and binding it another kernel can take it. A socket file has no race.
                self.connection_file, self.transport = connection, "tcp" if os.name == "nt" else "ipc"
                kernels[str(job)] = self
                return super().start_kernel(env=environment)

            async def shutdown_kernel(self, *_: Any, **__: Any) -> None:  # type: ignore[override]
                # Jupyter would interrupt it first, which a kernel that has only just answered reports as an error.
                await self.request_shutdown()
                await self.finish_shutdown()

        with folder:
            papermill.execute_notebook(
                str(job.notebook.absolute()).replace("{", "{{").replace("}", "}}"),  # papermill formats the path
                None,
                job.parameters | destination,
                kernel_name="python3",
                language="python",
                kernel_manager_class=Kernel,
                start_timeout=PATIENCE_SECONDS,
                iopub_timeout=PATIENCE_SECONDS,
                on_cell_execute=self._go_on,
                progress_bar=False,
                stderr_file=sys.stderr,
                coalesce_streams=True,
                **options,
            )

    def _save(self, job: Job, notebook: nbformat.NotebookNode, failed: bool) -> Path:
        out, bad = self.out / job.folder, self.out / "failed" / job.folder / f"{job.name}.ipynb"
        if failed:
            return _write(notebook, bad)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        marks = [mark for output in outputs if (mark := output.get("metadata", {}).get("carstudy"))]
        name, signature = (marks[-1]["notebook"], marks[-1]["signature"]) if marks else (job.name, "")
        with writing_to(out), FileLock(out / f".{name}.lock"):  # a notebook holds it to move results away
            good = _write(notebook, _results_folder(out, name, signature) / bad.name)
        bad.unlink(missing_ok=True)
        return good

    def summary(self, outcomes: list[Outcome], left_out: list[str]) -> str:
        width = max((len(str(outcome.job)) for outcome in outcomes), default=0)
        lines = [""]
        for job, seconds, error, saved in outcomes:
            lines.append(f"{'FAILED' if error else 'ok':<8}  {job!s:<{width}}  {tqdm.format_interval(seconds)}")
            lines += [f"{'':<10}{line}" for line in error.splitlines()]
            lines += [f"{'':<10}The whole traceback is in {saved}"] if error and saved else []
        lines += [f"left out  {line}" for line in left_out]
        if self.dry_run:
            return "\n".join([*lines, "This was a dry run: nothing was trained, and no result was written."])
        finished = sum(not outcome.error for outcome in outcomes)
        return "\n".join([*lines, f"{finished} of {len(outcomes)} finished. The results are in {self.out}"])


def _results_folder(out: Path, name: str, signature: str) -> Path:
    """Where the results of `signature` are now: another command may have put its own in their place."""
    manifest, earlier = out / name / "study.json", out / "earlier" / f"{name}-{signature}"
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads(manifest.read_bytes())["signature"] == signature:
            return out / name
    return earlier if signature and (manifest.exists() or earlier.exists()) else out / name


def _write(notebook: nbformat.NotebookNode, path: Path) -> Path:
    with atomic(path) as scratch:
        nbformat.write(notebook, scratch)
    return path
