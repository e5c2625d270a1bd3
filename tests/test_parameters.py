import pytest

from lib.study.parameters import as_meant, one_of, read_parameters

CELL = 'data = "rendered"\npreset = "auto"\nseeds = [0, 1, 2]\ndevice = "auto"\nout = ""\nalpha = 0.1'


def notebook(**injected):
    """The globals of a kernel in which papermill has run its own cell after the parameters cell."""
    cell = "# Parameters\n" + "".join(f"{name} = {value!r}\n" for name, value in injected.items())
    names = {"In": ["", "%matplotlib inline", CELL, cell]}
    exec(f"{CELL}\n{cell}", names)
    return names


@pytest.mark.parametrize(
    "value, default, meant",
    [
        *[("1e-3", 0.1, 0.001), (1, 0.1, 1.0), ("1e2", 5, 100), ("-inf", 0.0, float("-inf")), ("true", False, True)],
        *[("[0, 1]", [5], [0, 1]), ("0,1", [5], [0, 1]), (3, [5], [3]), (["1e-3"], [0.1], [0.001])],
        *[("[ls, kd_ls]", ["ls"], ["ls", "kd_ls"]), ("ls", ["kd_ls"], ["ls"]), ("2012_01", "", "2012_01")],
        ("{rate: 1e-3, tuned: None, size: [8, 16]}", {}, {"rate": 0.001, "tuned": None, "size": [8, 16]}),
        ({"rate": "1e-3"}, {}, {"rate": 0.001}),
    ],
)
def test_text_is_read_as_meant(value, default, meant):
    assert repr(as_meant("x", value, default)) == repr(meant)


@pytest.mark.parametrize(
    "value, default", [("1.5", 3), ("many", 3), (True, 3), (2, True), ("[0, 1", [0]), ("{{1}}", {}), ("3", {})]
)
def test_another_kind_of_value_is_refused(value, default):
    with pytest.raises(ValueError, match="value"):
        as_meant("x", value, default)


def test_injected_parameters_are_mended_in_place():
    names = notebook(seeds="[0, 1]", alpha="1e-3")
    expected = {"data": "rendered", "preset": "auto", "seeds": [0, 1], "device": "auto", "out": "", "alpha": 0.001}
    assert read_parameters(names) == read_parameters(names) == expected
    assert names["alpha"] == 0.001


@pytest.mark.parametrize(
    "names, message",
    [
        (notebook(seed=1), "no parameter `seed`. Did you mean `seeds`"),
        (notebook(data=201201), "papermill -r data"),
        ({"In": ["x = 1"]}, "parameters cell first"),
    ],
)
def test_a_mistake_is_named(names, message):
    with pytest.raises(ValueError, match=message):
        read_parameters(names)


def test_a_choice_is_checked():
    assert one_of("methods", ["ls"], ["ls", "kd_ls"]) == ["ls"]
    with pytest.raises(ValueError, match="'kd'. Choose from: ls, kd_ls"):
        one_of("methods", ["kd"], ["ls", "kd_ls"])
