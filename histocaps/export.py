"""`histocaps export`: a model as one ONNX file, checked in ONNX Runtime before it is written."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from histocaps import __version__
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import replacing
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.stores.check import draw_tile
from histocaps.pipeline.transforms.resize import cell_edges, resample, resample_axis
from histocaps.pipeline.transforms.shifts import SHIFTS
from histocaps.predictor import Predictor
from histocaps.train.calibration import probabilities
from histocaps.train.engine.backend import backend_name, quietly
from histocaps.train.recipe import Graph
from histocaps.train.saved import WEIGHTS

OPSET = 17
TOLERANCE = 1e-3
MOST_BYTES = 1.9 * 2**30  # One ONNX file holds under 2 GB.


def _to_side(tiles: Any, size: int) -> Any:
    """`to_side` in TensorFlow. Each pass resizes the first axis, and makes it the second."""
    import tensorflow as tf

    images = tf.cast(tiles, tf.float32)
    for length in tiles.shape[1:3]:
        matrix = resample_axis(np.eye(length, dtype=np.float32), size, 1)
        images = tf.transpose(tf.tensordot(images, matrix, [[1], [0]]), (0, 1, 3, 2))
    return images


def _shrunk(tiles: Any, size: int) -> Any:
    """`shrink_tile` in TensorFlow, step for step: any other arithmetic would move its ties."""
    import tensorflow as tf

    sums = tf.cumsum(tf.cumsum(tf.cast(tiles, tf.float64), 1), 2)
    sums = tf.pad(sums, [(0, 0), (1, 0), (1, 0), (0, 0)])
    for length in tiles.shape[1:3]:
        before, beyond = cell_edges(length, size)
        low, high = (tf.gather(sums, before + each, axis=1) for each in (0, 1))
        at_edges = low + (high - low) * beyond[:, None, None]
        sums = tf.transpose(at_edges[:, 1:] - at_edges[:, :-1], (0, 2, 1, 3))
    return tf.round(sums / (tiles.shape[1] * tiles.shape[2] / size**2))


def _convert(graph: Graph, height: int, width: int, temperature: float) -> Any:
    """The ONNX model, with the logits as a second output."""
    import tensorflow as tf
    import tf2onnx

    def forward(tiles: Any) -> dict[str, Any]:
        resize = _shrunk if graph.is_shrunk else _to_side
        images = tiles if height == width == graph.size else resize(tiles, graph.size)
        logits = graph.logits(images) / temperature
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    signature = [tf.TensorSpec((None, height, width, 3), tf.uint8, name="tiles")]
    function = tf.function(forward, autograph=False)
    return tf2onnx.convert.from_function(function, signature, opset=OPSET)[0]


def _largest_error(model: Any, predictor: Predictor) -> float:
    """Of the probabilities, or of the logits over their range, since a sure answer hides errors."""
    from onnxruntime import InferenceSession

    plain = resample(draw_tile(), (predictor.height, predictor.width))
    tiles = np.stack([plain, *(shift(plain) for shift in SHIFTS.values())])
    ((_, tensors),) = predictor.tensors(Tile("", each.copy) for each in tiles)
    logits = predictor.saved.model.logits(predictor.inputs(tensors))
    logits /= predictor.saved.card["temperature"] or 1
    session = InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    found, chances = session.run(["logits", "probabilities"], {"tiles": tiles})
    relative = np.abs(found - logits).max() / max(np.ptp(logits), 4)
    return float(np.max([relative, np.abs(chances - probabilities(logits, None)).max()]))


def export(folder: Path, out: Path) -> None:
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out is {out}; allowed: a file name that ends in .onnx.")
    predictor = Predictor(folder)
    saved = predictor.saved
    graph = saved.recipe.as_graph(saved.model)
    if not all(map(find_spec, ("onnx", "onnxruntime", "tf2onnx"))):
        raise InputError("export needs the `onnx` extra: `pip install 'path/to/histocaps[onnx]'`.")
    if backend_name() != "tensorflow":
        raise InputError("export goes through TensorFlow. Run it with KERAS_BACKEND=tensorflow.")
    if (saved.folder / WEIGHTS).stat().st_size > MOST_BYTES:
        raise InputError(f"the network in {folder} is over the 2 GB that an ONNX file can hold.")
    with quietly("tensorflow"):
        model = _convert(graph, predictor.height, predictor.width, saved.card["temperature"] or 1)
    if not (error := _largest_error(model, predictor)) <= TOLERANCE:
        raise InputError(
            f"the exported model is {error:.2g} off in ONNX Runtime, so nothing was written."
        )
    model.graph.output.remove(next(each for each in model.graph.output if each.name == "logits"))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    model.producer_name, model.producer_version = "histocaps", __version__
    model.doc_string = "For research, not diagnosis."
    metadata = {
        "classes": predictor.classes,
        "tile_size": [predictor.height, predictor.width],
        "mpp": saved.card["scale"]["mpp"],
        "calibrated": bool(saved.card["temperature"]),
    }
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    with replacing(out) as partial:
        partial.write_bytes(model.SerializeToString())
    say(
        f"Wrote {out}, for uint8 (batch, {predictor.height}, {predictor.width}, 3) RGB tiles. In "
        f"ONNX Runtime it is within {error:.0e} of the model."
    )
