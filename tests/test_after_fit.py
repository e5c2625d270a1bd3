"""Small photos, and all that is done with a fitted model."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lib.cli import main
from lib.engine.loader import Side
from lib.engine.method import Learner
from lib.engine.recipe import Data
from lib.metrics import auroc, calibration_error
from lib.recogniser import Recogniser, assembling, calibrate, enrol, evaluate, explain, fit, from_run
from lib.recogniser.adjusting import _with_means
from lib.recogniser.labels import suspicions
from lib.recogniser.promises import Check, fit_cooling, fit_known, promise
from lib.scores import Gaussians
from lib.training.dispatch import train
from lib.training.mixing import Mixing, mixed
from lib.training.presets import recogniser_recipes
from tests.pictures import save
from tests.small_studies import recipe_of, split_of, tinted, workspace_in

WIDE = (160, 96)


def write(root, kinds, numbers, size=WIDE):
    for kind in kinds:
        for number in numbers:
            save(root / f"class{kind}" / f"{number}.png", tinted(kind, number, size))
    return root


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("photos"), range(4), range(15))


@pytest.fixture(scope="module")
def new_photos(tmp_path_factory):
    """Of the four known classes and of two unknown ones."""
    return write(tmp_path_factory.mktemp("new"), range(6), range(50, 60))


@pytest.fixture(scope="module")
def folder(source, tmp_path_factory):
    fit(source, folder := tmp_path_factory.mktemp("model"), preset="smoke", device="cpu")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return Recogniser.load(folder, "cpu")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_small_photos_go_to_their_own_expert_and_smaller_ones_are_named(model, tmp_path, capsys):
    assert [size["width"] for size in model.card.expected["by_width"]] == [32, 48, 72, 108]
    assert [own.tolist() for _, own in model.routes(torch.tensor([300, 127, 128, 40]))] == [[0, 2], [1, 3]]
    table = model.predict(write(tmp_path / "small", range(4), range(50, 55), (60, 36)))
    assert (table["prediction"] == table["path"].str.extract(r"(class\d)/")[0]).mean() > 0.9
    assert table["known"].mean() > 0.8 and not capsys.readouterr().err
    model.predict(save(tmp_path / "tiny.png", tinted(0, 0, (20, 12))))
    assert "Narrower than the 32 px" in (said := capsys.readouterr().err) and "tiny.png: 20 px" in said


def test_each_width_keeps_its_share_and_gets_a_calibrated_confidence(folder):
    """Simulated scores: at 48 px they are lower and three times as spread."""
    recogniser, dice = Recogniser.load(folder, "cpu"), torch.Generator().manual_seed(0)

    def check(centre, spread, unknowns):
        labels = torch.cat([torch.zeros(4000), -torch.ones(unknowns)]).long()
        scores = centre + spread * (torch.randn(len(labels), generator=dice) - 2 * (labels < 0))
        return Check(torch.tensor([9.0, 0, 0, 0]).repeat(len(labels), 1), scores, labels)

    shapes = {48: (-50, 3), 200: (10, 1)}
    rehearsals = {width: check(centre + 99, 2 * spread, 4000) for width, (centre, spread) in shapes.items()}
    expected = promise(recogniser, {width: check(*shape, 0) for width, shape in shapes.items()}, rehearsals, 0.9)
    assert expected["unknowns_let_through"] == pytest.approx(0.236, abs=0.03)  # Φ(1.28 − 2)
    for width, shape in shapes.items():
        new = check(*shape, 4000)
        stand_in = type("Expert", (), {"decide": lambda *_, new=new: (new.logits, new.scores, torch.zeros(8000))})()
        chances, scores = recogniser.network.answer(stand_in, None, torch.full((8000,), width))
        assert (scores[:4000] >= recogniser.card.threshold).float().mean() == pytest.approx(0.9, abs=0.02)
        assert calibration_error(chances.amax(1), new.labels == 0) < 0.03


def test_the_fits_find_a_known_temperature_and_line():
    dice = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 5, generator=dice)
    assert fit_cooling(50 * logits, logits.softmax(1).multinomial(1, generator=dice)[:, 0]) == pytest.approx(
        0.02, rel=0.1
    )
    known, unknown = torch.randn(2, 20_000, generator=dice) + torch.tensor([[1.0], [-1]])
    assert fit_known(known, unknown) == pytest.approx((2, 0), abs=0.1)
    assert fit_known(known, unknown, unknown_share=0.1) == pytest.approx((2, np.log(9)), abs=0.15)


def test_no_validation_photo_is_scored_by_class_means_that_it_is_part_of(source, tmp_path, monkeypatch):
    def noting(features, *rest):
        sizes.append(len(features))
        return real(features, *rest)

    real, sizes = assembling.Gaussians.fit, []
    monkeypatch.setattr(assembling.Gaussians, "fit", noting)
    fit(source, preset="smoke", device="cpu", sharp_only=True)
    assert sorted(sizes[:5]) == [57, 57, 58, 58, 58] and sizes[5] == 60


def test_evaluate_agrees_with_predict(folder, model, new_photos, capsys):
    assert main(["evaluate", str(folder), str(new_photos), "--json"]) == 0
    found, table = json.loads(capsys.readouterr().out), model.predict(new_photos)
    known, unknown, truth = table[:40], table[40:], np.repeat([f"class{kind}" for kind in range(4)], 10)
    assert found["accuracy"] == pytest.approx(100 * (known["prediction"] == truth).mean())
    assert found["auroc"] == pytest.approx(100 * auroc(known["score"], unknown["score"]), abs=0.5)
    assert [found["knowns_kept"], found["unknowns_let_through"]] == pytest.approx(
        [100 * known["known"].mean(), 100 * unknown["known"].mean()]
    )
    assert sum(row["photos"] for row in found["impostors"]) == unknown["known"].sum()
    assert [row["photos"] for row in found["classes"]] == [10] * 4
    first = found["figures"][0]
    assert first["promised"] == 100 * model.card.expected["accuracy"] and first["measured_low"] < first["measured"]
    assert unknown["confidence"].mean() < known["confidence"].mean() - 0.2
    assert (
        main(["evaluate", str(folder), str(new_photos)]) == 0 and "40 known and 20 unknown" in capsys.readouterr().out
    )


def test_evaluate_takes_the_test_photos_alone_and_notices_another_spelling(model, tmp_path):
    write(tmp_path / "split" / "train", [0, 1], range(3)), write(tmp_path / "split" / "test", [0, 1], [70])
    found = evaluate(model, tmp_path / "split").as_json()
    assert (found["photos"], found["auroc"], found["unknowns_let_through"]) == (2, None, None)
    save(tmp_path / "spelt" / "CLASS 0" / "0.png", tinted(0, 0))
    with pytest.raises(ValueError, match="would count as unknown. Did you mean 'class0'"):
        evaluate(model, tmp_path / "spelt")


@pytest.mark.parametrize(
    "option, share, column", [("--keep", 0.5, "knowns_kept"), ("--let-through", 0.25, "unknowns_let_through")]
)
def test_calibrate_meets_its_share_and_leaves_the_model_alone(
    option, share, column, folder, new_photos, tmp_path, capsys
):
    before = contents(folder)
    assert main(["calibrate", str(folder), str(new_photos), "--out", str(tmp_path / "new"), option, str(share)]) == 0
    assert "The trade-off" in capsys.readouterr().out and contents(folder) == before
    found = evaluate(tmp_path / "new", new_photos, device="cpu").figures.set_index("figure")
    assert found.loc[column, ["promised", "measured"]].tolist() == [100 * share] * 2


@pytest.mark.parametrize(
    "shares, message", [({}, "Give either"), ({"keep": 95}, "such as 0.95"), ({"let_through": 0.1}, "an unknown")]
)
def test_calibrate_says_what_it_lacks(shares, message, model, source):
    with pytest.raises(ValueError, match=message):
        calibrate(model, source, **shares)


@pytest.mark.parametrize("size", [WIDE, (60, 36)])
def test_enrolled_classes_are_named_and_the_old_ones_stay(size, folder, model, tmp_path):
    before, new = contents(folder), write(tmp_path / "few", [0, 4, 5], range(5))
    assert main(["enrol", str(folder), str(new), "--out", str(tmp_path / "more")]) == 0
    more = Recogniser.load(tmp_path / "more", "cpu")
    assert more.card.classes == [f"class{kind}" for kind in range(6)] and contents(folder) == before
    table = more.predict(write(tmp_path / "test", range(6), range(50, 55), size))
    right = (table["prediction"] == np.repeat(more.card.classes, 5)).to_numpy()
    assert right[:20].mean() >= 0.9 and right[20:].mean() >= 0.8
    with pytest.raises(ValueError, match="already has these classes"):
        enrol(more, new)


def test_a_class_of_few_photos_gets_a_head_start_by_how_near_their_neighbours_are():
    # One photo is 25 from the old class at the origin. Each of the other four is 4 from the next.
    photos = torch.tensor([[5.0, 0], [-1, 99], [-1, 101], [1, 99], [1, 101]])
    more = _with_means(Gaussians(1, 2), photos, torch.tensor([0, 1, 1, 1, 1]), 1)
    start = 0.4 * (25 + 4 * 4) / 5
    assert more.distances(torch.zeros(1, 2))[0].tolist() == pytest.approx([0, 25 - start, 1e4 - start / 8], abs=0.01)


def test_refused_cars_are_never_known_or_named(model, new_photos, tmp_path):
    lenient, _ = calibrate(model, new_photos, let_through=0.99)
    enrol(lenient, write(tmp_path / "few", [4], range(5)), tmp_path / "strict", refuse=True)
    strict = enrol(tmp_path / "strict", write(tmp_path / "later", [5], range(5)), device="cpu")
    before, after = (each.predict(new_photos) for each in (lenient, strict))
    assert before["known"][40:50].sum() >= 9 and not after["known"][40:50].any() and after["known"][:40].all()
    assert "class4" not in set(after["prediction"]) and set(after["prediction"][50:]) == {"class5"}


def test_a_model_that_answers_by_its_head_says_what_it_lacks_for_enrolling(source, new_photos, tmp_path):
    with pytest.raises(ValueError, match="lacks the class means"):
        enrol(from_run(recipe_of(split_of(source)), workspace_in(tmp_path), "msp"), new_photos)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "test_convnext"])
def test_an_explanation_gives_predicts_answer_the_nearest_photo_and_a_heat_map(backbone, source, tmp_path):
    model = from_run(recipe_of(split_of(source), backbone=backbone), workspace_in(tmp_path))
    found, row = explain(model, path := source / "class2" / "3.png", source), model.predict(path).iloc[0]
    assert (found.runners_up["class"][0], found.known) == (row["prediction"], row["known"])
    assert found.runners_up["chance"][0] == pytest.approx(100 * row["confidence"], abs=0.5)
    assert found.nearest["path"].iloc[0] == str(path) and torch.is_grad_enabled()
    assert found.heat.ndim == 2 and found.heat.min() >= 0 and found.heat.max() == 1


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("left", [0, 96])
def test_the_heat_lies_on_what_tells_the_classes_apart(backbone, left, tmp_path):
    for kind in range(3):
        for number in range(8):
            photo = Image.blend(tinted(9, 8 * kind + number, (128, 64)), Image.new("RGB", (128, 64), "grey"), 0.5)
            photo.paste(("red", "lime", "blue")[kind], (left, 0, left + 32, 64))
            save(tmp_path / "photos" / f"class{kind}" / f"{number}.png", photo)
    model = from_run(recipe_of(split_of(tmp_path / "photos"), backbone=backbone), workspace_in(tmp_path))
    heat = sum(explain(model, path).heat for path in (tmp_path / "photos").glob("*/[01].png"))
    assert np.argmax([half.sum() for half in heat.chunk(2, 1)]) == (left > 0)


def test_the_explain_command_writes_its_picture(folder, source, tmp_path, capsys):
    sheet, photo = tmp_path / "why.png", source / "class1" / "0.png"
    assert main(["explain", str(folder), str(photo), "--source", str(source), "--sheet", str(sheet)]) == 0
    assert capsys.readouterr().out.startswith("class1: the score") and Image.open(sheet).height > 300


def test_wrong_labels_rank_first(source, tmp_path, capsys):
    photos = shutil.copytree(source, tmp_path / "photos")
    wrong = [save(photos / f"class{kind}" / "wrong.png", tinted(kind + 1, 70, WIDE)) for kind in range(3)]
    arguments = ["check", str(photos), "--labels", "--preset", "smoke", "--sheet", str(tmp_path / "sheet.jpg")]
    assert main([*arguments, "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["suspect_labels"][:3]
    assert sorted((row["path"], row["likely"]) for row in rows) == list(
        zip(wrong, ["class1", "class2", "class3"], strict=True)
    )
    assert (tmp_path / "sheet.jpg").exists()


def test_a_photo_unlike_all_cars_ranks_first_and_gets_no_class():
    dice, labels = torch.Generator().manual_seed(0), torch.arange(60) % 3
    features = torch.eye(8)[labels] + 2 * torch.eye(8)[7] + 0.1 * torch.randn(60, 8, generator=dice)
    features[10], features[20] = torch.eye(8)[5], features[21]
    suspicion, likely = suspicions(features, labels, torch.arange(60) % 5)
    assert suspicion.topk(2).indices.tolist() == [10, 20] and likely[[10, 20, 30]].tolist() == [-1, 0, 0]


def test_with_web_photos_the_cameras_own_give_the_figures(source, tmp_path):
    camera = write(tmp_path / "camera", range(4), range(20, 25), (60, 36))
    recogniser = fit(camera, web=source, preset="smoke", device="cpu")
    assert recogniser.card.expected["validation_photos"] == 4 and not recogniser.card.small_below
    assert "all from the camera" in recogniser.summary()
    assert set(recogniser.predict(source / "class2")["prediction"]) == {"class2"}


def test_small_saves_the_student_alone(source, tmp_path):
    assert main(["fit", str(source), "--out", str(tmp_path / "small"), "--preset", "smoke", "--small"]) == 0
    small = Recogniser.load(tmp_path / "small", "cpu")
    assert (len(small.network.experts), small.card.size, small.card.tuned) == (1, [16, 32], None)
    assert len(small.predict(source)) == 60


def test_the_student_is_drawn_to_its_teacher_and_sees_fresh_poor_copies(source, tmp_path):
    split, workspace = split_of(source), workspace_in(tmp_path)
    student = recogniser_recipes("smoke", Data(split.rows, split.known), 0, {"batch": 48}, False, False)["student"]
    train([student.objective.teacher], workspace)

    def batch(recipe, seed):
        return next(recipe.objective.batches(Side(recipe, workspace, True)).batches(seed, workspace.device))

    learner, poor, sharp = Learner(student, workspace).eval(), batch(student, 0), batch(student.change(degraded=0), 0)
    assert torch.equal(poor["target"], sharp["target"]) and not torch.equal(poor["photo"], sharp["photo"])
    ours, strangers = (learner.loss(sharp | {"target": sharp["target"].roll(by, 0)})["imitation"] for by in (0, 1))
    assert 0 < ours < strangers / 2


@given(st.floats(0, 0.5))
def test_a_hybrid_has_its_share_of_the_other_photo(share):
    torch.manual_seed(0)
    shares = torch.full((2, 1), share)
    tokens, pixels = (
        torch.arange(2.0).view(2, *[1] * len(shape)).expand(2, *shape) for shape in ((4000, 1), (3, 2, 100))
    )
    assert mixed(tokens, shares)[0, 0].item() == pytest.approx(share)
    for inputs in (tokens, pixels):
        assert mixed(inputs, shares).flatten(1).mean(1).tolist() == pytest.approx([share, 1 - share], abs=0.03)


def test_a_hybrids_target_has_the_same_shares():
    """A network that reports each photo's share of a hybrid has the least loss, which is the target's entropy."""

    def network(tokens):
        seen.append(share := tokens[:, 0])
        return torch.cat([1 - share, share], 1).log()

    network.head, seen = torch.nn.Linear(1, 2), []
    torch.manual_seed(0)
    loss = Mixing(alpha=0).loss(
        network, {"photo": torch.arange(2.0).view(2, 1, 1).expand(2, 9, 1), "label": torch.arange(2)}
    )
    assert 0 < seen[0][0] < 0.5 and loss == pytest.approx(torch.distributions.Bernoulli(seen[0]).entropy().mean())
