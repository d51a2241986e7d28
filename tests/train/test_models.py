"""Routing and the loss against plain loops over the paper's equations. Also run under JAX."""

import keras
import numpy as np
import pytest

from histocaps.params import load_params
from histocaps.train.augment import Augmentation
from histocaps.train.capsules import PrimaryCapsules, Routing
from histocaps.train.engine.stepper import Stepper
from histocaps.train.network import Network, input_statistics
from tests.support import ROOT

CAPSNET, CNN = load_params(ROOT / "params.yaml").models.values()
pytestmark = pytest.mark.both_backends


def plain_squash(vector):
    norm = np.linalg.norm(vector)
    return norm**2 / (1 + norm**2) * vector / norm


def plain_routing(capsules, matrices, routings):
    inputs, parents = range(len(capsules)), range(len(matrices))
    votes = {(i, j): capsules[i] @ matrices[j] for i in inputs for j in parents}
    b = np.zeros((len(capsules), len(matrices)))
    for _ in range(routings):
        c = np.exp(b) / np.exp(b).sum(axis=1, keepdims=True)
        v = [plain_squash(sum(c[i, j] * votes[i, j] for i in inputs)) for j in parents]
        for i, j in votes:
            b[i, j] += v[j] @ votes[i, j]
    return v


@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize(("classes", "routings"), [(5, 3), (2, 1)])
def test_routing(batch, classes, routings):
    capsules = np.random.default_rng(batch).normal(0, 0.3, (batch, 48, 64)).astype("float32")
    layer = Routing(classes, 16, routings)
    found = np.asarray(layer(capsules))
    expected = [plain_routing(each, layer.kernel.numpy(), routings) for each in capsules]
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_routing_contract():
    layer = Routing.from_config(Routing(3, 8, 2).get_config())
    assert (layer.classes, layer.size, layer.routings) == (3, 8, 2)
    with pytest.raises(ValueError, match="routings=0"):
        Routing(3, 8, 0)


def test_primary_capsules_are_squashed_cell_means():
    maps = np.random.default_rng(0).random((1, 19, 19, 6), np.float32)
    cells = maps[0].repeat(8, 0).repeat(4, 1).reshape(8, 19, 4, 19, 6).mean((1, 3))
    expected = [plain_squash(cell) for cell in cells.reshape(32, 6)]
    np.testing.assert_allclose(PrimaryCapsules((8, 4))(maps)[0], expected, atol=1e-5)


@pytest.mark.parametrize("batch", [1, 7])
def test_threefold_margin_loss(batch):
    random = np.random.default_rng(batch)
    lengths, labels = random.random((batch, 5), np.float32), random.integers(0, 5, batch)
    total = 0
    for label, row in zip(labels, lengths, strict=True):
        for k, length in enumerate(row):
            for plus, minus, weight in [(0.9, 0.1, 0.75), (0.8, 0.2, 0.55), (0.7, 0.3, 0.35)]:
                present = k == label
                total += present * max(0, plus - length) ** 2
                total += weight * (not present) * max(0, length - minus) ** 2
    assert float(CAPSNET.loss()(labels, lengths)) == pytest.approx(total / batch, rel=1e-5)


def test_the_models_have_the_papers_weights():
    model = CAPSNET.build([(50, 50, 3)] * 2, 5)
    assert model.count_params() == 1792 + 3 * 36_928 + 283 + 3 * 4736 + 5120
    model = CNN.build([(64, 64, 2)] * 2, 7)
    assert sum(isinstance(layer, keras.layers.Conv2D) for layer in model.layers) == 4 * 3
    assert model.output.shape == (None, 7)


def test_an_all_zero_batch_has_finite_gradients():
    arrays, rows = [np.zeros((4, 50, 50, 3), np.uint8)] * 2, np.arange(4)
    recipe = CAPSNET.model_copy(update={"augment": False, "filters": 4})
    network = Network(recipe, [input_statistics(array, rows) for array in arrays], 2)
    stepper = Stepper(network, recipe.loss(), arrays, np.int32(rows % 2), rows)
    loss, _ = stepper.run_epoch(1, lambda _: None)
    assert loss == pytest.approx(0.9**2 + 0.8**2 + 0.7**2, abs=1e-3)
    # Adam's moments are among these, and they are the gradients.
    assert all(np.isfinite(variable.numpy()).all() for variable in stepper.state())


@pytest.mark.parametrize(("turns", "count"), [(True, 8), (False, 4)])
def test_augmentation_gives_every_symmetry_and_the_same_to_both_streams(turns, count):
    change, image = Augmentation(flips=True, turns=turns), np.arange(9.0).reshape(3, 3)
    draws = change.draw(np.random.default_rng(0), (64,))
    images = np.tile(image[None, ..., None], (64, 1, 1, 3)).astype("float32")
    changed = np.asarray(change.apply(images, draws))
    np.testing.assert_array_equal(change.apply(images + 9, draws), changed + 9)
    quarters = range(0, 4, 1 if turns else 2)
    symmetries = {tuple(np.rot90(side, k).flat) for side in (image, image[::-1]) for k in quarters}
    assert {tuple(each[..., 0].flat) for each in changed} == symmetries
    assert len(symmetries) == count


def test_jitter_stays_within_its_limits():
    change = Augmentation(jitter=0.1)
    draws = change.draw(np.random.default_rng(0), (500,))
    shift = np.asarray(change.apply(np.full((500, 1, 1, 3), 100, "float32"), draws)) - 100
    assert 18 < np.abs(shift).max() <= 10 + 12.75
