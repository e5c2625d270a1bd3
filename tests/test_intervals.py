import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lib import intervals, metrics
from lib.intervals import Interval, contrast, measure, verdict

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
def test_a_group_drawn_twice_counts_as_its_rows_twice(metric):
    trials = simulate(0).astype({"group": int})
    draws = intervals._draw(40, np.random.default_rng(0))[:, :4]
    weighted = (intervals._CLOSED_SET | intervals._OPEN_SET)[metric](*intervals._sides(trials), 40)
    repeated = [trials.loc[trials.index.repeat(counts[trials.group].astype(int))] for counts in draws.T]
    assert 100 * weighted(draws) == pytest.approx([measure(rows)[metric] for rows in repeated])


@pytest.mark.parametrize("metric", METRICS)
def test_the_estimate_is_the_weighted_mean_over_seeds_whatever_the_order(metric):
    first, second = simulate(0, seeds=2), simulate(1, rows=90, seeds=2)
    means = [np.mean([measure(rows)[metric] for _, rows in arm.groupby("seed")]) for arm in (first, second)]
    interval = contrast([(1, first), (-0.5, second)], metric)
    assert interval.low < interval.estimate == pytest.approx(means[0] - means[1] / 2)
    assert contrast([(-0.5, second[::-1]), (1, first.sample(frac=1, random_state=0))], metric) == pytest.approx(
        interval
    )


def test_an_arm_against_itself_differs_by_exactly_nothing():
    trials = simulate(0, seeds=3)
    assert contrast([(1, trials), (-1, trials)], "oscr") == (0, 0, 0)


def test_one_seed_gives_the_binomial_interval_and_copies_do_not_narrow_it():
    trials = simulate(0, rows=1200).query("known").assign(group=lambda rows: rows.index.astype(str))
    interval = contrast([(1, trials)], "accuracy")
    binomial = 1.96 * np.sqrt(interval.estimate * (100 - interval.estimate) / len(trials))
    assert half_width(interval) == pytest.approx(binomial, rel=0.1)
    assert contrast([(1, pd.concat([trials] * 5))], "accuracy") == pytest.approx(interval)
    same_seeds = pd.concat([trials.assign(seed=seed) for seed in range(3)])
    assert contrast([(1, same_seeds)], "accuracy") == pytest.approx(interval)


def test_without_test_noise_the_interval_is_students_over_seeds():
    right = np.concatenate([np.arange(200) % 10 < hits for hits in (5, 6, 8)])
    trials = pd.DataFrame({"seed": np.arange(600) // 200, "group": np.arange(600) % 200 // 10})
    trials = trials.assign(known=True, label="a", prediction=np.where(right, "a", "b"), score=0.0)
    assert contrast([(1, trials)], "accuracy")[1:] == pytest.approx(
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


def test_verdicts():
    found = [verdict(Interval(*values)) for values in [(2, 1, 3), (-2, -3, -1), (1, 0, 2), (0, 0, 0)]]
    assert found == ["holds", "fails", "inconclusive", "inconclusive"]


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
    ],
)
def test_bad_input_is_refused(arms, metric, message):
    with pytest.raises(ValueError, match=message):
        contrast([(1, arm) for arm in arms], metric)


def test_measure_refuses_to_pool_seeds():
    with pytest.raises(ValueError, match="several seeds"):
        measure(simulate(0, seeds=2))
