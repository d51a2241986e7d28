"""The loader, against what timm and transformers gave for the networks in `encoders.zip`."""

import io
import json
import zipfile
from contextlib import chdir
from unittest import mock

import numpy as np
import pytest
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError

from histocaps.train.encoders import known, pooling
from histocaps.train.encoders.loader import load_pretrained
from histocaps.train.encoders.pooling import load_encoder
from histocaps.train.engine.backend import Device, start
from tests.support import PROBE, ROOT, edit_weights, run, set_params, write_tiles, write_weights

with zipfile.ZipFile(ROOT / "tests/train/encoders.zip") as archive:
    EXPECTED = dict(np.load(io.BytesIO(archive.read("expected.npz"))))
IMAGE = EXPECTED.pop("image")


@pytest.fixture
def encoder(workspace):
    """The folder of a probe's weights. The workspace has no tiles: no check may wait for them."""
    set_params(workspace, PROBE)
    write_weights(workspace / "encoder", "uni")
    with chdir(workspace):
        yield workspace / "encoder"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refusal(encoder):
    return run(encoder.parent, "pipeline", "scan", fails=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.both_backends] * (name in ("h-optimus", "resnet50")))
        for name in EXPECTED
    ],
)
def test_each_variant_gives_the_features_of_its_own_library(tmp_path, name):
    write_weights(tmp_path / name, name)
    with chdir(tmp_path):
        found = load_encoder(name, 48, "float32")(IMAGE)
    assert found == pytest.approx(EXPECTED[name], abs=1e-4, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "asked", "has_amx", "expected"),
    [
        ("uni", "auto", False, "float32"),
        ("uni", "auto", True, "bfloat16"),
        ("uni", "bfloat16", False, "bfloat16"),
        ("resnet50", "auto", False, "bfloat16"),
    ],
)
def test_auto_takes_a_cpus_bfloat16_where_it_is_quicker(tmp_path, name, asked, has_amx, expected):
    write_weights(tmp_path / name, name)
    started = start()[0], Device("CPU", "", bfloat16=True)
    with (
        chdir(tmp_path),
        mock.patch.multiple(pooling, start=lambda: started, cpu_has=lambda _: has_amx),
    ):
        found = load_encoder(name, 48, asked)
    assert found.precision == found.model.compute_dtype == expected


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda each: each | {"norm_pre.bias": each["norm.bias"]}, "unused, such as norm_pre.bias"),
        (
            lambda each: {k: v for k, v in each.items() if k != "blocks.1.ls2.gamma"},
            "lacks the weight blocks.1.ls2",
        ),
        (
            lambda each: {k: v for k, v in each.items() if k != "blocks.1.attn.qkv.bias"},
            "lacks the weight",
        ),
        (lambda each: each | {"norm.bias": each["norm.bias"][:5]}, "norm.bias has the shape (5,)"),
    ],
)
def test_a_weight_that_is_unused_or_unfilled_stops_the_scan(encoder, change, reason):
    edit_weights(encoder, change)
    assert reason in refusal(encoder)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"architecture": "convnext_tiny"}, "it is a convnext_tiny); allowed: a ResNet or ViT"),
        ({"architecture": "vit_base_patch16_clip_quickgelu_224"}, "it is a vit_base"),
        ({"model_args": {"act_layer": "quick_gelu"}}, "its model_args set act_layer"),
        ({"pretrained_cfg": {"mean": [1, 2]}}, "cannot be used"),
    ],
)
def test_a_network_that_would_be_built_wrongly_stops_the_scan(encoder, changes, reason):
    edit_json(encoder / "config.json", **changes)
    assert reason in refusal(encoder)


def test_other_faults_stop_the_scan_with_their_remedy(encoder):
    set_params(encoder.parent, {"probe.size": 50})
    assert "patch of 8 px does not divide the size, 50: 48 or 56 would do" in refusal(encoder)
    (encoder / "model.safetensors").write_bytes(b"cut")
    assert "model.safetensors is damaged" in refusal(encoder)
    (encoder / "model.safetensors").rename(encoder / "pytorch_model.bin")
    assert "weights_only=True" in refusal(encoder)
    set_params(encoder.parent, {"probe.weights": "./absent"})
    assert "neither a folder" in refusal(encoder)


def test_a_hub_name_is_fetched_once_and_without_code(encoder, monkeypatch):
    fetched, failures = [], [OSError("no route")]
    failures.append(GatedRepoError("401", response=mock.MagicMock(headers={})))

    def download(repository, revision, allow_patterns, local_files_only=False):
        if local_files_only and not fetched:
            raise LocalEntryNotFoundError("not yet")
        if failures:
            raise failures.pop()
        if not local_files_only:
            fetched.append((repository, revision, {each.split(".")[-1] for each in allow_patterns}))
        return encoder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    set_params(encoder.parent, {"probe.weights": "hf://some-lab/tiny.v1@abc123"})
    assert "is gated. Ask for access" in refusal(encoder)
    assert "did not give it: no route" in refusal(encoder)
    write_tiles(encoder.parent / "tiles", range(2))
    run(encoder.parent, "pipeline", "scan")
    assert fetched == [("some-lab/tiny.v1", "abc123", {"json", "safetensors", "h5"})]


def test_unchanged_weights_are_read_once_and_changed_ones_are_noticed(encoder, monkeypatch):
    before = known.identify_weights("encoder", 48)
    with monkeypatch.context() as patch:
        patch.setattr("histocaps.train.encoders.loader.load_pretrained", None)
        assert known.identify_weights("encoder", 48) == before
    edit_weights(encoder, lambda each: each | {"norm.bias": each["norm.weight"]})
    assert known.identify_weights("encoder", 48) != before


@pytest.mark.parametrize(
    ("stated", "mean", "deviation"),
    [
        ({"image_mean": 0.5, "image_std": [0.2, 0.4, 1]}, [127.5] * 3, [51, 102, 255]),
        ({"do_normalize": False}, [0] * 3, [255] * 3),
        ({"do_rescale": False, "image_mean": 120, "image_std": 60}, [120] * 3, [60] * 3),
    ],
)
def test_inputs_are_scaled_as_the_files_say(encoder, stated, mean, deviation):
    write_weights(encoder, "phikon")
    edit_json(encoder / "preprocessor_config.json", **stated)
    assert load_pretrained("encoder", 48)[2:] == (pytest.approx(mean), pytest.approx(deviation))
