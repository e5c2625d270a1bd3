"""From what notebooks saved to the verdicts and the report."""

import html
import json
import re
import shutil
from datetime import date
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from lib import __version__, cli
from lib.intervals import Interval
from lib.show import plots
from lib.show.claims import STANDING_COLOURS, papers
from lib.show.record import Record
from lib.show.report import write_report
from lib.show.results import Results
from lib.system.files import SHIPPED_NOTEBOOKS
from tests.browser import CHROMIUM, OFFLINE

FORMAT_1 = Path(__file__).parent / "samples" / "results"
ABOVE, BELOW = Interval(2, 1, 3, seeds=3), Interval(-2, -3, -1, seeds=3)
PICTURE = Image.new("RGB", (960, 40), "red")


def record_of(out, notebook="alpha_sweep", preset="smoke", **parameters):
    about = {"data": "cars", "split": "random", "preset": preset, "proxy": True, "parameters": parameters}
    return Record(out, notebook, "-".join([preset, *parameters]), about)


def verdicts_of(out, **wanted):
    return Results(out, **wanted).verdicts().set_index("claim")


def text_of(report):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", "", report.read_text(), flags=re.S)).split())


def run_results_notebook(out, **parameters):
    variables = {"In": []}
    for cell in nbformat.read(SHIPPED_NOTEBOOKS / "11_results.ipynb", 4).cells:
        if cell.cell_type == "code":
            variables["In"].append(cell.source)
            exec(cell.source, variables)
            variables |= {"out": str(out), **parameters} if cell.metadata.get("tags") else {}


def test_every_claim_that_is_not_judged_says_why(tmp_path):
    sweep = record_of(tmp_path)
    sweep.claim("kd_ls_beats_ls", Interval(2, 1, 3, seeds=2))
    sweep.not_judged("kd_ls_raises_f1", "An arm is missing.")
    run_results_notebook(tmp_path)
    table = pd.read_csv(tmp_path / "results" / "verdicts.csv").set_index("claim")
    assert set(table["verdict"]) == {"not judged"} and table["why"].notna().all()
    for claim, why in {
        "KD-LS beats LS": "A verdict needs 3 seeds",
        "KD-LS classifies better than LS": "An arm is missing.",
        "Label smoothing raises AUROC": "alpha_sweep, saved no verdict",
        "KD-LS beats LogitNorm": "open_set_scores, has not run.",
    }.items():
        assert why in table.loc[claim, "why"] and why in text_of(tmp_path / "report.html")


def test_own_claims_appear_and_retired_ones_only_with_a_result(tmp_path):
    record_of(tmp_path, "mine").claim("<i>Mine</i> wins", ABOVE)
    record_of(tmp_path, "cross_domain").claim("matched_beats_target", BELOW)
    table, claims = verdicts_of(tmp_path), papers()["claims"]
    assert table.loc["<i>Mine</i> wins", ["by", "verdict", "agreement"]].tolist() == ["you", "holds", ""]
    assert table.loc[claims["matched_beats_target"]["claim"], "verdict"] == "fails"
    assert claims["matched_beats_hallucination"]["claim"] not in table.index
    assert "Your claims holds: 1" in (text := text_of(write_report(tmp_path))) and "<i>Mine</i> wins" in text


def test_a_hypothesis_that_the_paper_rejects_is_no_success_of_the_paper(tmp_path):
    scaling = record_of(tmp_path, "scaling")
    scaling.claim("more_classes_lower_f1", ABOVE)
    scaling.claim("more_classes_raise_auroc", BELOW)
    scaling.claim("samples_matter_more", ABOVE)
    results = Results(tmp_path)
    judged = results.verdicts().dropna(subset="ours")[["verdict", "agreement"]].to_numpy().tolist()
    assert judged == [["holds", "disagrees"], ["fails", "agrees"], ["holds", "agrees"]]
    assert "Claims of Wolf et al. agrees: 2 · disagrees: 1 · not judged" in text_of(write_report(tmp_path))
    dots = plots.verdict_plot(results.claims()).axes[0].containers
    assert {each.get_label(): each[0].get_ydata().tolist() for each in dots} == {
        "agrees with the paper": [1, 2],
        "disagrees with the paper": [0],
    }


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:50],
        lambda text: "[]",
        lambda text: text.replace('"format": 2', '"format": 99'),
        lambda text: text.replace('"verdict"', '"other"'),
        lambda text: text.replace('"estimate": 2', '"estimate": null'),
    ],
)
def test_a_damaged_result_is_named_and_stops_nothing(tmp_path, spoil, capsys):
    record_of(tmp_path).claim("kd_ls_beats_ls", ABOVE)
    record_of(tmp_path, "scaling").claim("samples_matter_more", ABOVE)
    (file := tmp_path / "scaling" / "study.json").write_text(spoil(file.read_text()))
    text = text_of(write_report(tmp_path))
    assert "scaling: study.json" in text and "scaling: study.json" in capsys.readouterr().err
    assert "holds: agrees" in text and "scaling, has results that cannot be read" in text and str(tmp_path) not in text


