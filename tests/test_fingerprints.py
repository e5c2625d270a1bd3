import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import xxhash

from lib.data import fingerprints
from lib.data.fingerprints import fingerprint
from tests.pictures import picture, save, tree


@pytest.fixture
def reads(tmp_path, monkeypatch):
    """The names of the files decoded so far, under an empty cache."""
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path / "cache"))
    names, decode = [], fingerprints.decode
    monkeypatch.setattr(fingerprints, "decode", lambda file, **size: names.append(file.name) or decode(file, **size))
    return names


def test_each_file_is_read_once_even_by_jobs_that_start_together(tmp_path, reads):
    paths = tree(tmp_path, *(f"{number}.png" for number in range(8)))
    with ThreadPoolExecutor(16) as jobs:
        answers = {records.tobytes() for records, _ in jobs.map(fingerprint, [paths] * 16)}
    records, problems = fingerprint(paths)
    assert answers == {records.tobytes()} and not problems
    assert sorted(reads) == paths
    assert records["digest"].tolist() == [xxhash.xxh3_128_digest(Path(path).read_bytes()) for path in paths]
    assert (records["width"] == 96).all() and (records["height"] == 64).all()


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path, reads):
    paths = tree(tmp_path, "a.bmp", "b.bmp")
    before, status = fingerprint(paths)[0], os.stat(paths[0])
    save(Path(paths[0]), picture(9))
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (fingerprint(paths)[0]["digest"] == before["digest"]).tolist() == [False, True]
    assert len(reads) == 3


@pytest.mark.parametrize("damage", [lambda data: data[:-7], lambda data: data[:-24] + b"????" + data[-20:]])
def test_a_damaged_cache_is_mended(tmp_path, reads, damage):
    paths = tree(tmp_path, "a.png", "b.png")
    before = fingerprint(paths)[0].tobytes()
    (pack,) = tmp_path.rglob("*.safetensors")
    pack.write_bytes(damage(pack.read_bytes()))
    assert fingerprint(paths)[0].tobytes() == fingerprint(paths)[0].tobytes() == before
    assert len(reads) == 4


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, reads):
    (tmp_path / "cache").write_text("a file where the folder should be")
    records, problems = fingerprint([*tree(tmp_path, "a.png"), str(tmp_path), str(tmp_path / "gone.jpg")])
    assert records["width"].tolist() == [96, 0, 0]
    assert problems[str(tmp_path)] == "not a file" and len(problems) == 2


def test_every_pack_is_remembered_though_the_last_file_fails(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(fingerprints, "_PACK_RECORDS", 2)
    paths = tree(tmp_path, *(f"{number}.png" for number in range(6)))
    Path(paths[-1]).write_text("no photo")
    assert fingerprint(paths)[0].tobytes() == fingerprint(paths)[0].tobytes()
    assert sorted(reads) == [*paths, paths[-1]]


def test_a_photo_too_big_for_memory_is_left_out(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(fingerprints, "perceptual_hashes", lambda image: bytearray(2**60))
    (path,) = tree(tmp_path, "a.png")
    assert "memory" in fingerprint([path])[1][path]
