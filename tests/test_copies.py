"""What an upgrade does to the notebooks that `carstudy lab` copied."""

import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest

from lib.cli import copies, main
from lib.cli.copies import renew_copies
from lib.system import files
from lib.system.files import CHECKOUT
from tests.toy_notebooks import write_notebook

OWN = Path("notebooks")


@pytest.fixture(autouse=True)
def shipped(tmp_path, monkeypatch):
    """As when the package is installed, and the user works elsewhere."""
    release(folder := tmp_path / "shipped", 1)
    for module in ("lib.system.files", "lib.cli.jobs", "lib.cli.copies"):
        monkeypatch.setattr(f"{module}.SHIPPED_NOTEBOOKS", folder)
    monkeypatch.setattr(files, "CHECKOUT", None)
    monkeypatch.chdir(tmp_path)
    return folder


def release(folder, version):
    for name in ("01_tour", "02_sweep"):
        write_notebook(folder / f"{name}.ipynb", "", f"print('version {version}')")
    (folder / "paper.yaml").write_text(f"# version {version}\n")


def run_and_save(path):
    notebook = nbformat.read(path, 4)
    code = next(cell for cell in notebook.cells if cell.cell_type == "code")
    code.outputs.append(nbformat.v4.new_output("stream", text="a result"))
    notebook.cells.append(nbformat.v4.new_code_cell())
    nbformat.write(notebook, path)
    return path.read_bytes()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*.*")}


def test_unedited_copies_follow_each_release_and_their_outputs_are_kept(shipped, capsys):
    renew_copies(add=True)
    executed = run_and_save(OWN / "01_tour.ipynb")
    renew_copies(add=True)
    assert (OWN / "01_tour.ipynb").read_bytes() == executed
    for version in (2, 3):
        release(shipped, version)
        renew_copies(add=True)
        assert contents(OWN) == contents(shipped)
    ((name, kept),) = contents(OWN / "earlier").items()
    assert kept == executed and name in capsys.readouterr().err


@pytest.mark.parametrize("name", ["01_tour.ipynb", "paper.yaml"])
def test_an_edited_copy_is_kept_and_is_named_once_it_is_out_of_date(name, shipped, capsys):
    own = renew_copies(add=True) / name
    own.write_text(edited := own.read_text().replace("version", "my version"))
    renew_copies(add=True)
    assert not capsys.readouterr().err
    release(shipped, 2)
    renew_copies(add=True)
    (told,) = capsys.readouterr().err.splitlines()
    assert own.read_text() == edited and str(own) in told and "Rename it" in told
    own.rename(mine := own.with_stem("mine"))
    renew_copies(add=True)
    assert contents(OWN) == contents(shipped) | {mine.name: edited.encode()} and not capsys.readouterr().err


def test_a_copy_of_what_is_no_longer_shipped_cannot_hide_its_successor(shipped):
    renew_copies(add=True)
    (shipped / "02_sweep.ipynb").rename(shipped / "03_sweep.ipynb")
    renew_copies(add=True)
    assert contents(OWN) == contents(shipped)


def test_run_makes_no_copy_and_runs_no_outdated_one(shipped, capfd):
    renew_copies(add=False)
    assert not OWN.exists()
    renew_copies(add=True)
    release(shipped, 2)
    assert main(["run", "tour", "--out", "o"]) == 0
    assert "version 2" in capfd.readouterr().err


def test_the_first_releases_copies_are_known_without_a_note(shipped):
    archive = subprocess.run(["git", "archive", "f559b8e", "notebooks"], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    Path("first.tar").write_bytes(archive.stdout)
    shutil.unpack_archive("first.tar", filter="data")
    assert contents(OWN).keys() == copies.FIRST_ORIGINS.keys()
    run_and_save(OWN / "03_alpha_sweep.ipynb")
    (OWN / "lin2018.yaml").write_bytes((OWN / "lin2018.yaml").read_bytes().replace(b"\n", b"\r\n"))
    for name in contents(OWN):
        (shipped / name).write_text("a later version")
    renew_copies(add=True)
    assert contents(OWN) == contents(shipped)
