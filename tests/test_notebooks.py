"""The shipped notebooks. Most run in the shared kernel; `carstudy run` and bare papermill each run some as well."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from lib.cli.jobs import plan
from lib.show.record import papers
from lib.system.files import CHECKOUT, SHIPPED_NOTEBOOKS
from lib.training.locating import PartChoice
from lib.training.stages import CROSS_DOMAIN
from tests import miniatures
from tests.kernels import cells_of
from tests.manual import PAGE, write_files

NAMES = [job.name for job in plan([], {}, {})[0]]
WITH_WIDGETS = {"data_tour", "label_smoothing", "open_set_scores", "hallucination", "parts", "open_set_surveillance"}
WITH_WIDGETS |= {"recogniser", "results"}
WIDGET = "application/vnd.jupyter.widget-view+json"


def python(folder, *arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def run(kernel, folder, *targets, **given):
    """The jobs of `carstudy run --preset smoke --out out`, and what each one showed."""
    jobs, left_out = plan(list(targets), {name: str(value) for name, value in given.items()} | {"preset": "smoke"}, {})
    assert not left_out
    shown = {}
    for job in jobs:
        kernel.start_in(folder)
        shown[str(job)] = kernel.run(*cells_of(str(job.notebook), **job.parameters, out=str("out" / job.folder)))
    return shown


def items(folder):
    return json.loads((folder / "study.json").read_text())["items"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere") / "out"


@pytest.fixture(scope="module")
def shown(kernel, out):
    """Only the sweep has three seeds, which verdicts need. The others would cost more than they could show."""
    own = {"alpha_sweep": {"seeds": "0,1,2", "alphas": "1e-3,0.1"}, "results": {}}
    return {name: run(kernel, out.parent, name, **own.get(name, {"seeds": "0,1"}))[name] for name in NAMES}


def test_every_numbered_notebook_with_code_is_run():
    cells = {path.stem: nbformat.read(path, 4).cells for path in SHIPPED_NOTEBOOKS.glob("[0-9]*.ipynb")}
    assert {stem[3:] for stem in cells if any(cell.cell_type == "code" for cell in cells[stem])} == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_each_notebook_leaves_figures_and_no_stray_output(shown, out, name):
    assert list((out / name).glob("*.png")) and [data for data in shown[name] if "stream" in data] == []
    widgets = [data for data in shown[name] if WIDGET in data]
    assert bool(widgets) == (name in WITH_WIDGETS) and all("image/jpeg" in widget for widget in widgets)


def test_metrics_have_a_row_for_each_arm_and_seed(shown, out):
    sweep = pd.read_csv(out / "alpha_sweep" / "metrics.csv")
    arms = {("baseline", 0), ("ls", 0.001), ("ls", 0.1), ("kd_ls", 0.001), ("kd_ls", 0.1)}
    rows = zip(sweep.method, sweep.alpha, sweep.seed, strict=True)
    assert sorted(rows) == sorted((*arm, seed) for arm in arms for seed in range(3))
    assert (sweep.oscr <= sweep[["auroc", "accuracy"]].min(axis=1) + 1e-3).all()
    methods = set(pd.read_csv(out / "cross_domain" / "metrics.csv").method)
    assert methods >= {"target", "source_target", "siamese", "two_stream", "box3d", "hallucination", "parts", "fusion"}
    assert "twin" in methods


@pytest.mark.parametrize(
    "notebook, claim, metric, first, second",
    [
        ("alpha_sweep", "a_tenth_is_too_much", "auroc", "method == 'baseline'", "method == 'ls' and alpha == 0.1"),
        ("cross_domain", "fusion_beats_box3d", "accuracy", "method == 'fusion'", "method == 'box3d'"),
        ("scaling", "more_classes_lower_f1", "f1", "classes == classes.min()", "classes == classes.max()"),
    ],
)
def test_a_claims_difference_is_that_of_its_rows(shown, out, notebook, claim, metric, first, second):
    metrics = pd.read_csv(out / notebook / "metrics.csv")
    difference = metrics.query(first)[metric].mean() - metrics.query(second)[metric].mean()
    assert items(out / notebook)[claim]["estimate"] == pytest.approx(difference, abs=0.01)


def test_only_three_seeds_judge_a_claim_and_the_report_needs_no_other_file(shown, out):
    claims = {name: item for each in NAMES for name, item in items(out / each).items() if item["kind"] == "claim"}
    assert claims.keys() <= papers()["claims"].keys()  # a misspelt name would pass for a user's own claim
    judged = {name for name, claim in claims.items() if claim["verdict"] != "not judged"}
    assert judged and judged <= items(out / "alpha_sweep").keys()
    page = (out / "report.html").read_text("utf-8")
    assert page.count("src=") == page.count('src="data:') > 20


def test_the_manuals_commands_add_arms_for_own_losses_and_scores(kernel, tmp_path):
    write_files(tmp_path)
    for command in re.findall(r"^carstudy run (.*)", PAGE, re.MULTILINE):
        name, *flags = shlex.split(command)
        more = {"own_loss": "centres.py:CentreLoss"} if name == "open_set_scores" else {"alphas": 0.1}
        run(kernel, tmp_path, name, seeds=0, **dict(zip(flags[1::3], flags[2::3], strict=True)), **more)
    sweep, scored = (
        pd.read_csv(tmp_path / "out" / name / "metrics.csv") for name in ("alpha_sweep", "open_set_scores")
    )
    assert {"focal(gamma=1)", "focal(gamma=2)"} < set(sweep.method) and "CentreLoss()" in set(scored.method)
    assert {"margin(rank=2)", "margin(rank=3)"} < set(scored.score)
    assert kernel.text("[score.keywords for score in study.own_scores().values()]") == "[{'rank': 2}, {'rank': 3}]"


def test_bare_papermill_reads_text_and_uses_the_saved_parts(shown, out, tmp_path):
    PartChoice(CROSS_DOMAIN["smoke"].locator, {"lamp": 1, "wheel": 2}, 0.5).save(tmp_path / "out" / "part_choice.json")
    given = ["-p", "preset", "smoke", "-p", "out", "out", "-p", "seeds", "[1]", "-r", "margin", "1e0"]
    notebook = next(SHIPPED_NOTEBOOKS.glob("*_cross_domain.ipynb"))
    done = python(tmp_path, "-m", "papermill", notebook, "done.ipynb", *given, CARSTUDY_RUNS=str(out / "runs"))
    assert done.returncode == 0, done.stderr
    assert "lamp, wheel" in json.dumps(items(tmp_path / "out" / "cross_domain"))
    assert set(pd.read_csv(tmp_path / "out" / "cross_domain" / "metrics.csv").seed) == {1}


def test_a_wheel_carries_the_notebooks_and_carstudy_runs_them(tmp_path):
    source = tmp_path / "source"
    for name in ("lib", "notebooks"):
        shutil.copytree(CHECKOUT / name, source / name)
    for name in ("pyproject.toml", "requirements.txt", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    as_on_colab = ("--no-deps", "--ignore-requires-python")
    installed = python(tmp_path, "-m", "pip", "install", *as_on_colab, "--target", "site", source)
    assert installed.returncode == 0, installed.stderr
    shutil.rmtree(source)
    site = {"PYTHONPATH": str(tmp_path / "site")}
    assert Path(python(tmp_path, "-c", "import lib; print(lib.__file__)", **site).stdout).is_relative_to(tmp_path)
    done = python(tmp_path, "-m", "lib", "run", "label_smoothing", "results", "--preset", "smoke", **site)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "results" / "local" / "label_smoothing" / "confusion.png").exists()
    assert (tmp_path / "results" / "local" / "report.html").exists()


def test_the_first_papers_reproduction_runs_on_miniatures(kernel, tmp_path):
    web, cameras = miniatures.compcars_web(tmp_path / "web"), miniatures.compcars_surveillance(tmp_path / "sv")
    assert len(run(kernel, tmp_path, "wolf2024", compcars_web=web, compcars_surveillance=cameras)) == 7
    figure_3 = pd.read_csv(tmp_path / "out" / "figure-3" / "alpha_sweep" / "metrics.csv")
    assert figure_3.alpha.tolist() == [0, 1e-4, 1e-3, 1e-2, 1e-1] and figure_3.accuracy.notna().all()


def test_the_second_papers_reproduction_runs_on_miniatures(kernel, tmp_path):
    boxcars, web = miniatures.boxcars21k(tmp_path / "boxcars"), miniatures.boxcars_web(tmp_path / "web")
    run(kernel, tmp_path, "lin2018", boxcars=boxcars, web_photos=web, detector="")
    for table in ("tables-1-and-3", "table-2"):
        metrics = pd.read_csv(tmp_path / "out" / table / "cross_domain" / "metrics.csv")
        assert {"box3d", "fusion"} <= set(metrics.method) and metrics.track_accuracy.notna().all()


def test_simulated_surveillance_is_labelled_and_has_a_ceiling(kernel, tmp_path):
    names = ("cross_domain", "open_set_surveillance")
    run(kernel, tmp_path, *names, data=miniatures.boxcars_web(tmp_path / "web"), seeds=0)
    for name in names:
        metrics = pd.read_csv(tmp_path / "out" / name / "metrics.csv")
        assert "ceiling" in set(metrics.method) and metrics.data.str.endswith("(simulated)").all()
