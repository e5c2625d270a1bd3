import csv
import html
import io
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from matplotlib.text import Text

from lib.intervals import Interval
from lib.show import fonts, open_set_plots, plots, record
from lib.show.manifest import read_manifest
from lib.show.networks import network_table
from lib.show.record import Record, paper_table
from lib.show.sheets import Tile, sheet
from lib.show.tables import as_csv, as_html, as_latex, readable
from lib.system.files import CHECKOUT
from tests.pictures import picture
from tests.small_studies import AWKWARD_NAMES, class_folders, recipe_of, split_of

NAMES = [*AWKWARD_NAMES, r"$\oops{$"]
TABLE = pd.DataFrame({"label": NAMES, "f1": 50.0, "f1_low": 40.0, "f1_high": 60.0})


@pytest.fixture(autouse=True)
def shown(monkeypatch):
    monkeypatch.setattr(record, "display", lambda bundle, metadata=None: bundles.append(bundle))
    return (bundles := [])


def record_of(out, signature="a", data="made up"):
    return Record(out, "sweep", signature, {"data": data, "split": "random", "preset": "smoke", "proxy": True})


def with_intervals(table, *metrics):
    ends = {f"{name}_{end}": table[name] + step for name in metrics for end, step in (("low", -1), ("high", 1))}
    return table.assign(**ends)


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_numbers_are_readable(tmp_path, shown):
    table = pd.DataFrame({"alpha": [1e-4, 0.1], "paper_f1": [92.34, None], "f1": [50.04, 60], "f1_low": [40, None]})
    table["f1_high"] = [60.06, None]
    expected = {"α": ["0.0001", "0.1"], "paper's F1": ["92.3", ""], "F1": ["50.0 (40.0 to 60.1)", "60.0"]}
    assert readable(table).to_dict("list") == expected
    record_of(tmp_path, "a").table("table", table, "Title")
    assert "0.0001" in shown[0]["text/plain"]


def test_counts_thresholds_and_settings_keep_their_digits():
    columns = {"photos": [3, None], "weights": [1234567, 12], "threshold": [0.99991, 0.99996], "gamma": [0.25, 2]}
    assert readable(pd.DataFrame(columns | {"accuracy": [100.0, 50.0]})).to_numpy().T.tolist() == [
        ["3", ""],
        ["1,234,567", "12"],
        ["0.9999", "1.0000"],
        ["0.25", "2"],
        ["100.0", "50.0"],
    ]


def test_tables_print_our_methods_names_and_no_one_else_s(tmp_path, shown):
    table = pd.DataFrame({"method": ["kd_ls", "my_focal(gamma=2)"], "class": ["ls", "a_b"]})
    (sweep := record_of(tmp_path)).table("table", table, "Title")
    assert re.findall("<td>(.*)</td>", shown[0]["text/html"]) == ["KD-LS", "ls", "my_focal(gamma=2)", "a_b"]
    assert r"KD-LS & ls \\" in (sweep.folder / "table.tex").read_text()
    assert pd.read_csv(sweep.folder / "table.csv").equals(table)


def test_latex_has_the_best_of_each_condition_in_bold():
    table = pd.DataFrame({"per": ["photo", "photo", "track", "track"], "alpha": [0.1, 0.2, 0.1, 0.2], "auroc": 50.0})
    table = table.assign(f1=[10.0, 20, 40, 30], false_accepts_at_95_kept=[1.0, 2, 4, 3])
    assert re.findall(r"textbf{(.*?)}", as_latex(with_intervals(table, "f1"))) == ["1.0", "20.0", "40.0", "3.0"]
    assert "textbf" not in as_latex(table.assign(**{"class": list("abcd")}))


@pytest.mark.parametrize(("metrics", "inches"), [(["f1"], 3.25), (["f1", "f1"], 6.875)])
def test_a_pdf_fits_a_paper_and_its_caption_lies_beside_it(tmp_path, metrics, inches):
    (sweep := record_of(tmp_path)).figure("dots", figure := plots.dots(TABLE, "label", metrics), "Title")
    pdf = (sweep.folder / "dots.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == 72 * inches
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert not any("made up" in text.get_text() or "Title" in text.get_text() for text in figure.findobj(Text))
    assert (sweep.folder / "dots.txt").read_text().startswith("Title. Data: made up.")


def test_a_user_s_own_figure_keeps_its_mathematics(tmp_path):
    figure = Figure()
    figure.subplots().loglog([1, 1000], [1, 1000])
    record_of(tmp_path).figure("mine", figure, "Title")
    assert all(text.get_parse_math() for text in figure.findobj(Text))


def test_a_script_needs_no_jupyter_prints_text_and_keeps_its_own_style(tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["IPython", "ipywidgets", "ipykernel", "seaborn"]))
import lib.show.tables
assert not {{"torch", "matplotlib"}} & sys.modules.keys()
import lib.study
assert "matplotlib" not in sys.modules
import matplotlib, pandas as pd
before = matplotlib.rcParams.copy()
from lib.show import hallucination_views, open_set_plots, plots, recogniser_views, record, report
show = record.Record(lib.study.results_folder({str(tmp_path)!r}), "mine", "a", {{"caption": "Mine", "proxy": False}})
show.table("table", pd.DataFrame({{"method": ["kd_ls"]}}), "A table")
show.figure("plot", plots.lines({{"": {{"ls": ([0, 1], [0, 1])}}}}, "x"), "A plot")
assert dict.items(matplotlib.rcParams) == dict.items(before) and "matplotlib.pyplot" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=CHECKOUT)
    lines = ["A table. Mine.", "method", " KD-LS", "A plot. Mine. It is saved as mine/plot.png."]
    assert done.stdout.splitlines() == lines, done.stderr


