"""Fits the probe's head, and joins it with the part of the encoder that it needs."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.split.assignment import group_folds
from histocaps.train.batches import in_blocks
from histocaps.train.discriminant import Linear, Setting, fit_best
from histocaps.train.encoders.checkpoint import Weights
from histocaps.train.encoders.pooling import Description, Encoder, Part, needed_weights
from histocaps.train.recipe import Examples, Fitted, Record

if TYPE_CHECKING:
    from histocaps.train.models.probe import Probe

FOLDS = 5
RESTAINED_SHARE = 0.25
SHRINKAGES = (0.1, 0.01, 0.03, 0.3, 0.8)  # The first serves where nothing can be chosen.


class Source(TypedDict):
    """Where the head's features come from."""

    encoder: Description  # With its parts up to the deepest in use.
    name: str


class LinearProbe:
    """`weights` has the head's. It lacks the encoder's until the model has been saved."""

    def __init__(self, recipe: "Probe", source: Source, weights: Weights) -> None:
        self.recipe, self.source, self._weights = recipe, source, weights
        self.head = Linear(*(weights[f"head/{name}"] for name in Linear._fields))

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.source["encoder"], self._weights, "float32")

    def logits(
        self, arrays: Sequence[NDArray[Any]], rows: NDArray[np.intp] | None = None
    ) -> NDArray[np.float64]:
        blocks = in_blocks(np.arange(len(arrays[0])) if rows is None else rows)
        return np.concatenate([self.head.logits(arrays[0][block]) for block in blocks])

    def symbolic_logits(self, images: Any) -> Any:
        from keras import ops

        features = self.encoder.model(self.encoder.standardise([images]), training=False)
        kernel, bias = (each.astype(np.float32) for each in self.head[:2])
        return ops.matmul(features, kernel) + bias

    def features(self, arrays: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        return np.asarray(arrays[0][:, : len(self.head.kernel)], np.float32)

    def weights(self) -> Weights:
        if len(self._weights) > len(self.head):
            return self._weights
        source = self.source
        return self._weights | needed_weights(source["name"], source["encoder"])


def _settings(recipe: "Probe", parts: list[Part]) -> list[Setting]:
    """All parts come first. Then those up to each lesser depth, and the last part alone."""
    stops = list(accumulate(part.width for part in parts))
    everything, last = (0, stops[-1]), (stops[-1] - parts[-1].width, stops[-1])
    spans = {"all": [everything], "last": [last], "auto": [*((0, at) for at in stops[::-1]), last]}
    shrinkages = SHRINKAGES if recipe.shrinkage == "auto" else [recipe.shrinkage]
    return [
        Setting(*span, each) for span in dict.fromkeys(spans[recipe.layers]) for each in shrinkages
    ]


def _stain_noise(examples: Examples) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """What restaining does to the sampled training rows, scaled up to stand for a share of all."""
    assert examples.restained
    rows, restained = examples.restained
    own = np.isin(rows, examples.train)
    weight = RESTAINED_SHARE * len(examples.train) / max(own.sum(), 1)
    return rows[own], np.sqrt(weight) * (restained[own] - examples.arrays[0][rows[own]])


def fit_probe(recipe: "Probe", examples: Examples) -> Fitted:
    (features,), labels, groups, train, _, (store,), _ = examples
    parts = [Part(*each) for each in store["encoder"]["parts"]]
    count = min(FOLDS, len(set(groups[train].tolist())))
    places = np.array(group_folds(groups[train].tolist(), labels[train].tolist(), count, 0))
    folds, settings = [train[places == each] for each in range(count)], _settings(recipe, parts)
    noise = _stain_noise(examples)
    head, setting, was_scored = fit_best(features, labels, folds, examples.classes, settings, noise)

    stops = np.cumsum([part.width for part in parts])
    needed = [part for part, stop in zip(parts, stops, strict=True) if stop <= setting.stop]
    used = needed[-1:] if setting.start else needed
    encoder = store["encoder"] | {"parts": list(map(list, needed))}
    source = Source(encoder=encoder, name=store["parameters"]["weights"])
    chosen = (
        f"Its head is a linear discriminant with shrinkage {setting.shrinkage:g}, on these "
        f"features of {source['name']}: {', '.join(part.name for part in used)}."
    )
    if was_scored and len(settings) > 1:
        chosen += f" That was chosen by grouped {count}-fold cross-validation in the training rows."
    weights = {f"head/{key}": each for key, each in head._asdict().items()}
    model = LinearProbe(recipe.model_copy(update={"shrinkage": setting.shrinkage}), source, weights)
    record = Record(
        inputs=[source], trunk=None, epoch=0, chosen=chosen, history=[], run=store["run"]
    )
    return Fitted(model, record)
