import pytest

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
    ],
)
def test_folder_layouts(tmp_path, capsys, names, expected):
    tree(tmp_path, *(f"./{name}/x.png" for name in names))
    rows = list_source(tmp_path)
    assert list(zip(rows["label"], rows["split"], strict=True)) == expected
    assert capsys.readouterr().err.count("x.png") == len(names) - len(expected)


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
        ("path,class\na.jpg,Škoda\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_bad_csv_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        table(tmp_path, text)


def test_whole_number_ids_match_however_they_are_written(tmp_path):
    rows = table(tmp_path, "path,class,track\na.jpg,A,7\nb.jpg,A,7.0\nc.jpg,A,7.10\n")
    assert rows["track"].tolist() == ["7", "7", "7.10"]
