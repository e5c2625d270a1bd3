import os
import unicodedata

import pytest

from lib.data.check import check_source, describe_check
from lib.data.sources import list_source
from tests.pictures import tree


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["1", "10", "2", "NA", "a, b", "Škoda"], [(name, "") for name in ["1", "10", "2", "NA", "a, b", "Škoda"]]),
        (["Audi/A4", "Audi/TT/2012"], [("Audi A4", ""), ("Audi TT 2012", "")]),
        (["TEST/a", "Train/Audi/A4", "valid/a"], [("a", "test"), ("Audi A4", "train"), ("a", "val")]),
        (["cars/cars/test/a", "cars/cars/train/a"], [("a", "test"), ("a", "train")]),
        (["a/test", "a/train", "b/train"], [("a", "test"), ("a", "train"), ("b", "train")]),
        (["bus", "car", "train"], [("bus", ""), ("car", ""), ("train", "")]),
        (["", "test", "train/a"], [("a", "train")]),
        (["extra/a", "test/a", "train/a"], [("a", "test"), ("a", "train")]),
        (["Test_Data/a", "Train_Data/a"], [("a", "test"), ("a", "train")]),
        (["test set/a", "training_set/a", "validationImages/a"], [("a", "test"), ("a", "train"), ("a", "val")]),
        (["carsEval/a", "carsTrain2017/a"], [("a", "val"), ("a", "train")]),
        (["seg_test/seg_test/a", "seg_train/seg_train/a"], [("a", "test"), ("a", "train")]),
        (["test/test/a", "train/train/a"], [("a", "test"), ("a", "train")]),
        (
            ["Audi/test/A4", "Audi/train/A4", "VW/train/Up"],
            [("Audi A4", "test"), ("Audi A4", "train"), ("VW Up", "train")],
        ),
        (["a", "b", "test/a"], [("a", ""), ("b", ""), ("a", "test")]),
        (["a", "a/test", "b"], [("a", "test"), ("a", ""), ("b", "")]),
        (["a", "b", "test"], [("a", ""), ("b", "")]),
        (["a/test/old", "b"], [("a old", "test"), ("b", "")]),
        (["test/bus", "test/train", "train/bus"], [("bus", "test"), ("train", "test"), ("bus", "train")]),
        (["Ferrari/Testarossa", "Road train/Mack"], [("Ferrari Testarossa", ""), ("Road train Mack", "")]),
        (["a", "b", "results/local/scaling"], [("a", ""), ("b", "")]),
    ],
)
def test_folder_layouts(tmp_path, capsys, names, expected):
    tree(tmp_path, *(f"./{name}/x.png" for name in names))
    rows = list_source(tmp_path)
    assert list(zip(rows["label"], rows["split"], strict=True)) == expected
    assert capsys.readouterr().err.count("x.png") == len(names) - len(expected)


def folders(root, text):
    tree(root, *(f"{name}/{number}.png" for name in text.split() for number in range(3)))
    return root


@pytest.mark.parametrize(
    "text",
    [
        "Audi/A3 Audi/A4 Audi/A5 BMW/X1 BMW/X2 BMW/X3",
        "Audi/A4/2011 Audi/A4/2012 BMW/M3/2011 BMW/M3/2012 BMW/M5/2012",
        "Golf/2011 Golf/2012 Polo/2011 Polo/2012",
        "Golf/mk1 Golf/mk2 Polo/mk1 Polo/mk2",
        "Peugeot/208 Peugeot/308 Fiat/500 Porsche/911",
        "Audi/A4-2012 Audi/TT-2008 Kia/Rio2011",
        "Peugeot/Peugeot_208 Peugeot/Peugeot_308 Fiat/Fiat_500",
        "cars/class_01 cars/class_02 cars/class_03",
    ],
)
def test_makes_models_and_years_are_classes(tmp_path, text):
    assert set(list_source(folders(tmp_path, text))["label"]) == {name.replace("/", " ") for name in text.split()}
    assert describe_check(check_source(tmp_path)).endswith("No problems found.")


