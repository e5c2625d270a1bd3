import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path as Polygon
from PIL import Image
from scipy import fft, stats
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from lib.data.render import dataset, rendered_set
from lib.data.render.car import build_car
from lib.data.render.designs import designs
from lib.data.render.photo import photograph
from lib.data.render.shots import web_shot


@pytest.fixture(scope="module")
def rows():
    return rendered_set("tiny")


def contents(rows):
    return [Path(path).read_bytes() for path in rows.path]


def inside(points, outline, slack=0.2):
    planes = ConvexHull(outline).equations
    return (np.array(points) @ planes[:, :2].T + planes[:, 2] <= slack).all()


def posed(azimuth, **changes):
    shot = web_shot(np.random.default_rng(0))._replace(azimuth=azimuth, light=np.ones(3), **changes)
    return photograph(build_car(designs(1, 0)[0]), shot)


def test_every_class_has_web_photos_and_whole_tracks(rows):
    assert pd.crosstab(rows.label, rows.domain).to_numpy().tolist() == [[12, 12]] * 8
    assert set(rows.origin) == {"rendered"}
    web, tracks = rows[rows.domain == "web"], rows[rows.domain == "surveillance"].groupby("track")
    assert set(web.track) == set(web.camera) == {""}
    assert tracks.size().tolist() == [2] * 48
    assert (tracks[["label", "camera"]].nunique() == 1).all(axis=None)


def test_ground_truth_nests_within_the_photo(rows):
    for row in rows.itertuples():
        with Image.open(row.path) as image:
            width, height = image.size
        assert 232 <= width <= 280 if row.domain == "web" else 42 <= width <= 58
        x1, y1, x2, y2 = row.box
        assert 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height
        assert inside(row.silhouette, [(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        assert inside(row.silhouette, row.box3d, slack=1)
        assert inside(sum(row.parts.values(), ()), row.silhouette)
        assert ("headlamp" in row.parts) == row.to_camera != ("tail lamp" in row.parts)


@pytest.mark.parametrize(("azimuth", "end"), [(35, "grille"), (-35, "grille"), (145, "tail lamp"), (-145, "tail lamp")])
def test_box3d_names_the_faces_that_are_seen(azimuth, end):
    _, truth = posed(azimuth)
    corners = np.array(truth["box3d"])
    assert (corners[4:, 1] > corners[:4, 1]).all()
    assert inside([np.mean(truth["parts"][end], 0)], corners[[0, 1, 4, 5]])
    assert len(truth["parts"]["wheel"]) == 2
    assert inside(truth["parts"]["wheel"], corners[[1, 2, 5, 6]])


@pytest.mark.parametrize(
    ("azimuth", "part", "looks_right"),
    [
        (30, "headlamp", lambda rgb: min(rgb) > 170),
        (30, "windscreen", lambda rgb: max(rgb) < 130 and rgb[2] > rgb[1]),
        (30, "wheel", lambda rgb: min(rgb) > 90),
        (160, "tail lamp", lambda rgb: rgb[0] > 2 * rgb[1]),
    ],
)
def test_parts_lie_on_their_own_pixels(azimuth, part, looks_right):
    image, truth = posed(azimuth, paint=np.array([0, 255, 0]), width=600)
    assert all(looks_right(image.getpixel((int(x), int(y)))) for x, y in truth["parts"][part])


def test_silhouette_hugs_the_paint():
    (green, truth), (blue, _) = (posed(40, paint=np.array(paint)) for paint in ([0, 255, 0], [0, 0, 255]))
    painted = np.abs(np.asarray(green, int) - np.asarray(blue, int)).max(2) > 0
    pixels = np.argwhere(np.ones_like(painted))[:, ::-1] + 0.5
    assert inside(pixels[painted.ravel()], truth["silhouette"], slack=1.5)
    assert painted.sum() > 0.5 * Polygon(truth["silhouette"]).contains_points(pixels).sum()


def test_circumstances_do_not_tell_the_class():
    by_class = [
        [
            [*shot.paint, *shot.light, *shot.margins, shot.azimuth, shot.elevation, shot.width, shot.scenery]
            # One shot a vehicle, since the frames of a track are not independent.
            for shot in {track or number: shot for number, (track, shot) in enumerate(shots)}.values()
        ]
        for _, shots in dataset.plan(dataset.SIZES["standard"], 0)
    ]
    web, tracks = [shots[:90] for shots in by_class], [shots[90:] for shots in by_class if shots[90:]]
    assert (np.shape(web), np.shape(tracks)) == ((36, 90, 14), (12, 100, 14))
    assert min(stats.kruskal(*np.array(domain)).pvalue.min() for domain in (web, tracks)) > 0.01 / 28


def test_a_track_keeps_its_paint():
    paints = {
        (track, *shot.paint) for _, shots in dataset.plan(dataset.SIZES["tiny"], 0) for track, shot in shots if track
    }
    assert len(paints) == 48


def test_web_photos_are_not_near_duplicates(rows):
    grey = [Image.open(path).convert("L").resize((64, 64)) for path in rows.path[rows.domain == "web"]]
    low = fft.dctn(np.array(grey, float), axes=(1, 2))[:, :16, :16].reshape(-1, 256)
    assert pdist(low > np.median(low, 1, keepdims=True), "hamming").min() * 256 > 40


def test_a_second_call_only_reads(rows, monkeypatch):
    monkeypatch.delattr(dataset, "photograph")
    pd.testing.assert_frame_equal(rendered_set("tiny"), rows)


def test_a_missing_photo_comes_back_the_same(rows):
    before = contents(rows)
    Path(rows.path[5]).unlink()
    assert contents(rendered_set("tiny")) == before


def test_another_seed_gives_other_photos(rows):
    assert not set(contents(rendered_set("tiny", 1))) & set(contents(rows))


def test_concurrent_processes_share_one_copy(rows, tmp_path, monkeypatch):
    monkeypatch.setenv("CARSTUDY_CACHE", str(tmp_path))
    command = [sys.executable, "-c", "from lib.data.render import rendered_set; rendered_set('tiny')"]
    processes = [subprocess.Popen(command, cwd=Path(__file__).parents[1]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert [path.read_bytes() for path in sorted(tmp_path.rglob("*.jpg"))] == contents(rows)


@pytest.mark.parametrize(("size", "seed", "cause"), [("huge", 0, "standard, tiny"), ("tiny", -1, "seed")])
def test_bad_settings_are_refused(size, seed, cause):
    with pytest.raises(ValueError, match=cause):
        rendered_set(size, seed)
