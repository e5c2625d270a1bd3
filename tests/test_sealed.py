from pathlib import Path

import pytest
import torch

from lib.data.render import rendered_set
from lib.data.stores import checksummed_folder, remembered

DAMAGE = {
    "changed": lambda file: file.write_bytes(file.read_bytes()[::-1]),
    "cut off": lambda file: file.write_bytes(file.read_bytes()[:2]),
    "gone": Path.unlink,
}


def fill(folder):
    (folder / "photo").write_bytes(b"pixels")


def offline(folder):
    raise ConnectionError


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("name", ["photo", "seal"])
def test_a_damaged_folder_is_made_again(name, how, tmp_path):
    folder = checksummed_folder(tmp_path / "set", fill)
    DAMAGE[how](folder / name)
    with pytest.raises(ConnectionError):
        checksummed_folder(folder, offline)
    assert any(folder.iterdir())
    assert (checksummed_folder(folder, fill) / "photo").read_bytes() == b"pixels"


def test_a_whole_folder_is_not_made_again(tmp_path):
    folder = checksummed_folder(tmp_path / "set", fill)
    (folder / ".DS_Store").touch()
    assert (checksummed_folder(folder, offline) / "photo").read_bytes() == b"pixels"


@pytest.mark.parametrize("name", ["truth.json", "0003.jpg"])
def test_a_damaged_file_of_the_rendered_set_changes_nothing(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path))
    rows = rendered_set("tiny")
    file = Path(rows["path"][0]).with_name(name)
    content = file.read_bytes()
    DAMAGE["cut off"](file)
    assert rendered_set("tiny").equals(rows)
    assert file.read_bytes() == content


def test_a_result_is_remembered_until_an_input_changes_or_its_file_is_damaged(tmp_path):
    calls = []

    def doubled(values, name="a"):
        return remembered(tmp_path, lambda: calls.append(1) or {"twice": 2 * values}, name, values)["twice"].tolist()

    assert doubled(torch.tensor([1.0, 2])) == doubled(torch.tensor([1.0, 2])) == [2, 4]
    assert len(calls) == 1
    (file,) = tmp_path.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"\0")
    assert doubled(torch.tensor([1.0, 2])) == doubled(torch.tensor([1.0, 2]), "b") == [2, 4]
    assert (doubled(torch.tensor([1.0, 3])), doubled(torch.tensor([[1.0, 2]]))) == ([2, 6], [[2, 4]])
    assert len(calls) == 5