@pytest.mark.parametrize(
    "text",
    [
        "a/track_1 a/track_2 b/track_1 b/track_2",
        "a/0017 a/0233 b/0051 b/0900",
        "a/1 a/2 b/3 b/4",
        "a/a_1 a/a_2 b/b_1 b/b_2",
        "a/AB12CDE a/KL55XYZ b/M-XY-1234 b/ZZ09QRS",
        "train/a/v1 train/a/v2 train/b/v1 test/b/v1",
    ],
)
def test_a_folder_for_each_vehicle_is_refused_until_the_level_says_so(tmp_path, text):
    with pytest.raises(ValueError, match="one folder a vehicle.*level='track'"):
        check_source(folders(tmp_path, text))
    rows = list_source(tmp_path, "track")
    assert set(rows["label"]) == {"a", "b"} and rows["track"].value_counts().tolist() == [3] * 4


def test_a_vehicles_folder_on_two_sides_is_one_track(tmp_path):
    folders(tmp_path, "train/Audi/A4/17 test/Audi/A4/17 train/VW/Up/18")
    report = check_source(tmp_path, level="track")
    assert report["tracks_across_splits"] == ["17"] and list(report["class_sizes"]) == ["Audi A4", "VW Up"]


@pytest.mark.parametrize(
    "text",
    [
        "Lernen/a Lernen/b Pruefen/a Pruefen/b",
        "Learning/a Learning/b Test_Data/a Test_Data/b",
        "x/A/Audi/TT/2012 x/A/VW/Up/2013 x/A/Kia/Rio/2010 x/B/Audi/TT/2011 x/B/VW/Up/2013 x/B/Kia/Rio/2010",
        "a/front a/rear b/front b/rear c/front",
    ],
)
def test_folders_that_would_count_a_class_twice_are_refused(tmp_path, text):
    with pytest.raises(ValueError, match="several times.*train, val and test"):
        check_source(folders(tmp_path, text))
    assert list_source(tmp_path, "all")["label"].nunique() == len(text.split())
    assert set(list_source(tmp_path, "last")["label"]) == {name.rpartition("/")[2] for name in text.split()}


@pytest.mark.parametrize("stray", ["#recycle", "lost+found", "System Volume Information", "results", "out", "locked"])
def test_a_stray_folder_is_no_class_and_check_names_it(tmp_path, monkeypatch, stray):
    def scandir(folder, real=os.scandir):
        if str(folder).endswith("locked"):  # A mode of 0 would not stop root.
            raise PermissionError(13, "Permission denied")
        return real(folder)

    folders(tmp_path, "a b")
    tree(tmp_path, f"{stray}/scaling/plot.png")
    if stray == "out":
        (tmp_path / "out/scaling/study.json").write_text("{}")
    monkeypatch.setattr(os, "scandir", scandir)
    report = check_source(tmp_path)
    assert list(report["class_sizes"]) == ["a", "b"]
    assert str(tmp_path / stray) in describe_check(report) and "No problems" not in describe_check(report)


def test_check_says_which_folders_it_took_for_the_split(tmp_path):
    said = describe_check(check_source(folders(tmp_path, "Train_Data/a Train_Data/b Test_Data/a Test_Data/b")))
    assert "in 2 classes" in said and "Test_Data: test" in said and "No problems" not in said


def test_a_video_as_the_source_is_called_one(tmp_path):
    (tmp_path / "gate.MP4").touch()
    with pytest.raises(ValueError, match="is a video"):
        list_source(tmp_path / "gate.MP4")


def test_level_picks_the_make_or_a_column(tmp_path):
    tree(tmp_path, "Audi/A4/2012/x.png", "BMW/M3/2010/x.png")
    assert list_source(tmp_path, "make")["label"].tolist() == ["Audi", "BMW"]
    assert list_source(tmp_path, "model")["label"].tolist() == ["Audi A4", "BMW M3"]
    (tmp_path / "list.csv").write_text("path,class,Make\na.jpg,Audi A4,Audi\n")
    assert list_source(tmp_path / "list.csv", "make")["label"].tolist() == ["Audi"]
    with pytest.raises(ValueError, match="'make'"):
        list_source(tmp_path, "colour")


def test_a_wrong_source_shows_the_layouts(tmp_path):
    with pytest.raises(FileNotFoundError, match="<class>"):
        list_source(tmp_path / "gone")
    with pytest.raises(ValueError, match="(?s)no photos.*<class>"):
        list_source(tmp_path)
    for source in (tree(tmp_path, "loose.png")[0], tmp_path, 2012, ""):
        with pytest.raises(ValueError, match="<class>"):
            list_source(source)


