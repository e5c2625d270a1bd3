"""The shipped notebooks, run as users run them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from lib.show.record import papers
from lib.show.results import ORDER, Results
from lib.system.files import CHECKOUT, SHIPPED_NOTEBOOKS
from lib.training.locating import PartChoice
from lib.training.stages import CROSS_DOMAIN
from tests import miniatures

WITH_WIDGETS = {"data_tour", "label_smoothing", "open_set_scores", "hallucination", "parts", "open_set_surveillance"}


def python(folder, *arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def run(folder, *arguments, **environment):
    done = python(folder, "-m", "lib", "run", *arguments, "--preset", "smoke", **environment)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    run(folder, "--out", "out", "-p", "seeds", "[0, 1]", "-p", "alphas", "1e-3,0.1")
    return folder / "out"


@pytest.mark.parametrize("name", [*ORDER, "results"])
def test_each_notebook_leaves_figures_and_no_stray_output(out, name):
    cells = nbformat.read(out / name / f"{name}.ipynb", 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) or "image/jpeg" in output.get("data", {}) for output in outputs)
    assert [output["text"] for output in outputs if output["output_type"] == "stream"] == []
    widgets = [output["data"] for output in outputs if "application/vnd.jupyter.widget-view+json" in output["data"]]
    assert bool(widgets) == (name in WITH_WIDGETS | {"results"})
    assert all("image/jpeg" in widget for widget in widgets)


def test_metrics_have_a_row_for_each_arm_and_seed(out):
    sweep = pd.read_csv(out / "alpha_sweep" / "metrics.csv")
    arms = {("baseline", 0), ("ls", 0.001), ("ls", 0.1), ("kd_ls", 0.001), ("kd_ls", 0.1)}
    assert sorted(zip(sweep.method, sweep.alpha, sweep.seed, strict=True)) == sorted(
        (*arm, seed) for arm in arms for seed in (0, 1)
    )
    assert (sweep.oscr <= sweep[["auroc", "accuracy"]].min(axis=1) + 1e-3).all()
    methods = set(pd.read_csv(out / "cross_domain" / "metrics.csv").method)
    assert methods >= {"target", "source_target", "siamese", "two_stream", "box3d", "hallucination", "parts", "fusion"}


def test_the_report_judges_every_claim_and_needs_no_other_file(out):
    verdicts = Results(out).verdicts()
    assert len(verdicts) == len(papers()["claims"])
    # The built-in set has no undegraded twins, and smoke's loss network is its classifier's backbone already.
    skipped = ["matched_beats_hallucination", "matched_beats_target", "joint_closes_half_the_gap"]
    assert verdicts.query("verdict == 'not run'").claim.tolist() == [
        papers()["claims"][name]["claim"] for name in skipped
    ]
    assert verdicts.run.dropna().str.endswith("proxy").all()
    page = (out / "report.html").read_text()
    assert page.count("src=") == page.count('src="data:') > 20


def test_bare_papermill_reads_text_refuses_a_misspelling_and_uses_the_saved_parts(out, tmp_path):
    def papermill(name, *parameters):
        notebook = next(SHIPPED_NOTEBOOKS.glob(f"*_{name}.ipynb"))
        common = ["-p", "preset", "smoke", "-p", "out", "out", "--no-progress-bar"]
        return python(
            tmp_path, "-m", "papermill", notebook, "done.ipynb", *common, *parameters, CARSTUDY_RUNS=str(out / "runs")
        )

    assert "no parameter `sedes`. Did you mean `seeds`?" in papermill("alpha_sweep", "-p", "sedes", "1").stderr
    assert "`data` must be text" in papermill("alpha_sweep", "-p", "data", "2012_01").stderr
    PartChoice(CROSS_DOMAIN["smoke"].locator, {"lamp": 1, "wheel": 2}, 0.5).save(tmp_path / "out" / "part_choice.json")
    assert papermill("cross_domain", "-p", "seeds", "[1]", "-r", "margin", "1e0").returncode == 0
    manifest = json.loads((tmp_path / "out" / "cross_domain" / "study.json").read_text())
    assert manifest["seeds"] == [1] and "saved choice: lamp, wheel" in manifest["items"]["parts"]["text"]


def test_a_wheel_carries_the_notebooks(tmp_path):
    source = tmp_path / "source"
    for name in ("lib", "notebooks"):
        shutil.copytree(CHECKOUT / name, source / name)
    for name in ("pyproject.toml", "requirements.txt", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    installed = python(tmp_path, "-m", "pip", "install", "--no-deps", "--target", "site", source)
    assert installed.returncode == 0, installed.stderr
    shutil.rmtree(source)
    site = {"PYTHONPATH": str(tmp_path / "site")}
    assert Path(python(tmp_path, "-c", "import lib; print(lib.__file__)", **site).stdout).is_relative_to(tmp_path)
    run(tmp_path, "label_smoothing", "results", **site)
    assert (tmp_path / "results" / "local" / "label_smoothing" / "confusion.png").exists()
    assert (tmp_path / "results" / "local" / "report.html").exists()


def test_the_first_papers_reproduction_runs_on_miniatures(tmp_path):
    web, cameras = miniatures.compcars_web(tmp_path / "web"), miniatures.compcars_surveillance(tmp_path / "sv")
    run(tmp_path, "wolf2024", "--out", "out", "-p", "compcars_web", web, "-p", "compcars_surveillance", cameras)
    assert len(Results(tmp_path / "out").current) == 7
    figure_3 = pd.read_csv(tmp_path / "out" / "figure-3" / "alpha_sweep" / "metrics.csv")
    assert figure_3.alpha.tolist() == [0, 1e-4, 1e-3, 1e-2, 1e-1] and figure_3.accuracy.notna().all()


def test_the_second_papers_reproduction_runs_on_miniatures(tmp_path):
    boxcars, web = miniatures.boxcars21k(tmp_path / "boxcars"), miniatures.boxcars_web(tmp_path / "web")
    run(tmp_path, "lin2018", "--out", "out", "-p", "boxcars", boxcars, "-p", "web_photos", web, "-p", "detector", "")
    for table in ("tables-1-and-3", "table-2"):
        metrics = pd.read_csv(tmp_path / "out" / table / "cross_domain" / "metrics.csv")
        assert {"box3d", "fusion"} <= set(metrics.method) and metrics.track_accuracy.notna().all()


def test_simulated_surveillance_is_labelled_and_has_a_ceiling(tmp_path):
    web = miniatures.boxcars_web(tmp_path / "web")
    run(tmp_path, "cross_domain", "open_set_surveillance", "--out", "out", "--data", web)
    for name in ("cross_domain", "open_set_surveillance"):
        metrics = pd.read_csv(tmp_path / "out" / name / "metrics.csv")
        assert "ceiling" in set(metrics.method) and metrics.data.str.endswith("(simulated)").all()
