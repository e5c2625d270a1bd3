import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from dataclasses import replace
from pathlib import Path

import nbformat
import psutil
import pytest
from jupyter_client.session import Session
from jupyter_server.services.kernels.connection.base import serialize_binary_message
from papermill.iorw import local_file_io_cwd
from tornado.websocket import websocket_connect

from lib.cli import main
from lib.system.files import PACKAGE
from tests.toy_notebooks import wait_until_ended, write_notebook

COMMAND = [sys.executable, "-P", "-m", "lib"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))
    monkeypatch.delenv("CARSTUDY_RUNS", raising=False)
    with local_file_io_cwd():  # papermill's threads would go back to an earlier test's folder
        yield


def outputs(path):
    return [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", ())]


def test_help_imports_nothing_heavy():
    listed = subprocess.run([sys.executable, "-X", "importtime", "-m", "lib", "--help"], capture_output=True, text=True)
    assert "predict" in listed.stdout
    assert not any(f" {name}\n" in listed.stderr for name in ("torch", "numpy", "pandas", "papermill"))


def test_a_notebook_runs_here_in_this_interpreter_with_its_bars_in_the_terminal(tmp_path, monkeypatch, capfd):
    (spec := tmp_path / "kernels" / "python3").mkdir(parents=True)
    (spec / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    notebook = write_notebook(
        tmp_path / "{own}" / "07_toy.ipynb",
        "data = limit = out = ''",
        "import json, os, sys, time\nfrom lib.system.processes import progress_bar",
        "for _ in progress_bar(range(2), desc='Counting', delay=0.1): time.sleep(0.15)",
        "print(json.dumps([data, limit, out, os.getcwd(), sys.executable, os.environ['CARSTUDY_RUNS']]))",
    )
    data = 'C:\\new "Škoda" {a} \''
    assert main(["run", notebook, "--data", data, "-p", "limit", "-1e-3", "--out", "o"]) == 0
    (printed,) = outputs("o/toy/toy.ipynb")
    out = tmp_path / "o"
    assert json.loads(printed.text) == [data, "-1e-3", str(out), str(tmp_path), sys.executable, str(out / "runs")]
    terminal = capfd.readouterr()
    assert "toy: Counting:  50%" in terminal.err and "<00:0" in terminal.err
    assert printed.text in terminal.err and "parameter" not in terminal.err and "\r" not in terminal.err
    assert f"The results are in {out}" in terminal.out
    assert nbformat.read("o/toy/toy.ipynb", 4).metadata.papermill.duration


def test_a_run_loads_no_library_that_it_does_not_use(tmp_path):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "run", write_notebook(tmp_path / "toy.ipynb", "")]
    listed = subprocess.run([*command, "--out", "o"], capture_output=True, text=True, check=True).stderr
    assert " papermill\n" in listed
    assert not any(f" {name}\n" in listed for name in ("torch", "pandas", "pyarrow.lib", "lark"))


def test_an_executed_notebook_is_saved_beside_its_own_results(tmp_path):
    # `later` stands for another command, which has put its results in that place before this one ends.
    marking = """
import json, pathlib
display({"text/plain": ""}, raw=True, metadata={"carstudy": {"notebook": "sweep", "signature": "a1"}})
for folder, signature in {"earlier/sweep-a1": "a1", "sweep": later}.items() if later else [("sweep", "a1")]:
    pathlib.Path(out, folder).mkdir(parents=True)
    pathlib.Path(out, folder, "study.json").write_text(json.dumps({"signature": signature}))
"""
    notebook = write_notebook(tmp_path / "mine.ipynb", "out = later = ''", marking)
    assert main(["run", notebook, "--out", "o", "--jobs", "2", "--grid", "later", "", "b2"]) == 0
    saved = {path.as_posix() for path in Path("o").rglob("*.ipynb")}
    assert saved == {"o/later=/sweep/mine.ipynb", "o/later=b2/earlier/sweep-a1/mine.ipynb"}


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
    assert Path("o/failed/how=die/toy.ipynb").exists()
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


def wait_for(name, process):
    while not Path(name).exists():
        assert process.poll() is None
        time.sleep(0.05)


def started(notebook, *arguments, stop_seconds):
    # A test run in the background inherits an ignored SIGINT.
    code = f"""
import signal, sys, lib.cli.runner
signal.signal(signal.SIGINT, signal.default_int_handler)
lib.cli.runner.STOP_SECONDS = {stop_seconds}
sys.exit(lib.cli.main())
"""
    return subprocess.Popen([sys.executable, "-c", code, "run", notebook, "--out", "o", *arguments])


def test_interrupts_reach_the_kernel_once_and_start_nothing_more(tmp_path):
    waiting = """
import os, time
try:
    open(f"in{n}", "w")
    while True: time.sleep(0.05)
finally:
    open("tidying", "w")
    while not os.path.exists("pressed again"): time.sleep(0.05)
    time.sleep(0.3)
    open("tidied", "w")
"""
    notebook = write_notebook(tmp_path / "toy.ipynb", "n = 0", waiting)
    with started(notebook, "--grid", "n", "1", "2", stop_seconds=300) as process:
        for sign in ("in1", "tidying"):
            wait_for(sign, process)
            process.send_signal(signal.SIGINT)
        Path("pressed again").touch()
    assert process.returncode == 130
    assert Path("tidied").exists() and not Path("in2").exists() and not Path("o").exists()


def test_an_interrupt_ends_even_a_deaf_kernel(tmp_path):
    deaf = "import os, signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
    deaf += "\nopen('pid', 'w').write(str(os.getpid())); open('in', 'w'); time.sleep(300); open('woke', 'w')"
    with started(write_notebook(tmp_path / "toy.ipynb", "", deaf), stop_seconds=0.2) as process:
        wait_for("in", process)
        kernel = psutil.Process(int(Path("pid").read_text()))
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    wait_until_ended(kernel)
    assert not Path("woke").exists()


def test_a_results_folder_that_cannot_be_written_stops_the_command_at_once(tmp_path, capfd):
    Path("file").touch()
    assert main(["run", write_notebook(tmp_path / "toy.ipynb", ""), "--out", "file/o"]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert str(tmp_path / "file") in line and "--out" in line


def test_bad_input_is_one_line(capfd):
    assert main(["check", "absent"]) == 1
    assert capfd.readouterr().err.startswith("carstudy: ")
    Path("toy.ipynb").write_text("no notebook")
    assert main(["run", "toy.ipynb"]) == 1
    assert capfd.readouterr().err.count("\n") == 1


def test_check_prints_json_alone(capfd):
    assert main(["check", "rendered:tiny", "--json"]) == 0
    assert {"images", "classes", "unreadable", "duplicates"} <= json.loads(capfd.readouterr().out).keys()


KEY, DIGEST = "a1" * 12, "b2" * 16
KITS = f"""views/{KEY}/shard fingerprints/v1/{DIGEST}.pack fingerprints/v1/0f.lock rendered/{KEY[:16]}/0.jpg
rendered/{KEY[:16]}.lock rendered/.{DIGEST}.partial/0.jpg fitting/{KEY}/run.json fitting/unfinished/{KEY}/checkpoint.pt
fitting/unfinished/{KEY}.lock carstudy-hub/a--b/0.jpg hub/a--b/seal hub/a--b/index.json hub/a--b.lock""".split()
USERS = f"""views/front/car.jpg views/{KEY}.jpg fingerprints/v1/thumb.png rendered/notes.lock fitting/unfinished/plan.md
hub/models--timm--resnet18/index.json hub/.locks/a.lock runs/{KEY}/run.json disk/{KEY}/shard photos/car.jpg""".split()


def test_clearing_removes_only_what_the_kit_made(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path))
    for name in KITS + USERS:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(bytes(2500))
    Path("views", KEY, "link").symlink_to(tmp_path / "photos")
    Path("detections").symlink_to(tmp_path / "disk")
    assert main(["cache"]) == 0
    sizes = dict(line.split()[:2] for line in capfd.readouterr().out.splitlines())
    assert (sizes["views"], sizes["total"]) == ("2.50kB", "32.5kB") and Path(KITS[0]).exists()
    assert main(["cache", "--clear"]) == 0
    assert [name for name in KITS + USERS if Path(name).exists()] == USERS
    assert not Path("carstudy-hub").exists()


def test_clearing_finds_all_that_a_real_training_leaves(tmp_path, monkeypatch):
    from lib.system.workspace import Workspace
    from lib.training.dispatch import train
    from tests.arms import baseline

    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path))
    train([baseline()], replace(Workspace.at(device="cpu"), runs=tmp_path / "fitting"))
    assert {"views", "fingerprints", "rendered", "fitting"} <= set(os.listdir())
    assert main(["cache", "--clear"]) == 0
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


async def answer_to_an_upload(address, size):
    """A widget's upload is a message with a binary buffer, which any kind of message can carry."""
    socket = await websocket_connect(address)
    message = Session().msg("kernel_info_request") | {"channel": "shell", "buffers": [bytes(size)]}
    await socket.write_message(serialize_binary_message(message), binary=True)
    while (answer := await socket.read_message()) and json.loads(answer)["channel"] != "shell":
        pass
    socket.close()
    return answer


def test_lab_wants_its_token_listens_on_loopback_and_takes_a_large_upload(tmp_path):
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
            # The server writes its files before it listens.
            while not any(each.status == psutil.CONN_LISTEN for each in psutil.Process(process.pid).net_connections()):
                assert process.poll() is None
                time.sleep(0.05)
            assert json.load(fetch(f"{address}?token={server['token']}"))["type"] == "directory"
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(address)
            kernels, token = f"{server['url']}api/kernels", f"?token={server['token']}"
            kernel = json.load(fetch(kernels + token, b"{}"))["id"]
            assert asyncio.run(answer_to_an_upload(f"ws{kernels[4:]}/{kernel}/channels{token}", 64 * 2**20))
        finally:
            process.terminate()
