import csv
import html
import io
import re
import shutil

import pandas as pd
import pytest
from matplotlib.text import Text

from lib.show import plots, record
from lib.show.record import Record, read_manifest
from lib.show.sheets import Tile, sheet
from lib.show.tables import as_csv, as_html, as_latex, readable
from tests.pictures import picture
from tests.small_studies import AWKWARD_NAMES

NAMES = [*AWKWARD_NAMES, r"$\oops{$"]
TABLE = pd.DataFrame({"label": NAMES, "f1": 50.0, "f1_low": 40.0, "f1_high": 60.0})


@pytest.fixture(autouse=True)
def shown(monkeypatch):
    monkeypatch.setattr(record, "display", lambda bundle, raw: bundles.append(bundle))
    return (bundles := [])


def record_of(out, signature, caption="Data: made up"):
    return Record(out, "sweep", signature, {"caption": caption, "data": "made up", "preset": "smoke", "proxy": True})


def test_numbers_are_readable(tmp_path, shown):
    table = pd.DataFrame({"alpha": [1e-4, 0.1], "paper_f1": [92.34, None], "f1": [50.04, 60], "f1_low": [40, None]})
    table["f1_high"] = [60.06, None]
    expected = {"α": ["0.0001", "0.1"], "paper's F1": ["92.3", ""], "F1": ["50.0 (40.0 to 60.1)", "60.0"]}
    assert readable(table).to_dict("list") == expected
    record_of(tmp_path, "a").table("table", table, "Title")
    assert "0.0001" in shown[0]["text/plain"]


def test_a_paper_s_table_is_not_captioned_as_this_run_s(tmp_path, shown):
    sweep = record_of(tmp_path, "a")
    sweep.table("theirs", TABLE, "Title", "From the paper")
    sweep.table("ours", TABLE, "Title")
    for name, page, caption, other in (
        ("theirs", shown[0], "From the paper", "made up"),
        ("ours", shown[1], "made up", "From the paper"),
    ):
        for text in (page["text/html"], (sweep.folder / f"{name}.tex").read_text()):
            assert caption in text and other not in text


def test_class_sizes_add_up_over_the_domains():
    catalog = pd.DataFrame({"label": list("abbbcc"), "domain": ["web"] * 2 + ["surveillance"] * 4, "width": 100})
    surveillance, web = (patch.get_data() for patch in plots.class_counts(catalog).axes[0].patches)
    assert surveillance.values.tolist() == web.baseline.tolist() == [2, 2, 0]
    assert web.values.tolist() == [3, 2, 1]


def test_names_stay_text_in_html(shown):
    record.paragraph(" ".join(NAMES))
    for page in (as_html(TABLE), shown[0]["text/html"]):
        assert "<b>x" not in page and "$a_b$" not in page
        assert all(name in html.unescape(re.sub("<[^>]*>", "", page)) for name in NAMES)


def test_names_stay_text_in_a_spreadsheet():
    header, *rows = csv.reader(io.StringIO(as_csv(TABLE.assign(**{"=2+2": -1.5}))))
    assert [row[0] for row in rows] == [name.replace("=", "'=") for name in NAMES]
    assert (header[-1], rows[0][-1]) == ("'=2+2", "-1.5")


def test_names_stay_text_in_latex():
    cells = [line.split(" & ")[0] for line in as_latex(TABLE).splitlines() if "50.0" in line]
    tag = r"\textless{}b\textgreater{}x\textless{}/b\textgreater{}"
    assert cells == [r"\$a\_b\$", "1", "10", "2", tag, "=1+1", "NA", "a, b", "Škoda", r"\$\textbackslash{}oops\{\$"]


def test_names_stay_text_in_plots_and_sheets(tmp_path):
    figure, show = plots.dots(TABLE, "label", ["f1"]), record_of(tmp_path, "a", caption=f"Data: {NAMES[-1]} too")
    show.figure("dots", figure, NAMES[-1])
    texts = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert len(texts) >= 4 and not any(text.get_parse_math() for text in texts)
    sheets = [sheet([(name, [Tile(picture(0), name)])]) for name in NAMES]
    assert len({page.tobytes() for page in sheets}) == len(NAMES)
    show.photos("sheet", sheets[0], NAMES[-1])
    files = {"dots.png", "dots.pdf", "sheet.png", "sheet.pdf", "study.json"}
    assert {path.name for path in show.folder.iterdir()} == files


def kept(out):
    return sorted(pd.read_csv(path)["f1"].item() for path in out.rglob("metrics.csv"))


def save_metric(out, signature, value):
    record_of(out, signature).metrics(pd.DataFrame({"f1": [value]}))


def test_other_parameters_keep_earlier_results_and_the_same_replace_them(tmp_path, shown):
    save_metric(tmp_path, "a", 1)
    save_metric(tmp_path, "b", 2)
    assert kept(tmp_path) == [1, 2] and kept(tmp_path / "earlier" / "sweep-a") == [1]
    assert "moved to earlier/sweep-a" in shown[0]["text/plain"]
    save_metric(tmp_path, "a", 3)
    assert kept(tmp_path) == [2, 3] and read_manifest(tmp_path / "sweep")["signature"] == "a"


def test_copied_and_damaged_results_are_kept_too(tmp_path):
    save_metric(tmp_path, "a", 1)
    shutil.copytree(tmp_path / "sweep", tmp_path / "earlier" / "sweep-a")
    save_metric(tmp_path, "b", 2)
    (tmp_path / "sweep" / "study.json").write_text("{")
    save_metric(tmp_path, "c", 3)
    assert kept(tmp_path) == [1, 1, 2, 3]
