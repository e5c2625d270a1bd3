"""People edit, skip and interrupt cells. No number is then shown or saved under another study's name."""

import ast
import json
import re

import pytest

from lib.cli.jobs import declared
from lib.study.notebook import _names
from lib.system.files import SHIPPED_NOTEBOOKS
from tests.kernels import CellError, cells_of
from tests.manual import write_files
from tests.small_studies import class_folders

SMALL = 'preset, seeds, alphas, choose_alpha, out = "smoke", [0], [0.1], False, "out"'
INTERRUPT = """
from unittest import mock
interrupting = mock.patch("lib.engine.loop.Stepper.__call__", side_effect=KeyboardInterrupt)
interrupting.start()
"""


def sweep(typed):
    """The cells of `alpha_sweep`: its parameters, its set-up, its training, and those that come after it."""
    parameters, *cells = cells_of("alpha_sweep", f"{SMALL}\n{typed}")
    set_up, training = (
        next(at for at, cell in enumerate(cells) if part in cell) for part in ("of_notebook", ".trials(")
    )
    return parameters, cells[: set_up + 1], cells[set_up + 1 : training + 1], cells[training + 1 :]


def saved(folder):
    return {path: path.read_bytes() for path in (folder / "out").rglob("*.*") if "runs" not in path.parts}


@pytest.fixture
def finished(kernel, tmp_path):
    """After Run All on the source `first`, in the folder where JupyterLab starts a kernel."""
    class_folders(tmp_path / "first", classes=4)
    class_folders(tmp_path / "second", classes=6)
    kernel.start_in(tmp_path / "notebooks")
    parameters, set_up, training, later = sweep('data = "first"')
    kernel.run(parameters, *set_up, *training, *later)
    return saved(tmp_path)


def test_old_results_are_refused_until_the_new_data_has_trained(kernel, finished, tmp_path):
    def refused(message):
        for cell in later:
            try:
                assert not kernel.run(cell)  # a cell that only computes may run
            except CellError as error:
                assert re.search(message, str(error))
        assert saved(tmp_path) == finished

    manifest = tmp_path / "out" / "alpha_sweep" / "study.json"
    items = json.loads(manifest.read_text())["items"]
    parameters, set_up, training, later = sweep('data = "first"')
    kernel.run(parameters, *set_up, later[1], "kept = [trials]")  # the same study again loses nothing
    assert json.loads(manifest.read_text())["items"].keys() == items.keys()
    finished = saved(tmp_path)

    kernel.run(sweep('data = "second"')[0])
    with pytest.raises(CellError, match="`data` has changed. Run the set-up cell"):
        kernel.run(*training)
    refused("`data` has changed. Run the set-up cell")
    kernel.run(*set_up)
    refused("was made from other parameters or data.*Run the cell that starts")
    with pytest.raises(CellError, match="KeyboardInterrupt"):
        kernel.run(INTERRUPT, *training)
    kernel.run("interrupting.stop()")
    refused("was made from other parameters or data|Train its recipe first")
    # Trials that the notebook cannot trace still say which study made them.
    for use in ("show.table('t', summary(old), '')", "show.claim('c', paired_difference(old, old, 'f1'))"):
        with pytest.raises(CellError, match="These results were made from other parameters or data"):
            kernel.run("old = select(kept.value[0], method='ls')", use)

    kernel.run(*training, *later)
    assert json.loads(manifest.read_text())["data"] == "second"
    (earlier,) = (tmp_path / "out" / "earlier").glob("*/study.json")
    assert earlier.read_bytes() == finished[manifest]


def test_photos_added_under_the_same_parameters_make_results_old_too(kernel, finished, tmp_path):
    class_folders(tmp_path / "first", classes=5)
    _, set_up, _, later = sweep("")
    kernel.run(*set_up)
    with pytest.raises(CellError, match="was made from other parameters or data"):
        kernel.run(*later)
    assert kernel.text("sorted(own)[0]") == "'alphas'"  # the set-up cell made this before it asked for the study


@pytest.mark.parametrize(
    "typed, message",
    [
        ("knwon = 0.8", "no parameter `knwon`. Did you mean 'known'"),
        ("dat = 'x'", "no parameter `dat`. Did you mean 'data'"),
        ("epochs = 3", "no parameter `epochs`. It is a recipe's setting: overrides"),
        ("data = 2012_01", "`data` must be text"),
        ("methods = 'kdls'", "`methods` cannot hold 'kdls'"),
    ],
)
def test_a_slip_in_the_parameters_cell_is_named(typed, message, kernel, tmp_path):
    kernel.start_in(tmp_path)
    parameters, set_up, *_ = sweep(typed)
    with pytest.raises(CellError, match=message):
        kernel.run(parameters, *set_up)


def test_typed_values_are_read_as_on_the_command_line(kernel, tmp_path):
    kernel.start_in(tmp_path / "notebooks")
    write_files(tmp_path)
    typed = "seeds = 0; methods = 'ls'; true_logit = '-inf'; own_loss = 'my_loss.py:focal'"
    parameters, set_up, *_ = sweep(f"{typed}; passes = '010'; overrides = {{'epochs': passes}}")
    kernel.run(parameters, *set_up)
    shown = kernel.text("seeds, methods, true_logit, study.overrides, list(study.own_losses())")
    assert shown == "([0], ['ls'], -inf, {'epochs': 10}, ['focal()'])"
    with pytest.raises(CellError, match="parameters cell first"):
        kernel.run("%reset -f in", *set_up)


@pytest.mark.parametrize("path", sorted(SHIPPED_NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_no_notebook_rebinds_one_of_its_parameters(path):
    """The study would take that for an edit, and refuse to go on."""
    cells = cells_of(str(path))[1:] if declared(path) else []
    nodes = [node for cell in cells for node in ast.parse(cell).body]
    bound = {name for cell in cells for name in _names(cell)[0]} | {getattr(node, "name", "") for node in nodes}
    bound |= {alias.asname or alias.name for node in nodes for alias in getattr(node, "names", ())}
    assert bound.isdisjoint(declared(path))
