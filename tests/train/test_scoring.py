import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy
from sklearn import metrics
from sklearn.calibration import calibration_curve

from histocaps.train.calibration import fit_temperature, probabilities
from histocaps.train.evaluation.score import score


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 6))
def test_metrics_agree_with_scikit_learn(seed, count):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(count), random.integers(0, count, 60)]
    true = np.eye(count)[labels]
    chances = softmax(1.1 * true + random.integers(0, 3, true.shape), axis=1)  # With ties.
    predicted, names = chances.argmax(axis=1), list("abcdef"[:count])
    found = score(labels, chances, np.arange(len(labels)), names)

    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, zero_division=0
    )
    tn, fp, _, tp = metrics.multilabel_confusion_matrix(labels, predicted).reshape(-1, 4).T
    by_class = {
        "precision": precision,
        "recall": recall,
        "sensitivity": recall,
        "f1": f1,
        "specificity": tn / (tn + fp),
        "one_against_rest_accuracy": (tp + tn) / len(labels),
        "auc": metrics.roc_auc_score(true, chances, average=None),
    }
    for name, values in by_class.items():
        assert [found["by_class"][each][name] for each in names] == pytest.approx(values)
    accuracy, confidence = calibration_curve(predicted == labels, chances.max(1), n_bins=10)
    sizes = [each["tiles"] for each in found["reliability"]]
    assert found["overall"] == pytest.approx(
        {name: values.mean() for name, values in by_class.items()}
        | {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "mcc": metrics.matthews_corrcoef(labels, predicted),
            "kappa": metrics.cohen_kappa_score(labels, predicted),
            "quadratic_kappa": metrics.cohen_kappa_score(labels, predicted, weights="quadratic"),
            "log_loss": metrics.log_loss(labels, chances),
            "kl_divergence": entropy(true, chances, axis=1).mean(),
            "binary_cross_entropy": metrics.log_loss(true.ravel(), chances.ravel()),
            "calibration_error": np.average(np.abs(accuracy - confidence), weights=sizes),
        }
    )
    assert found["confusion"] == metrics.confusion_matrix(labels, predicted).tolist()
    curve = np.array(found["roc"]["a"]).T
    assert metrics.auc(*curve) == pytest.approx(by_class["auc"][0], abs=2e-3)


def interval(correct, groups):
    labels = np.arange(len(correct)) % 2
    chances = np.eye(2)[np.where(correct, labels, 1 - labels)]
    return score(labels, chances, groups, ["a", "b"])["intervals"]["accuracy"]


def test_intervals_count_groups_and_not_copies():
    correct = np.arange(100) < 80
    binomial = [0.8 - 1.96 * 0.04, 0.8 + 1.96 * 0.04]
    assert interval(correct.repeat(20), np.arange(100).repeat(20)) == pytest.approx(
        binomial, abs=0.015
    )
    assert interval(correct.repeat(20), np.arange(2000)) == pytest.approx([0.782, 0.818], abs=0.004)


def test_a_perfect_score_on_few_groups_is_not_certain():
    assert interval(np.ones(50, bool), np.arange(50) // 5) == pytest.approx([0.6915, 1], abs=1e-4)


def test_a_class_without_tiles_is_left_out_of_the_means():
    chances = np.eye(3)[[0, 0, 1, 2]]
    found = score(np.array([0, 0, 1, 1]), chances, np.arange(4), ["a", "b", "c"])
    assert found["by_class"]["c"]["recall"] is None
    assert found["overall"]["balanced_accuracy"] == 0.75


def test_calibration_recovers_a_known_temperature():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)


def test_a_flawless_validation_set_leaves_some_doubt():
    labels = np.arange(18) % 3
    logits = np.eye(3)[labels]
    assert probabilities(logits, fit_temperature(logits, labels)).max() == pytest.approx(
        0.95, abs=1e-3
    )
