import io
import subprocess
import sys

import nbformat
import papermill

from lib.system.files import PACKAGE
from lib.system.processes import progress_bar
from tests.toy_notebooks import write_notebook

COUNTING = """
from lib.system.processes import progress_bar
assert list(progress_bar(range(3), desc="Quick", delay=600)) == [0, 1, 2]
for _ in progress_bar(range(3), desc="Counting", delay=0, mininterval=0): pass
"""


def test_a_log_gets_plain_lines_and_needs_no_jupyter():
    absent = "import sys; sys.modules.update(dict.fromkeys(['IPython', 'ipykernel', 'ipywidgets', 'platformdirs']))"
    done = subprocess.run([sys.executable, "-c", absent + COUNTING], cwd=PACKAGE.parent, capture_output=True)
    assert done.returncode == 0 and done.stderr.startswith(b"Counting:   0%")
    assert done.stderr.count(b"\n") == 1 and b"\r" not in done.stderr


def test_a_terminal_gets_a_bar_that_is_redrawn(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    list(progress_bar(range(2), desc="Counting", delay=0, mininterval=0))
    assert "\rCounting:  50%" in terminal.getvalue() and "\n" not in terminal.getvalue()


def test_a_notebook_gets_text_that_leaves_nothing_behind(tmp_path):
    still_open = "bar = progress_bar(total=4, desc='Open', delay=0)"
    notebook = write_notebook(tmp_path / "toy.ipynb", "", COUNTING, still_open)
    papermill.execute_notebook(notebook, notebook, progress_bar=False, cwd=PACKAGE.parent)
    _, closed, shown = ([output.data for output in cell.outputs] for cell in nbformat.read(notebook, 4).cells)
    assert closed == [{}]
    assert [list(data) for data in shown] == [["text/plain"]] and shown[0]["text/plain"].startswith("Open:   0%")
