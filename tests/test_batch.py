from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lib.cli import jobs as batch
from lib.cli.jobs import plan, safe_name
from lib.cli.lab import lab_arguments
from lib.system import files
from tests.toy_notebooks import write_notebook

PAPER = """
inputs: {web: the web photos, road: the surveillance photos}
parameters: {preset: paper, data: "${web}", alphas: [1e-3, "0.1"]}
runs:
  - {notebook: results}
  - name: table 1
    notebook: sweep
    parameters: &own
      overrides:
        weights: ${web}/w.safetensors
    grid: {seeds: [[0, 1], 2]}
  - {name: figure3, notebook: sweep, parameters: {<<: *own, data: "${road}"}}
  - {name: tour, notebook: tour, parameters: {data: 2012_01}}
"""


@pytest.fixture(autouse=True)
def shipped(tmp_path, monkeypatch):
    """As when the package is installed, and the user works elsewhere."""
    folder = tmp_path / "shipped"
    common = "data = ''  # a = comment\npreset: str = 'auto'\nseeds = [0]\nout = ''\n"
    write_notebook(folder / "01_tour.ipynb", common)
    write_notebook(folder / "02_sweep.ipynb", common + "alphas = [\n  0.1,\n]\noverrides = dict(a=1)")
    write_notebook(folder / "11_results.ipynb", "out = ''")
    write_notebook(folder / "00_start.ipynb", "")
    write_notebook(folder / "12_later.ipynb", "")
    (folder / "paper2024.yaml").write_text(PAPER)
    for module in ("lib.system.files", "lib.cli.jobs"):
        monkeypatch.setattr(f"{module}.SHIPPED_NOTEBOOKS", folder)
    monkeypatch.setattr(files, "CHECKOUT", None)
    monkeypatch.chdir(tmp_path)
    return folder


def planned(targets, given=None, grid=None):
    return {str(job): job.parameters for job in plan(targets, given or {}, grid or {})[0]}


def test_all_run_in_order_and_a_parameter_goes_where_it_is_declared():
    jobs = planned([], {"alphas": "[1e-3]", "data": "2012_01"})
    assert list(jobs.items()) == [
        ("tour", {"data": "2012_01"}),
        ("sweep", {"alphas": "[1e-3]", "data": "2012_01"}),
        ("later", {}),
        ("results", {}),
    ]
    assert list(planned(["results", "02_sweep.ipynb", "sweep"])) == ["sweep", "results"]


def test_each_grid_point_has_a_folder():
    jobs = planned(["tour", "sweep"], grid={"preset": ["quick", "full"], "alphas": ["0.1"]})
    assert list(jobs)[1:3] == ["preset=full/tour", "preset=quick/alphas=0.1/sweep"]
    assert len(jobs) == 4 and jobs["preset=full/alphas=0.1/sweep"] == {"preset": "full", "alphas": "0.1"}


def test_a_yaml_file_fills_its_inputs_and_keeps_values_as_written():
    *sweeps, tour, last = planned(["paper2024"], {"web": "a, b: #c", "road": "r"}).values()
    assert [(job["data"], job.get("seeds")) for job in sweeps] == [
        ("a, b: #c", "[0, 1]"),
        ("a, b: #c", "2"),
        ("r", None),
    ]
    assert all(yaml.safe_load(job["overrides"]) == {"weights": "a, b: #c/w.safetensors"} for job in sweeps)
    assert sweeps[0]["alphas"] == '[1e-3, "0.1"]'
    assert (tour, last) == ({"preset": "paper", "data": "2012_01"}, {})


def test_values_inside_a_mapping_keep_their_spelling_and_flags_are_not_filled():
    own = "{a: 010, b: 'true', c: true, d: 'x, y', e: 'C:\\new', f: [1e-3, {g: -inf}], h: Škoda}"
    Path("own.yaml").write_text(f"runs:\n- notebook: sweep\n  grid:\n  parameters:\n    overrides: {own}", "utf-8")
    expected = own.replace("'", '"').replace("\\", "\\\\")
    assert planned(["own.yaml"], {"data": "${data}"}) == {"sweep": {"overrides": expected, "data": "${data}"}}
    Path("own.yaml").write_text("runs:\n- notebook: sweep\n  parameters:\n    overrides:\n      a: x, y\n      b:\n")
    assert yaml.safe_load(planned(["own.yaml"])["sweep"]["overrides"]) == {"a": "x, y", "b": None}


