"""Parameters, and the studies that are made of them."""

import math
from dataclasses import replace

import pytest

from lib.study import CrossDomainStudy, Study
from lib.study.parameters import as_meant
from lib.training.locating import PartChoice
from tests import miniatures
from tests.small_studies import class_folders


@pytest.mark.parametrize(
    "value, kind, meant",
    [
        *[("1e-3", float, 0.001), (1, float, 1.0), ("1e2", int, 100), ("-inf", float, -math.inf), ("010", int, 10)],
        *[("[0, 1]", [int], [0, 1]), ("0,010", [int], [0, 10]), (0, [int], [0]), (["1e-3"], [float], [0.001])],
        *[("[ls, kd_ls]", [str], ["ls", "kd_ls"]), ("ls", [("ls", "kd_ls")], ["ls"]), ("2012_01", str, "2012_01")],
        ("{rate: 1e-3, tuned: None, size: [8, 16]}", dict, {"rate": 0.001, "tuned": None, "size": [8, 16]}),
        *[({"rate": "1e-3"}, dict, {"rate": 0.001}), ("{augment: none}", dict, {"augment": "none"})],
        ("true", bool, True),
    ],
)
def test_text_is_read_as_meant(value, kind, meant):
    assert repr(as_meant("x", value, kind)) == repr(meant)


@pytest.mark.parametrize(
    "value, kind",
    [("1.5", int), ("many", int), (True, int), (2, bool), ("[0, 1", [int]), ("{{1}}", dict), ("3", dict), (2012, str)],
)
def test_another_kind_of_value_is_refused(value, kind):
    with pytest.raises(ValueError, match="value|must be text"):
        as_meant("x", value, kind)


def test_a_choice_is_checked():
    with pytest.raises(ValueError, match="`methods` cannot hold 'kdls'. Did you mean 'kd_ls'"):
        as_meant("methods", ["kdls"], [("ls", "kd_ls")])


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for side in ("train", "test"):
        class_folders(folder / "given" / side, each=4 if side == "train" else 1)
    made = {"own": class_folders(folder / "own"), "compcars": miniatures.compcars_web(folder / "compcars")}
    return made | {"given": folder / "given", "boxcars": miniatures.boxcars21k(folder / "boxcars")}


@pytest.mark.parametrize(
    "source, parameters, split, proxy",
    [
        ("compcars", {"split": "hard"}, "hard", False),
        ("compcars", {"split": "random"}, "random", True),
        ("compcars", {"split": "hard", "preset": "quick"}, "hard", True),
        ("compcars", {"split": "hard", "known": 0.8}, "hard", True),
        ("compcars", {"split": "hard", "overrides": {"epochs": 3}}, "hard", True),
        ("own", {}, "hard", True),
        ("own", {"preset": "quick"}, "random", True),
        ("given", {}, "the source's own", True),
    ],
)
def test_the_caption_names_the_split_and_all_but_the_papers_experiment_is_a_proxy(
    source, parameters, split, proxy, sources, tmp_path
):
    caption = Study("x", {"data": sources[source], "preset": "paper", "out": tmp_path} | parameters).show.caption()
    assert f"Split: {split}." in caption and ("proxy" in caption) == proxy


@pytest.mark.parametrize("parameters", [{}, {"split": "random"}, {"photos_a_class": 2}, {"stage_overrides": {"a": 1}}])
def test_the_second_paper_is_a_proxy_unless_all_is_as_published(parameters, sources, tmp_path):
    given = {"data": sources["boxcars"], "web": miniatures.boxcars_web(tmp_path / "web"), "preset": "paper"}
    assert ("proxy" in CrossDomainStudy("x", given | parameters | {"out": tmp_path}).show.caption()) == bool(parameters)


def test_a_choice_of_parts_belongs_to_its_photos_and_its_network(sources, tmp_path):
    def study(data=sources["own"], **more):
        return CrossDomainStudy("x", {"data": data, "preset": "smoke", "parts": "", "out": tmp_path} | more)

    def save(study, channel):
        (choice := PartChoice(study.locator, {"lamp": channel}, 0.4, study.photos_key)).save(study.choice_file)
        return choice

    others = [{"data": "rendered"}, {"stage_overrides": {"locator": {"backbone": "test_vit"}}}]
    unsaved, first = study(), save(study(), 0)
    assert unsaved.parts is None and study().parts == first and study().signature != unsaved.signature
    assert study(parts="auto").parts is None and [study(**other).parts for other in others] == [None, None]
    theirs = [save(study(**other), channel) for channel, other in enumerate(others, 1)]
    assert study().parts == first and [study(**other).parts for other in others] == theirs
    assert study(**others[0], parts=tmp_path / "part_choice.json").parts == first
    replace(first, chosen_on="").save(tmp_path / "part_choice.json")  # as format 1 is read
    assert study().parts.channels == first.channels and study(**others[0]).parts == theirs[0]


def test_no_seeds_stand_for_the_usual_number(tmp_path):
    def seeds(kind, data, preset, given=()):
        return kind("study", {"data": data, "preset": preset, "seeds": list(given), "out": str(tmp_path / "out")}).seeds

    own, built_in = str(class_folders(tmp_path / "photos")), "rendered:tiny"
    assert seeds(Study, built_in, "quick") == list(range(10))
    assert seeds(Study, built_in, "full") == seeds(Study, own, "quick") == list(range(5))
    assert seeds(CrossDomainStudy, built_in, "quick") == [0, 1, 2]
    assert seeds(Study, built_in, "quick", [7]) == [7]