def test_missing_files_are_named_and_stop_nothing(tmp_path, capsys):
    sweep = record_of(tmp_path)
    for name in ("sweep", "spoilt", "whole"):
        sweep.photos(name, PICTURE, "Title")
    sweep.metrics(pd.DataFrame({"seed": [0], "f1": [1.0]}))
    sweep.claim("kd_ls_beats_ls", ABOVE)
    for file in ("sweep.png", "metrics.csv"):
        (sweep.folder / file).unlink()
    (sweep.folder / "spoilt.png").write_text("no picture")
    run_results_notebook(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "alpha_sweep/sweep.png" in page and "alpha_sweep/spoilt.png" in page and page.count("<img") == 1
    assert "alpha_sweep/metrics.csv" in capsys.readouterr().err


def test_no_results_never_replace_a_report(tmp_path, capsys):
    (report := tmp_path / "report.html").write_text("The good one")
    run_results_notebook(tmp_path)
    assert cli.main(["report", str(tmp_path)]) != 0
    assert "holds no results" in capsys.readouterr().err and report.read_text() == "The good one"


def test_a_filter_finds_results_that_were_replaced_and_the_report_obeys_it(tmp_path):
    record_of(tmp_path, preset="quick", data="/photos/cars").claim("kd_ls_beats_ls", ABOVE)
    record_of(tmp_path).claim("kd_ls_beats_ls", BELOW)
    record_of(tmp_path, "scaling").claim("samples_matter_more", BELOW)
    assert verdicts_of(tmp_path).loc["KD-LS beats LS", "verdict"] == "fails"
    for wanted in ({"preset": "quick"}, {"data": "cars/"}):
        row = verdicts_of(tmp_path, **wanted).loc["KD-LS beats LS"]
        assert row[["verdict", "run"]].tolist() == ["holds", "cars, quick, proxy"]
    run_results_notebook(tmp_path, preset="quick")
    text = text_of(tmp_path / "report.html")
    assert "holds: agrees" in text and "smoke" not in text and "scaling, has not run with preset quick" in text


def test_the_report_states_what_made_each_item_and_names_no_folder(tmp_path):
    paths = {"data": "/home/joe/cars/", "own_loss": r"C:\Users\joe\my.py:focal", "web": "hf:owner/name"}
    sweep = record_of(tmp_path, **paths, overrides={"weights": "~joe/a.pt", "epochs": 7}, track_pattern=r"/(\d+)/x")
    sweep.table("ours", pd.DataFrame({"f1": [1.0], "seeds": 5}), "Ours")
    sweep.table("theirs", pd.DataFrame({"f1": [2.0]}), "Theirs", "From the paper")
    text = text_of(write_report(tmp_path))
    assert "OursData: cars. Split: random. Preset: smoke, 5 seeds." in text and "TheirsFrom the paper." in text
    assert re.search(rf"Run on {date.today().year}-\d\d-\d\d with carstudy {__version__}", text)
    assert all(each in text for each in ("…/cars", "…/my.py:focal", "hf:owner/name", "'epochs': 7", r"/(\d+)/x"))
    assert "joe" not in text


def test_notebooks_come_in_reading_order(tmp_path):
    names = ["label_smoothing", "from_scratch", "alpha_sweep", "open_set_surveillance", "recogniser", "a_user_s_own"]
    for name in sorted(names):
        record_of(tmp_path, name).finding("finding", "Text")
    assert [folder.name for folder in Results(tmp_path).current] == names


def test_results_of_format_1_open_whole(tmp_path):
    """Made by carstudy 0.1 with two seeds. Of their figures one is kept, for size."""
    shutil.copytree(FORMAT_1, out := tmp_path / "out")
    run_results_notebook(out)
    text, table = text_of(out / "report.html"), verdicts_of(out)
    for file in FORMAT_1.glob("*/study.json"):
        for name, item in json.loads(file.read_bytes())["items"].items():
            if item["kind"] == "claim":
                row = table.loc[papers()["claims"][name]["claim"]]
                assert row["ours"] == item["estimate"] and row["why"].endswith("this has 2.")
            elif item["kind"] != "figure" or name == "bars":
                assert item.get("title", item.get("text", "")) in text
    assert "BoxCars21kFrom Lin et al. 2018" in text and "shares = [0.25, 0.5, 1.0]" in text
    assert set(Results(out).metrics()) == {"scaling", "cross_domain"}


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_the_report_colours_and_links_its_verdicts_and_fits_a_phone_and_a4(tmp_path):
    sweep = record_of(tmp_path)
    sweep.photos("sweep", PICTURE, "The claim's figure")
    wide = {f"column_{at}{end}": [-100.0] for at in range(11) for end in ("", "_low", "_high")}
    sweep.table("wide", pd.DataFrame({"backbone": "swin_small_patch4_window7_224.ms_in1k"} | wide), "The last table")
    sweep.claim("kd_ls_beats_ls", BELOW)
    sweep.claim("Mine wins", ABOVE)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        page.goto(write_report(tmp_path).as_uri())
        for claim, standing, title in (("KD-LS beats LS", "disagrees", "figure"), ("Mine wins", "holds", "last table")):
            row = page.locator(".claims tr", has_text=claim)
            assert title in page.locator(row.locator("a").get_attribute("href")).inner_text()
            colour = row.locator("b").evaluate("word => getComputedStyle(word).color")
            assert colour == f"rgb{tuple(bytes.fromhex(STANDING_COLOURS[standing][1:]))}"
        for media, width, unscrolled in (("screen", 360, "html, .claims td"), ("print", 680, "html, .scroll")):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})  # 680 pixels are A4 less its margins
            assert page.locator(unscrolled).evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")
