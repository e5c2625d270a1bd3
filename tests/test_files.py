import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from lib.system.files import CHECKOUT, atomic, require_writable, writing_to


def refusing(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


def test_a_folder_takes_an_empty_ones_place_as_on_windows_but_never_a_full_ones(tmp_path, monkeypatch):
    rename = os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: (refusing(errno.EACCES) if new.is_dir() else rename)(old, new))
    (target := tmp_path / "model").mkdir()
    with atomic(target) as scratch:
        (scratch / "first").mkdir(parents=True)
    with pytest.raises(OSError), atomic(target) as scratch:
        (scratch / "second").mkdir(parents=True)
    assert list(tmp_path.rglob("*")) == [target, target / "first"]


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize(("name", "setting"), [("cache", "CARSTUDY_CACHE"), ("store", "CARSTUDY_RUNS"), ("o", "--out")])
def test_a_refusal_names_the_folder_and_its_setting_once(number, name, setting, tmp_path, monkeypatch):
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CARSTUDY_RUNS", str(tmp_path / "store"))
    monkeypatch.setattr(Path, "write_bytes", refusing(number))
    folder = tmp_path / name / "part"
    with pytest.raises(OSError, match=setting) as raised, writing_to(tmp_path), atomic(folder / "file") as scratch:
        scratch.write_bytes(b"")
    assert str(raised.value).startswith(f"Cannot write to {folder}: {os.strerror(number)}.")
    with pytest.raises(OSError, match=setting):
        require_writable(folder / "absent")


def test_other_errors_pass_as_they_are(tmp_path):
    for error in (PermissionError(errno.EACCES, "No", "/photos/car.jpg"), FileNotFoundError(errno.ENOENT, "No")):
        with pytest.raises(OSError) as raised, writing_to(tmp_path):
            raise error
        assert raised.value is error


def test_asking_for_a_writable_folder_leaves_nothing(tmp_path):
    require_writable(tmp_path / "models" / "first")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write to .*file.*--out"):
        require_writable(tmp_path / "file" / "model")


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(("system", "folder"), [("Windows_NT", "Scripts"), ("", "bin")])
def test_make_finds_the_environments_programs(system, folder):
    listed = subprocess.check_output(["make", "-nB", "demo", "lab", "test", f"OS={system}"], cwd=CHECKOUT, text=True)
    assert {Path(word).parent.name for word in listed.split() if word.count("/") == 2 and ".venv/" in word} == {folder}
