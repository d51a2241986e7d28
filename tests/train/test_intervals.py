"""Intervals and paired tests with few and unequal groups."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from benchmarks.coverage import SCENARIOS, coverage, relative_widths
from histocaps.train.evaluation.estimates import auc_of, mean_of
from histocaps.train.evaluation.intervals import proportion_interval, sign_flip_p
from histocaps.train.evaluation.score import score


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "groups"),
    [("a rare class", 3), ("one class per group", 5), ("a tenth of the groups fail", 10)],
)
def test_simulated_intervals_cover_and_equal_models_are_seldom_told_apart(scenario, groups):
    found = coverage(SCENARIOS[scenario], groups, 300)
    assert found.pop("false claims") <= 0.06
    assert min(found.values()) >= 0.92


@pytest.mark.slow
def test_with_many_groups_intervals_are_hardly_wider_than_a_bootstraps():
    assert max(relative_widths(SCENARIOS["mixed groups"], 200, 5).values()) <= 1.15


@given(st.integers(1, 20), st.floats(0, 1))
def test_single_tiles_get_about_the_exact_binomial_interval(count, share):
    right = round(share * count)
    found = proportion_interval(mean_of(np.arange(count) < right, np.arange(count), count))
    exact = binomtest(right, count).proportion_ci()
    assert found == pytest.approx(list(exact), abs=0.05)
    assert found[0] <= exact.low + 1e-9 and found[1] >= exact.high - 1e-9


def test_on_three_groups_the_lower_limit_follows_the_accuracy():
    groups = np.arange(300) % 3
    lows = [
        proportion_interval(mean_of(np.arange(300) < right, groups, 3))[0]
        for right in (150, 210, 270, 300)
    ]
    assert (np.diff(lows) > 0.02).all()


@given(st.integers(0, 999), st.integers(2, 8))
def test_the_p_value_counts_every_swap_within_groups(seed, count):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(count), random.integers(1, 9, count))
    first, second = random.random((2, len(groups))) < [[0.8], [0.5]]
    gaps = first.astype(int) - second
    swapped = [abs(gaps @ np.array(signs)[groups]) for signs in product((1, -1), repeat=count)]
    difference = mean_of(first, groups, count).minus(mean_of(second, groups, count))
    assert sign_flip_p(difference) == pytest.approx(np.mean(np.array(swapped) >= swapped[0]))


def test_the_aucs_residuals_give_the_variance_of_a_jackknife_over_groups():
    random, groups = np.random.default_rng(0), np.arange(600) // 4
    positive = random.random(600) < 0.4
    scores = positive * random.normal(1, 1, 150)[groups] + random.normal(size=600)
    without = [roc_auc_score(positive[groups != g], scores[groups != g]) for g in range(150)]
    found = np.sum(auc_of(positive, scores, groups, 150).residuals ** 2)
    assert found == pytest.approx(149 * np.var(without), rel=0.05)


@pytest.mark.slow
def test_a_thousand_classes_need_little_memory():
    random, labels = np.random.default_rng(0), np.arange(2000) % 1000
    chances = random.dirichlet(np.ones(1000), 2000)
    tracemalloc.start()
    found = score(labels, chances, np.arange(2000) // 10, list(map(str, range(1000))))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "f1" in found["intervals"]
    assert peak < 200 * 2**20
