import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import nbformat
import pytest

from lib.cli import main
from lib.system.files import PACKAGE
from tests.toy_notebooks import write_notebook

COMMAND = [sys.executable, "-P", "-m", "lib"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))
    monkeypatch.delenv("CARSTUDY_RUNS", raising=False)


def outputs(path):
    return [output for cell in nbformat.read(path, 4).cells for output in cell.outputs]


def test_help_imports_nothing_heavy():
    listed = subprocess.run([sys.executable, "-X", "importtime", "-m", "lib", "--help"], capture_output=True, text=True)
    assert "predict" in listed.stdout
    assert not any(f" {name}\n" in listed.stderr for name in ("torch", "numpy", "pandas", "papermill"))


def test_a_notebook_runs_here_in_this_interpreter_with_its_bars_in_the_terminal(tmp_path, monkeypatch, capfd):
    (spec := tmp_path / "kernels" / "python3").mkdir(parents=True)
    (spec / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    notebook = write_notebook(
        tmp_path / "own" / "07_toy.ipynb",
        "data = limit = out = ''",
        "import json, os, sys, time\nfrom tqdm.auto import tqdm",
        "for _ in tqdm(range(2), 'Counting', delay=0.1): time.sleep(0.15)",
        "print(json.dumps([data, limit, out, os.getcwd(), sys.executable, os.environ['CARSTUDY_RUNS']]))",
    )
    data = 'C:\\new "Škoda" {a} \''
    assert main(["run", notebook, "--data", data, "-p", "limit", "-1e-3", "--out", "o"]) == 0
    (printed,) = outputs("o/toy/toy.ipynb")
    out = tmp_path / "o"
    assert json.loads(printed.text) == [data, "-1e-3", str(out), str(tmp_path), sys.executable, str(out / "runs")]
    terminal = capfd.readouterr()
    assert "toy: Counting:  50%" in terminal.err and "<00:0" in terminal.err
    assert f"The results are in {out}" in terminal.out


def test_failures_stop_nothing_else_and_spare_a_good_notebook(tmp_path, capfd):
    notebook = write_notebook(
        tmp_path / "toy.ipynb",
        "how = ''",
        "import os\nif how == 'raise': raise ValueError('Give more photos.')\nif how == 'die': os._exit(1)",
    )
    (good := tmp_path / "o" / "how=raise" / "toy" / "toy.ipynb").parent.mkdir(parents=True)
    good.write_text("earlier")
    assert main(["run", notebook, "--out", "o", "--jobs", "2", "--grid", "how", "raise", "die", "well"]) == 1
    terminal = capfd.readouterr()
    assert all(text in terminal.out for text in ("Give more photos.", "The kernel died", "1 of 3 finished"))
    assert "Traceback" not in terminal.out + terminal.err
    assert good.read_text() == "earlier"
    assert outputs("o/failed/how=raise/toy.ipynb")[0].ename == "ValueError"
    assert Path("o/how=well/toy/toy.ipynb").exists()


def test_sixteen_notebooks_started_together_all_finish_and_results_waits(tmp_path):
    toy = write_notebook(tmp_path / "toy.ipynb", "n = 0")
    last = write_notebook(tmp_path / "results.ipynb", "", "import glob; print(len(glob.glob('o/*/toy/toy.ipynb')))")
    assert main(["run", last, toy, "--out", "o", "--jobs", "16", "--grid", "n", *map(str, range(16))]) == 0
    assert outputs("o/results/results.ipynb")[0].text == "16\n"


def test_a_dry_run_lists_the_next_runs_and_writes_nothing(tmp_path, capfd):
    notebook = write_notebook(
        tmp_path / "toy.ipynb",
        "out = ''",
        "from lib.training.dispatch import train\nfrom lib.system.workspace import Workspace\nfrom tests.arms import *",
        "train([student_of(baseline())], Workspace.at(out))",
        "raise ValueError('past the training')",
    )
    assert main(["run", notebook, "--out", "o", "--dry-run"]) == 0
    listed = [line for line in capfd.readouterr().out.splitlines() if line.startswith("  to train")]
    assert ["CrossEntropy" in line for line in listed] == [True, False]
    assert not Path("o").exists()


def test_an_interrupt_reaches_the_kernel_and_starts_nothing_more(tmp_path):
    waiting = "import time\ntry:\n  open(f'in{n}', 'w'); time.sleep(300)\nfinally:\n  open('tidied', 'w')"
    notebook = write_notebook(tmp_path / "toy.ipynb", "n = 0", waiting)
    # A test run in the background inherits an ignored SIGINT.
    heed = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    command = [*COMMAND, "run", notebook, "--out", "o", "--grid", "n", "1", "2"]
    with subprocess.Popen(command, preexec_fn=heed) as process:
        while not Path("in1").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert Path("tidied").exists() and not Path("in2").exists()


def test_bad_input_is_one_line(capfd):
    assert main(["check", "absent"]) == 1
    assert capfd.readouterr().err.startswith("carstudy: ")
    Path("toy.ipynb").write_text("no notebook")
    assert main(["run", "toy.ipynb"]) == 1
    assert capfd.readouterr().err.count("\n") == 1


def test_check_prints_json_alone(capfd):
    assert main(["check", "rendered:tiny", "--json"]) == 0
    assert {"images", "classes", "unreadable", "duplicates"} <= json.loads(capfd.readouterr().out).keys()


def test_clearing_removes_only_the_kits_own_caches(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path))
    for name in ("views/a/shard", "runs/key/weights", "photos/car.jpg", "other disk/shard"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_bytes(bytes(2500))
    Path("views/link").symlink_to(tmp_path / "photos")
    Path("rendered").symlink_to(tmp_path / "other disk")
    assert main(["cache"]) == 0
    assert capfd.readouterr().out.split()[:2] == ["views", "2.50kB"]
    assert Path("views/a/shard").exists()
    assert main(["cache", "--clear"]) == 0
    assert not Path("views").exists()
    assert all(Path(name).exists() for name in ("runs/key/weights", "photos/car.jpg", "other disk/shard"))


def test_lab_wants_its_token_and_listens_on_loopback(tmp_path):
    private = {name: str(tmp_path / name) for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR")}
    with subprocess.Popen([*COMMAND, "lab", "--no-browser", "--port", "0"], env=os.environ | private) as process:
        try:
            while not list(tmp_path.glob("*/jpserver-*.html")):
                assert process.poll() is None
                time.sleep(0.05)
            server = json.loads(next(tmp_path.glob("*/jpserver-*.json")).read_text())
            assert server["hostname"] == "127.0.0.1" and len(server["token"]) >= 32
            address, direct = f"{server['url']}api/contents/notebooks", urllib.request.ProxyHandler({})
            fetch = urllib.request.build_opener(direct).open
            assert json.load(fetch(f"{address}?token={server['token']}"))["type"] == "directory"
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(address)
        finally:
            process.terminate()
