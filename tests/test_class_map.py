import pytest
from pandas import DataFrame

from lib.data.class_map import apply_class_map, propose_class_map, read_class_map, write_class_map
from lib.data.sources import list_source
from tests import miniatures


def table(*labels):
    return DataFrame({"label": labels, "path": [f"{index}.jpg" for index in range(len(labels))]})


@pytest.mark.parametrize(
    ("label", "web", "partner"),
    [
        ("skoda octavia combi mk2", ["Škoda Octavia Combi", "Škoda Octavia"], "Škoda Octavia Combi"),
        ("skoda fabia mk2", ["Skoda Fabia", "Skoda_Fabia_Mk2"], "Skoda_Fabia_Mk2"),
        ("volkswagen golf", ["VW Golf 2012"], "VW Golf 2012"),
        ("ford f150", ["Ford F-150"], "Ford F-150"),
        ("a-b", ["a b", "a-b"], "a-b"),
        ("Audi A4", ["Audi A5", "Audi A4 Allroad", "Audi"], ""),
        ("skoda fabia mk2", ["Skoda Fabia Mk3"], ""),
        ("skoda fabia combi", ["Skoda Fabia Hatchback", "Skoda Fabia"], ""),
        ("Audi A4", ["Audi A4 2007", "Audi A4 2012"], ""),
        ("Peugeot 2008", ["Peugeot", "Peugeot 208"], ""),
        ("Saab 9-3", ["Saab 93"], ""),
        ("Toyota Prius+", ["Toyota Prius"], ""),
        ("大众", ["丰田"], ""),
        ("?", ["!"], ""),
    ],
)
def test_names_pair_only_when_they_name_the_same_vehicle(label, web, partner):
    assert propose_class_map(table(label), table(*web)) == {label: partner}


def test_compcars_parts_pair_by_id_where_names_differ(tmp_path):
    surveillance = list_source(str(miniatures.compcars_surveillance(tmp_path)), None)
    mapping = propose_class_map(surveillance, list_source(str(miniatures.compcars_web(tmp_path)), None))
    assert mapping.pop("Corvo Giro sedan") == "Corvo Giro"
    assert len(mapping) == 7 and list(mapping) == list(mapping.values())


def test_the_boxcars_miniature_leaves_one_class_without_a_partner():
    names = miniatures.BOXCARS_NAMES
    assert propose_class_map(table(*names), table(*names.values())) == names | {"corvo g4 sedan mk1": ""}


@pytest.mark.parametrize("name", ["map.yaml", "map.json"])
def test_awkward_names_survive_the_file(tmp_path, name):
    names = ["1", "007", "NA", "no", "null", "=1+1", "=", "<<", "a: b #c", " Škoda ", "2012-01-01", "🚗"]
    mapping = dict(zip(names, [*names[1:], ""], strict=True))
    write_class_map(mapping, tmp_path / name)
    assert read_class_map(tmp_path / name) == mapping


def test_unquoted_edits_stay_text_and_bad_ones_get_a_message(tmp_path):
    file = tmp_path / "map.yaml"
    file.write_text("1: no\nNA: 1.10\n010:\n")
    assert read_class_map(file) == {"1": "no", "NA": "1.10", "010": ""}
    for text in ("", "a: [b, c]", "a: b: c"):
        file.write_text(text)
        with pytest.raises(ValueError, match="one web class"):
            read_class_map(file)


def test_web_rows_are_relabelled_repeated_and_dropped():
    mapped = apply_class_map(table("Golf", "Polo", "Up", "Golf"), {"g4": "Golf", "g5": "Golf", "u": "Up", "t": ""})
    assert mapped.to_numpy().tolist() == [
        ["g4", "0.jpg"],
        ["g5", "0.jpg"],
        ["u", "2.jpg"],
        ["g4", "3.jpg"],
        ["g5", "3.jpg"],
    ]


def test_a_misspelt_or_empty_map_gets_a_message():
    with pytest.raises(ValueError, match="'Golff'.*Did you mean 'Golf'"):
        apply_class_map(table("Golf"), {"g": "Golff"})
    with pytest.raises(ValueError, match="No surveillance class"):
        apply_class_map(table("Golf"), {"g": ""})


def test_a_map_with_decomposed_accents_names_the_composed_classes(tmp_path):
    write_class_map({"S\u030ckoda": "Citroe\u0308n"}, tmp_path / "map.yaml")
    assert read_class_map(tmp_path / "map.yaml") == {"\u0160koda": "Citro\xebn"}
