"""The training and prediction options that every model has, and the capsule network's parts."""

from contextlib import chdir

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histocaps import Classifier
from histocaps.params import load_params
from histocaps.train.augment import STAINS, Augmentation, restain
from histocaps.train.engine.stepper import epoch_order, make_optimizer
from histocaps.train.network import Network, input_statistics
from histocaps.train.saved import SavedModel
from tests.support import CLASSES, ROOT, noise, run, set_params, tissue

CAPSNET = load_params(ROOT / "params.yaml").models["capsnet"]


@pytest.mark.both_backends
@given(st.integers(0, 1000))
def test_restaining_scales_and_offsets_each_stains_amount(seed):
    random = np.random.default_rng(seed)
    images = np.stack([noise(seed, 4, 5), tissue("airy", 0)[:4, :5]]).astype(np.float32)
    gains, offsets = (random.uniform(*ends, (2, 3)) for ends in ((0.5, 1.5), (-0.1, 0.1)))
    amounts = -np.log((images + 1) / 256) @ np.linalg.inv(STAINS)
    changed = amounts * gains[:, None, None] + offsets[:, None, None]
    expected = np.minimum(256 * np.exp(-changed @ STAINS) - 1, 255)
    found = restain(images, gains.astype(np.float32), offsets.astype(np.float32))
    assert np.asarray(found) == pytest.approx(expected, abs=0.01)


@pytest.mark.both_backends
def test_crops_reach_every_place_and_no_other():
    images, crop = noise(0, 6, 6)[None], Augmentation(crop=4)
    windows = {images[:, y : y + 4, x : x + 4].tobytes() for y in range(3) for x in range(3)}
    draws = [*crop.draw(np.random.default_rng(0), (120, 1)), np.ones((1, 17), np.float32)]
    found = {np.asarray(crop.apply(images, each)).astype(np.uint8).tobytes() for each in draws}
    assert found == windows


@given(st.lists(st.integers(0, 3), min_size=2, max_size=60), st.integers(0, 99))
def test_a_balanced_epoch_has_equal_classes_from_the_training_rows(classes, seed):
    labels, rows = np.array(classes), np.arange(1, len(classes))
    order = epoch_order(np.random.default_rng(seed), rows, labels, balance=True)
    assert set(order) <= set(rows)
    assert len(set(np.unique(labels[order], return_counts=True)[1])) == 1
    for label in set(labels[rows]):
        uses = np.bincount(order, minlength=len(labels))[rows[labels[rows] == label]]
        assert np.ptp(uses) <= 1


@pytest.mark.parametrize(("schedule", "middle", "end"), [("cosine", 0.5, 0), ("constant", 1, 1)])
def test_warmup_rises_to_the_rate(schedule, middle, end):
    recipe = CAPSNET.model_copy(
        update={"epochs": 10, "warmup": 0.2, "learning_rate": 1.0, "schedule": schedule}
    )
    optimizer, rates = make_optimizer(recipe, 10), []
    for step in (0, 10, 20, 60, 100):
        optimizer.iterations.assign(step)
        rates.append(float(optimizer.learning_rate))
    assert rates == pytest.approx([0, 0.5, 1, middle, end], abs=1e-6)


def test_eight_views_are_the_mean_over_every_flip_and_turn():
    images = np.stack([noise(seed, 20, 20) for seed in range(3)])
    recipe = CAPSNET.model_copy(update={"stores": ["raw"], "filters": 4, "views": 8})
    network = Network(recipe, [input_statistics(images, np.arange(3))], 3)
    turned = [
        np.rot90(each, turns, (1, 2)) for each in (images, images[:, ::-1]) for turns in range(4)
    ]
    singles = [network.scores([each], views=1) for each in turned]
    assert np.ptp(singles, axis=0).max() > 1e-5
    assert network.scores([images]) == pytest.approx(np.mean(singles, axis=0), abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("store", ["raw", "enhanced"])
def test_the_capsule_network_with_one_stream_and_one_fold(built, store):
    changes = {"models.capsnet.stores": [store], "models.capsnet.epochs": 1, "loss.folds": 1}
    set_params(built, changes)
    run(built, "train", "fit", "capsnet")
    folder = built / "data/models/capsnet"
    assert SavedModel(folder).recipe.loss().folds == [(0.9, 0.1, 0.75)]
    layers = {path.partition("/")[0] for path in SavedModel(folder).model.weights()}
    assert layers == {"routing", *(f"{store}_{number}" for number in (1, 2, 3, 4))}
    with chdir(built):
        assert len(Classifier(folder).predict("tiles/airy")) == 16


def test_both_streams_start_with_capsules_of_like_length():
    keras.utils.set_random_seed(0)
    images = np.stack([tissue(kind, 0)[:50, :50] for kind in CLASSES])
    network = Network(CAPSNET, [input_statistics(images, np.arange(3))] * 2, 3)
    primary = keras.Model(network.model.inputs, network.model.get_layer("routing").input)
    lengths = np.linalg.norm(primary(network.standardise([images, images])), axis=-1)
    assert 0.1 < lengths[:, 32:].mean() / lengths[:, :32].mean() < 10