def table(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return list_source(tmp_path / "list.csv")


@pytest.mark.parametrize(
    "text",
    [
        'path,class,track,box,split\na/1.jpg,NA,007,1 2 30.5 40,train\na/2.jpg,"Škoda, 1",,,val\n',
        "\ufeffPath;CLASS;Track;X1;Y1;X2;Y2;Split\r\na\\1.jpg;NA;007;1;2;30,5;40;Train\r\na\\2.jpg;Škoda, 1;;;;;;valid",
        'Cars, 2024\n\nfile name, label, track_id, bbox, split,,\n./a/1.jpg , NA, 007, "[1, 2, 30.5, 40]", train\n'
        ',,,,\n\na/2.jpg, "Škoda,\xa01", NA, NULL, val,,\n',
        "\tsplit\tclass\tpath\ttrack\tbox\r0\ttrain\tNA\ta/1.jpg\t007\t1,2,30.5,40\r1\tval\tŠkoda, 1\ta/2.jpg\r",
    ],
)
def test_untidy_csvs_read_like_a_clean_one(tmp_path, text):
    assert table(tmp_path, text).to_numpy().tolist() == [
        [str(tmp_path / "a/1.jpg"), "NA", "web", "007", "", "train", (1, 2, 30.5, 40)],
        [str(tmp_path / "a/2.jpg"), "Škoda, 1", "web", "", "", "val", None],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("a.jpg,Audi\n", "no header"),
        ("path,class\n", "no rows"),
        ("path,class,Class\n", "two columns"),
        ("title\npath,class\n\na.jpg,\n", "line 4: the class of 'a.jpg' is empty"),
        ("path,class\na.jpg,Audi, A4\n", "line 2: it has more cells"),
        ('path,class\na.jpg,"Audi\nb.jpg,BMW\n', "line 2.*quotation"),
        ("path,class,split\na.jpg,A,dev\n", "'dev'"),
        ("path,class,domain\na.jpg,A,cctv\n", "'cctv'"),
        ("path,class,x1,y1\n", "'x2'"),
        ("path,class,box\na.jpg,A,1 2 3\n", "four numbers"),
        ("path,class,box\na.jpg,A,50 50 20 20\n", "x1 < x2"),
        ("path,class,box\na.jpg,A,.1 .1 .9 .9\n", "pixels"),
        ("path;class;x1;y1;x2;y2\na.jpg;A;0;0;1,200;9\n", "thousands"),
        ("path,class\na.jpg,トヨタ　86\n".encode("shift_jis"), "UTF-8"),
    ],
)
def test_a_bad_csv_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        table(tmp_path, text)


def test_whole_number_ids_match_however_they_are_written(tmp_path):
    rows = table(tmp_path, "path,class,track\na.jpg,A,7\nb.jpg,A,7.0\nc.jpg,A,7.10\n")
    assert rows["track"].tolist() == ["7", "7", "7.10"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("labels", [["Škoda"], ["Citroën"], ["Škoda Fabia", "Citroën C4", "Mégane", "SEAT España"]])
def test_excels_encodings_read_alike_however_short_the_file(tmp_path, encoding, labels):
    text = "path\tclass\r\n" + "".join(f"a.jpg\t{label}\r\n" for label in labels)
    assert table(tmp_path, text.encode(encoding))["label"].tolist() == labels


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_decomposed_names_are_found_and_their_labels_composed(tmp_path, on_disk, typed):
    (path,) = tree(tmp_path / "Čech", unicodedata.normalize(on_disk, "Škoda/é.png"))
    rows = table(tmp_path / "Čech", unicodedata.normalize(typed, "path,class\nŠkoda/é.png,Škoda\nÜ/gone.png,Škoda"))
    assert os.path.samefile(rows["path"][0], path)
    assert set(rows["label"]) == set(list_source(tmp_path / "Čech")["label"]) == {"\u0160koda"}


@pytest.mark.parametrize("label", ["比亚迪", "현대", "Лада Нива", "Żuk Łódź", "Tofaş Şahin", "süd Mercedes–Benz ™"])
def test_utf8_is_never_taken_for_a_code_page(tmp_path, label):
    assert set(table(tmp_path, "path,class\n" + f"../1_.-1.png,{label},,,,,,,,,,,\n" * 3)["label"]) == {label}
