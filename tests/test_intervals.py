import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from lib import metrics
from lib.intervals import Interval, contrast, measure, slope, verdict

METRICS = ["f1", "accuracy", "auroc", "oscr", "false_accepts_at_95_kept"]


def simulate(draw, rows=120, seeds=1):
    """Trials with tied scores, in tracks of three photos."""
    generator, photo = np.random.default_rng(draw), np.tile(np.arange(rows), seeds)
    known, label = photo // 3 % 2 == 0, photo // 6 % 4
    prediction = np.where(generator.random(len(photo)) < 0.7, label, generator.integers(5, size=len(photo)))
    return pd.DataFrame(
        {
            "seed": np.repeat(range(seeds), rows),
            "group": (photo // 3).astype(str),
            "known": known,
            "label": np.where(known, label.astype(str), "other"),
            "prediction": prediction.astype(str),
            "score": (generator.normal(size=len(photo)) + known).round(1),
        }
    )


def half_width(interval):
    return (interval.high - interval.low) / 2


@given(st.integers(0, 999), st.integers(4, 200))
def test_measure_agrees_with_the_metrics(draw, rows):
    trials = simulate(draw, rows)
    known, unknown = trials[trials.known], trials[~trials.known]
    expected = [
        metrics.macro_f1(known.label, known.prediction),
        metrics.accuracy(known.label, known.prediction),
        metrics.auroc(known.score, unknown.score),
        metrics.oscr(known.score, known.label == known.prediction, unknown.score),
        metrics.false_accepts(known.score, unknown.score),
    ]
    assert measure(trials) == pytest.approx(dict(zip(METRICS, 100 * np.array(expected), strict=True)))
    assert list(measure(known)) == ["f1", "accuracy"]


@pytest.mark.parametrize("metric", METRICS)
def test_the_estimate_is_the_weighted_mean_over_seeds_whatever_the_order(metric):
    first, second = simulate(0, seeds=2), simulate(1, rows=90, seeds=2)
    means = [np.mean([measure(rows)[metric] for _, rows in arm.groupby("seed")]) for arm in (first, second)]
    interval = contrast([(1, first), (-0.5, second)], metric)
    assert interval.low < interval.estimate == pytest.approx(means[0] - means[1] / 2)
    shuffled = contrast([(-0.5, second[::-1]), (1, first.sample(frac=1, random_state=0))], metric)
    assert shuffled.bounds == pytest.approx(interval.bounds)


def test_an_arm_against_itself_differs_by_exactly_nothing():
    trials = simulate(0, seeds=3)
    assert contrast([(1, trials), (-1, trials)], "oscr").bounds == (0, 0, 0)


def test_one_seed_gives_the_binomial_interval_and_copies_do_not_narrow_it():
    trials = simulate(0, rows=1200).query("known").assign(group=lambda rows: rows.index.astype(str))
    interval = contrast([(1, trials)], "accuracy")
    binomial = 1.96 * np.sqrt(interval.estimate * (100 - interval.estimate) / len(trials))
    assert half_width(interval) == pytest.approx(binomial, rel=0.1)
    assert contrast([(1, pd.concat([trials] * 5))], "accuracy").bounds == pytest.approx(interval.bounds, abs=0.01)
    same_seeds = pd.concat([trials.assign(seed=seed) for seed in range(3)])
    assert contrast([(1, same_seeds)], "accuracy").bounds == pytest.approx(interval.bounds)


def test_without_test_noise_the_interval_is_students_over_seeds():
    right = np.concatenate([np.arange(200) % 10 < hits for hits in (5, 6, 8)])
    trials = pd.DataFrame({"seed": np.arange(600) // 200, "group": np.arange(600) % 200 // 10})
    trials = trials.assign(known=True, label="a", prediction=np.where(right, "a", "b"), score=0.0)
    assert contrast([(1, trials)], "accuracy").bounds[1:] == pytest.approx(
        tuple(stats.ttest_1samp([50, 60, 80], 0).confidence_interval())
    )


@pytest.mark.parametrize("seed_spread", [0, 0.4])
def test_intervals_cover_the_truth_in_simulation(seed_spread):
    generator, layout = np.random.default_rng(0), simulate(0, rows=240, seeds=3)
    group, seed = layout.group.astype(int).to_numpy(), layout.seed.to_numpy()

    def arm(lead, difficulty):
        own = (0.8 * generator.normal(size=80) + 0.6 * generator.normal(size=(3, 80)))[seed, group]
        leads = generator.normal(lead, seed_spread, size=3)
        return layout.assign(score=difficulty[group] + own + layout.known * leads[seed])

    found = [
        contrast([(1, arm(1.5, shared)), (-1, arm(1, shared))], "auroc") for shared in generator.normal(size=(80, 80))
    ]
    truth = 100 * np.diff(stats.norm.cdf([1, 1.5], scale=np.hypot(2, seed_spread))).item()
    assert np.mean([interval.low <= truth <= interval.high for interval in found]) >= 0.88
    ideal = 1.96 * np.std([interval.estimate for interval in found])
    assert np.median([half_width(interval) for interval in found]) < 1.5 * ideal


def test_verdicts_need_three_seeds():
    bounds = [(2, 1, 3), (-2, -3, -1), (1, 0, 2), (0, 0, 0)]
    assert [verdict(Interval(*each, seeds=3))[0] for each in bounds] == ["holds", "fails", *["inconclusive"] * 2]
    assert verdict(Interval(2, 1, 3, seeds=2)) == ("not judged", "A verdict needs 3 seeds or more, and this has 2.")
    assert verdict(Interval(2, 1, 3, seeds=3, void="Why.")) == ("not judged", "Why.")


def noisy_arm(generator, difficulty, accuracy, seed_noise):
    """Three seeds, whose true accuracies scatter by `seed_noise`. All arms find the same photos difficult."""
    luck = 0.8 * difficulty + 0.6 * generator.normal(size=(3, len(difficulty)))
    wrong = luck > special.ndtri(generator.normal(accuracy, seed_noise, size=(3, 1)))
    seed, group = np.indices(wrong.shape).reshape(2, -1)
    trials = pd.DataFrame({"seed": seed, "group": group, "prediction": 1 * wrong.ravel()})
    return trials.assign(known=True, label=0, score=0.0)


@pytest.mark.parametrize("seed_noise", [0, 0.02])
def test_equal_methods_seldom_get_a_verdict_and_unequal_ones_mostly_do(seed_noise):
    generator = np.random.default_rng(0)

    def judged(gap):
        difficulty = generator.normal(size=2000)
        first, second = (noisy_arm(generator, difficulty, each, seed_noise) for each in (0.75 + gap, 0.75))
        return verdict(contrast([(1, first), (-1, second)], "accuracy"))[0]

    assert np.mean([judged(0) != "inconclusive" for _ in range(200)]) <= 0.08
    assert np.mean([judged(0.1) == "holds" for _ in range(20)]) >= 0.7


def test_unrelated_backbones_seldom_get_a_slope():
    generator = np.random.default_rng(0)

    def fitted(true_slope):
        difficulty, places = generator.normal(size=1000), generator.normal(size=5)
        accuracies = generator.normal(0.6 + true_slope * places, 0.04).clip(0.1, 0.9)
        arms = [noisy_arm(generator, difficulty, accuracy, 0.005) for accuracy in accuracies]
        return slope(list(zip(places, arms, strict=True)), "accuracy")

    assert np.mean([verdict(fitted(0))[0] != "inconclusive" for _ in range(60)]) <= 0.1
    assert np.mean([fitted(0.1).estimate for _ in range(5)]) == pytest.approx(10, abs=3)
    assert "three arms" in verdict(slope([(at, simulate(at, seeds=3)) for at in range(2)], "auroc"))[1]


@pytest.mark.parametrize(
    ("arms", "metric", "message"),
    [
        ([], "f1", "at least one"),
        ([simulate(0)], "f2", "choose from"),
        ([simulate(0), simulate(0, seeds=2)], "f1", "paired by seed"),
        ([simulate(0).query("known")], "auroc", "unknown classes"),
        ([simulate(0).query("not known")], "f1", "no photo of a known class"),
        ([simulate(0).assign(score=np.nan)], "auroc", "NaN"),
        ([simulate(0).assign(group="one")], "f1", "too few tracks"),
        ([simulate(0).drop(columns="group")], "f1", "lack the columns group"),
        ([simulate(0)[:0]], "f1", "empty"),
        ([simulate(0).assign(photo=np.arange(120) // 2)], "f1", "several arms"),
    ],
)
def test_bad_input_is_refused(arms, metric, message):
    with pytest.raises(ValueError, match=message):
        contrast([(1, arm) for arm in arms], metric)


def test_measure_refuses_to_pool_seeds():
    with pytest.raises(ValueError, match="several seeds"):
        measure(simulate(0, seeds=2))