def test_flags_win_over_the_file_and_runs_without_their_inputs_are_left_out():
    jobs, left_out = plan(["paper2024"], {"web": "w", "preset": "smoke", "seeds": "5"}, {})
    assert [job.name for job in jobs] == ["sweep", "tour", "results"]
    assert {(job.parameters["preset"], job.parameters["seeds"]) for job in jobs[:2]} == {("smoke", "5")}
    assert left_out == ["figure3/sweep needs -p road <the surveillance photos>"]


@pytest.mark.parametrize(
    ("targets", "given", "grid", "message"),
    [
        (["swep"], {}, {}, "Did you mean 'sweep'"),
        ([], {"alpha": "1"}, {}, "parameter 'alpha'. Did you mean 'alphas'"),
        (["tour"], {}, {"alphas": ["1"]}, "parameter 'alphas'"),
        (["tour"], {"seeds": "1"}, {"seeds": ["2"]}, "both a value and a grid"),
        (["tour"], {}, {"out": ["a"]}, "--out"),
    ],
)
def test_a_wrong_command_is_refused(targets, given, grid, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        plan(targets, given, grid)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`runs` must be a list"),
        ("runs: [", "not valid YAML"),
        ("runs: [{notebook: tour}]\n\nruns: [{notebook: sweep}]", "line 3 repeats the key 'runs'"),
        ("runs:\n- notebook: tour\n  notebook: sweep", "line 3 repeats the key 'notebook'"),
        ("runs: [{notebook: sweep, parameters: {overrides: {a: 1, 'a': 2}}}]", "line 1 repeats the key 'a'"),
        ("run: []", "Did you mean 'runs'"),
        ("runs: [tour]", "run 1 must be a mapping"),
        ("runs: [{name: a}]", "names no `notebook`"),
        ("runs: [{notebook: tour, parameters: {alphas: 1}}]", "tour has no parameter 'alphas'"),
        ("runs: [{notebook: tour, grid: {seeds: 1}}]", "must be a list"),
        ("{parameters: {seed: 1}, runs: [{notebook: tour}]}", "Did you mean 'seeds'"),
        ("runs: [{notebook: tour, name: runs}]", "cannot be named"),
        ("runs: [{notebook: tour}, {notebook: tour, parameters: {seeds: 1}}]", "own `name`"),
        ("runs: [{notebook: tour, parameters: {data: '${a}'}}]", "does not list 'a'"),
        ("{inputs: {a: photos}, runs: [{notebook: tour, parameters: {data: '${a}'}}]}", "-p a <photos>"),
    ],
)
def test_a_wrong_file_is_refused(text, message):
    Path("own.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        plan(["own.yaml"], {}, {})


@given(st.lists(st.text("./\\ a_=\0é", min_size=1, max_size=300), unique=True))
def test_folder_names_are_safe_and_distinct(texts):
    names = set(map(safe_name, texts))
    assert len(names) == len(texts)
    assert all(len(name.encode()) < 255 and name[0] != "." and not set(name) & set("/\\\0 ") for name in names)


def test_the_users_copy_is_the_one_that_runs(tmp_path):
    edited = write_notebook(tmp_path / "notebooks" / "01_tour.ipynb", "mine = 1")
    assert batch.find("tour") == Path(edited)
    assert planned(["tour"], {"mine": "2"}) == {"tour": {"mine": "2"}}


def test_lab_listens_on_loopback_unless_told_otherwise(tmp_path):
    assert "--ip=127.0.0.1" in lab_arguments(tmp_path, [])
    assert [word for word in lab_arguments(tmp_path, ["--ip", "::1"]) if "--ip" in word] == ["--ip"]


def test_lab_opens_on_the_start_page_if_there_is_one(shipped, tmp_path):
    assert "--LabApp.default_url=/lab/tree/shipped/00_start.ipynb" in lab_arguments(shipped, [])
    assert "--LabApp.default_url=/lab/tree/own" in lab_arguments(tmp_path / "own", [])
