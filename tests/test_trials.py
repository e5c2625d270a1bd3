"""From runs to trials, and from trials to tables and verdicts."""

import json

import numpy as np
import pandas as pd
import pytest

from lib import scores
from lib.data.views import photo_names
from lib.intervals import verdict
from lib.losses import fuse
from lib.study import Study
from lib.trials import (
    arm,
    best_per_seed,
    chosen_per_seed,
    class_accuracies,
    edge_note,
    metrics_table,
    paired_difference,
    select,
    summary,
)
from tests.small_studies import class_folders


def made_up(rights, **tags):
    """A hundred photos, of which each seed gets its number in `rights` right."""
    seed, photo = np.indices((len(rights), 100)).reshape(2, -1)
    columns = {"seed": seed, "photo": photo, "group": photo, "known": True, "label": "a", "score": 0.0, "made_by": ""}
    prediction = np.where(photo < np.array(rights)[seed], "a", "b")
    return pd.DataFrame(tags | columns | {"prediction": prediction})


GOOD, BAD = made_up([90, 91, 89], method="good"), made_up([60, 62, 58], method="bad")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    photos, out = class_folders(tmp_path_factory.mktemp("photos"), classes=6), tmp_path_factory.mktemp("out")
    return Study("mine", {"data": photos, "preset": "smoke", "out": out, "device": "cpu"})


@pytest.fixture(scope="module")
def plain(study):
    split = study.split(0)
    study.train([each := arm(study.recipe(split, 0).change(epochs=8), split.test, method="plain")])
    return each


@pytest.mark.parametrize("first, second, gap, judged", [(GOOD, BAD, 30, "holds"), (BAD, GOOD, -30, "fails")])
def test_a_claim_holds_if_the_first_arm_is_above_the_second(first, second, gap, judged, study):
    study.show.claim("Mine is better.", paired_difference(first, second, "accuracy"))
    saved = json.loads((study.out / "mine" / "study.json").read_text())["items"]["Mine is better."]
    assert (saved["estimate"], saved["verdict"], saved["seeds"]) == (pytest.approx(gap), judged, 3)
    row = summary(first, ["accuracy"], over=second).iloc[0]
    assert row["accuracy_gain_low"] < row["accuracy_gain"] == pytest.approx(gap) and row["seeds"] == 3


def test_one_seed_or_an_arm_against_itself_is_not_judged():
    assert verdict(paired_difference(select(GOOD, seed=0), select(BAD, seed=0), "accuracy"))[0] == "not judged"
    twin = GOOD[::-1].assign(method="other name")
    assert verdict(paired_difference(GOOD, twin, "accuracy")) == ("not judged", "Both sides are the same arm.")


def test_arms_are_never_pooled_unasked(plain):
    with pytest.raises(ValueError, match="differ in `method`"):
        paired_difference(pd.concat([select(GOOD, seed=[0, 1]), select(BAD, seed=2)]), BAD, "accuracy")
    for table in (metrics_table, summary):
        with pytest.raises(ValueError, match="several arms"):
            table(pd.concat([GOOD, BAD.assign(method="good")]))
    with pytest.raises(ValueError, match="column `known` of their own"):
        arm(plain.recipe, plain.test, known=0.5)
    with pytest.raises(ValueError, match="Did you mean 'method'"):
        select(GOOD, metod="good")


def test_each_seed_gets_its_own_best_setting_and_an_edge_is_named():
    rights = {0.01: [70, 50, 50], 0.1: [60, 80, 90], 0.5: [10, 10, 10]}
    trials = pd.concat(made_up(each, method="ls", alpha=alpha) for alpha, each in rights.items())
    choices = best_per_seed(metrics_table(trials), "accuracy", within="method")
    assert choices["alpha"].tolist() == [0.01, 0.1, 0.1]
    assert summary(chosen_per_seed(trials, choices, "alpha"), ["accuracy"])["accuracy"].item() == pytest.approx(80)
    assert edge_note(choices, "alpha", list(rights)).startswith("1 of 3") and not edge_note(choices, "alpha", [0, 1])


def test_class_accuracies():
    table = class_accuracies(pd.concat([GOOD, BAD]), mistakes_of="bad")
    assert table[["class", "taken_for", "good", "bad"]].to_numpy().tolist() == [["a", "b", 90, 60]]


def test_trials_hold_the_heads_answers_and_any_score(study, plain):
    seen, trials = study.outputs(plain.recipe, plain.test), study.trials([plain])
    assert trials["prediction"].tolist() == [plain.recipe.data.classes[at] for at in seen.logits.argmax(1)]
    assert trials["score"].tolist() == pytest.approx(seen.logits.softmax(1).amax(1).tolist())
    assert trials["known"].tolist() == (seen.labels >= 0).tolist() and not trials["known"].all()
    assert trials["photo"].tolist() == plain.test.index.tolist()

    def numpy(test, train):
        return test.logits.numpy()[:, 0] + len(train.labels)

    scored = select(study.trials([plain], {"numpy": numpy, "msp": scores.msp}), score="numpy")
    assert scored["score"].tolist() == pytest.approx((seen.logits[:, 0] + len(plain.recipe.data.train)).tolist())
    with pytest.raises(ValueError, match="one number for each"):
        study.trials([plain], {"all": lambda test, train: test.logits})


def test_with_a_gallery_the_nearest_class_answers_in_place_of_the_head(study, plain):
    classes, rows = plain.recipe.data.classes, plain.recipe.data.train
    renamed = dict(zip(classes, np.roll(classes, 1), strict=True))
    gallery = rows.assign(label=rows["label"].map(renamed))
    trials = study.trials([arm(plain.recipe, plain.test, gallery)])
    known = select(trials, known=True)
    assert (known["prediction"] == known["label"].map(renamed)).mean() > 0.8
    test, train = (study.outputs(plain.recipe, each) for each in (plain.test, gallery))
    assert trials["score"].tolist() == pytest.approx(scores.relative_mahalanobis_plus_plus(test, train).tolist())


def test_fusion_and_tracks_join_by_photo_and_class_and_not_by_position(plain):
    first, second, third = classes = plain.recipe.data.classes
    test = select(plain.test, label=first).head(2).assign(track="one car")
    whole = pd.DataFrame([[0.6, 0.4, 0], [0.1, 0.2, 0.7]], test.index, classes)
    part = pd.DataFrame([[0.0, 1, 0], [0.2, 0.5, 0.3]], test.index, classes).iloc[::-1, ::-1]
    each, fused = arm(plain.recipe, test), fuse(whole, part, 0.75)
    answers = each.trials(fused[::-1])
    assert answers["prediction"].tolist() == [second, third] and answers["score"].tolist() == pytest.approx([0.55, 0.6])
    by_track = each.track_trials(fused)
    assert (by_track["prediction"].item(), by_track["score"].item()) == (second, pytest.approx(0.4125))


def test_cached_scores_equal_fresh_ones(study, plain):
    study.train([plain])
    for test in (plain.test, plain.test, plain.test.iloc[::-1]):
        trials = study.trials([arm(plain.recipe, test)], scores.SCORES)
        outputs = [study.outputs(plain.recipe, rows) for rows in (test, plain.recipe.data.train)]
        for name, score in scores.SCORES.items():
            assert select(trials, score=name)["score"].tolist() == pytest.approx(score(*outputs).tolist())


def test_a_photo_with_another_box_has_another_name():
    boxes = [(0, 0, 5, 5), (0, 0, 6, 6), (0, 0, 5, 5)]
    first, second, third = photo_names(pd.DataFrame({"digest": "a", "box": boxes}))
    assert first == third != second