def test_an_own_loss_is_a_line_under_its_own_name():
    methods = ["baseline", "ls", "ls", "my_focal(gamma=2)"]
    table = pd.DataFrame({"method": methods, "alpha": [0, 0.01, 0.1, 0], "f1": [50.0, 51, 52, 57]})
    table = with_intervals(table.assign(f1_gain=table["f1"] - 50), "f1", "f1_gain")
    figure = open_set_plots.alpha_curves(table, paper_table("wolf_table_2"), ["f1"])
    assert legend_of(figure) == ["no smoothing", "LS", "my_focal(gamma=2)", "the paper's LS"]
    assert [list(axis.lines[-1].get_ydata()) for axis in figure.axes] == [[57, 57], [7, 7]]


def test_a_dozen_lines_differ_and_each_keeps_its_look():
    histories = {f"_run {at}": pd.DataFrame({"epoch": [1, 2], "match": at, "validation": 0.5}) for at in range(12)}
    figure = plots.learning_curves(histories)
    match, validation = ([line.get_color() for line in axis.lines] for axis in figure.axes)
    assert len(set(validation)) == len(legend_of(figure)) == 12 and match == validation[1:]


def test_about_equal_totals_share_a_colour():
    table = pd.DataFrame({"classes": [27, 27, 100, 100], "samples": [31, 100, 31, 100], "f1": 50, "auroc": 50})
    figure = open_set_plots.scaling_bars(with_intervals(table.assign(openness=20), "f1", "auroc"))
    assert legend_of(figure) == ["8%", "27 to 31%", "100%"]
    assert len({bar.get_facecolor() for bar in figure.axes[0].patches}) == 3


def test_a_small_target_is_not_printed_as_zero():
    figure = open_set_plots.target_bars({"LS": torch.tensor([0.9999, 0.000025, 0])}, "abc", [0, 1, 2])
    assert [text.get_text() for text in figure.axes[0].texts] == ["0.9999", "0.000025", "0"]


def test_a_network_s_table_counts_its_weights_and_says_which_train(tmp_path):
    table = network_table(recipe_of(split_of(class_folders(tmp_path)), tuned=1)).set_index("layer")
    assert table.loc[["layer3", "layer4", "pool", "head"], "trains"].tolist() == ["frozen", "yes", "", "yes"]
    assert table.loc["head", ["output", "weights"]].tolist() == ["4", 4 * 97]
    assert table.loc["layer4", "kind"] == "BasicBlock"


def test_long_names_show_what_tells_them_apart():
    names = [f"Chevrolet Silverado 1500 {cab} Cab Pickup 2012" for cab in ("Extended", "Regular")]
    names += [f"{'A very long name ' * 9}{year}" for year in (2007, 2012)]
    assert len({sheet([("", [Tile(picture(0), name)])]).tobytes() for name in names}) == 4
    figure = open_set_plots.confusion_map(torch.eye(4), names)
    assert all(name[-4:] in text.get_text() for name, text in zip(names, figure.axes[0].get_yticklabels(), strict=True))
    figure.draw_without_rendering()
    assert figure.axes[0].get_position().width > 0.35


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("names", [["奥迪", "宝马"], ["\U000e0041", "\U000e0042"]], ids=["Chinese", "in no font"])
def test_letters_that_the_usual_font_lacks_are_no_empty_boxes(tmp_path, names):
    assert len({sheet([(name, [])]).tobytes() for name in names}) == 2
    figure = open_set_plots.confusion_map(torch.eye(2), names)
    record_of(tmp_path).figure("map", figure, "Title")
    expected = names[0] if fonts._font_with(names[0][0]) else f"U+{ord(names[0][0]):04X}"
    assert expected in figure.axes[0].get_yticklabels()[0].get_text()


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
    figure, show = plots.dots(TABLE, "label", ["f1"]), record_of(tmp_path, "a", NAMES[-1])
    show.figure("dots", figure, NAMES[-1])
    texts = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert len(texts) >= 2 and not any(text.get_parse_math() for text in texts)
    sheets = [sheet([(name, [Tile(picture(0), name)])]) for name in NAMES]
    assert len({page.tobytes() for page in sheets}) == len(NAMES)
    show.photos("sheet", sheets[0], NAMES[-1])
    files = {f"{name}.{kind}" for name in ("dots", "sheet") for kind in ("png", "pdf", "txt")} | {"study.json"}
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


def test_a_rerun_that_stops_early_erases_nothing(tmp_path):
    (first := record_of(tmp_path)).finding("early", "Once")
    first.table("table", TABLE, "Title")
    first.claim("kd_ls_beats_ls", Interval(2, 1, 3, seeds=3))
    record_of(tmp_path, "b")  # only the set-up cell, with other parameters
    record_of(tmp_path).finding("early", "Twice")
    items = read_manifest(first.folder)["items"]
    assert list(items) == ["early", "table", "kd_ls_beats_ls"] and items["early"]["text"] == "Twice"


def test_copied_and_damaged_results_are_kept_too(tmp_path):
    save_metric(tmp_path, "a", 1)
    shutil.copytree(tmp_path / "sweep", tmp_path / "earlier" / "sweep-a")
    save_metric(tmp_path, "b", 2)
    (tmp_path / "sweep" / "study.json").write_text("{")
    save_metric(tmp_path, "c", 3)
    assert kept(tmp_path) == [1, 1, 2, 3]
