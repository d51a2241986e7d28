"""Small workspaces, and ways to run commands in them as a user would."""

import csv
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack, chdir, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image
from ruamel.yaml import YAML
from safetensors.numpy import load_file, save_file

from histocaps.cli import main
from histocaps.pipeline.sources import demo
from histocaps.train.engine.backend import start
from histocaps.workspace import SETTINGS

ROOT = Path(__file__).parent.parent
CLASSES = ("airy", "crowded", "fibrous")
SHIFT_STAGES = ("shifts@raw", "shifts@enhance", "shifts@features")
TINY = {
    "data.source": "tiles",
    "split.val": 0.15,
    "features.size": 32,
    "models.capsnet.epochs": 15,
    "models.capsnet.filters": 8,
    "models.capsnet.batch_size": 8,
    # The tests' tolerances are those of float32, whatever the processor.
    **dict.fromkeys(
        (f"{each}.precision" for each in ("models.capsnet", "models.cnn", "backbone", "probe")),
        "float32",
    ),
    "models.cnn.epochs": 6,
    "models.cnn.filters": 16,
    "models.cnn.learning_rate": 0.003,
    "models.cnn.batch_size": 8,
    "probe.weights": "encoder",
    "probe.size": 48,
    "backbone.weights": "weights",
    "backbone.size": 48,
    "backbone.crop": 40,
    "backbone.epochs": 12,
    "backbone.batch_size": 8,
    "backbone.learning_rate": 0.01,
}
BACKBONE = {"models.backbone": {"architecture": "backbone", "stores": ["raw"], "uses": "backbone"}}
PROBE = {"models.probe": {"architecture": "probe", "stores": ["embedding"], "uses": "probe"}}


@cache
def tissue(kind, field):
    random = np.random.default_rng([CLASSES.index(kind), field])
    drawn = demo.draw_field(random, demo.CLASSES[kind])
    return np.rint(255 * drawn[40:104, 40:104].clip(0, 1)).astype(np.uint8)


def noise(seed, height=16, width=16):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def encoded(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else encoded(content))


def write_tiles(folder, fields=range(8), name="{kind}/secret{field}_{copy}.png"):
    """Two copies of each field, the second turned."""
    for kind in CLASSES:
        for field in fields:
            for copy in (0, 1):
                path = folder / name.format(kind=kind, field=field, copy=copy)
                put(path, np.rot90(tissue(kind, field), copy))


def write_weights(folder, name="resnet18", seed=0):
    """A small random network from `train/encoders.zip`. Another seed shuffles its weights."""
    with zipfile.ZipFile(ROOT / "tests/train/encoders.zip") as archive:
        for file in zipfile.Path(archive, f"{name}/").iterdir():
            put(folder / file.name, file.read_bytes())
    if seed:
        shuffle = np.random.default_rng(seed).permutation
        edit_weights(folder, lambda each: each | {"conv1.weight": shuffle(each["conv1.weight"])})


def edit_weights(folder, change):
    import_module("ml_dtypes")
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def write_preset(folder, family):
    """A small network with random weights, as KerasHub saves one."""
    start()
    import keras
    import keras_hub

    transformer = {"image_shape": (32, 32, 3), "patch_size": 8, "num_layers": 1, "num_heads": 2}
    transformer["hidden_dim"] = 16
    settings = {
        "ResNetBackbone": {
            "input_conv_filters": [64],
            "input_conv_kernel_sizes": [3],
            "stackwise_num_filters": [64, 8],
            "stackwise_num_blocks": [1, 1],
            "stackwise_num_strides": [1, 2],
            "block_type": "basic_block",
        },
        "ViTBackbone": transformer | {"mlp_dim": 16},
        "DINOV2Backbone": transformer
        | {"intermediate_dim": 16, "position_embedding_shape": (32, 32)},
        "VGGBackbone": {"stackwise_num_repeats": [1], "stackwise_num_filters": [4]},
    }
    keras.utils.set_random_seed(0)
    network = getattr(keras_hub.models, family)(**settings[family])
    network.save_to_preset(str(folder))
    return network


def set_params(folder, changes):
    """Edit the folder's params.yaml, starting from the defaults if it has none."""
    yaml, path = YAML(typ="safe"), folder / "params.yaml"
    values = yaml.load(path if path.exists() else ROOT / "params.yaml")
    for dotted, value in changes.items():
        *sections, key = dotted.split(".")
        section = values
        for name in sections:
            section = section[name]
        section[key] = value
    folder.mkdir(parents=True, exist_ok=True)
    yaml.dump(values, path)


def run(folder, *arguments, fails=False):
    """Run `histocaps` in this process. A failure must be a message and not a traceback."""
    with chdir(folder):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def stages(folder, *names):
    return "".join(run(folder, "pipeline", *name.split("@")) for name in names)


def copy_checkout(folder):
    """The files of a clone that the product needs."""
    skip = shutil.ignore_patterns("__pycache__")
    for name in ("histocaps", "pipeline", "train"):
        shutil.copytree(ROOT / name, folder / name, ignore=skip)
    for name in (*SETTINGS, "setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        put(folder / name, (ROOT / name).read_bytes())
    return folder


def commit_all(folder):
    shell(folder, "git", "init")
    for key, value in (("user.name", "test"), ("user.email", "test@localhost")):
        shell(folder, "git", "config", key, value)
    shell(folder, "git", "add", ".")
    shell(folder, "git", "commit", "-m", "Test")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def ran(output):
    """The stages that DVC ran."""
    return set(re.findall(r"Running stage '(.*)'", output))


def answers(message):
    """The settings on each line of advice, as a shell and then DVC's `-S` would read them."""
    parser, found = OverridesParser.create(), []
    for line in message.splitlines():
        if line.startswith("  -S "):
            overrides = parser.parse_overrides(shlex.split(line, comments=True)[1::2])
            found.append({each.key_or_group: each.value() for each in overrides})
    return found


def environment(**extra):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, **extra}


def spawn(folder, *command, env=None, **options):
    return subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=environment(**env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def shell(folder, *command, fails=False, **options):
    """Run a real process."""
    process = spawn(folder, *command, **options)
    output = process.communicate(timeout=900)[0]
    assert bool(process.returncode) == fails, output
    assert "Traceback" not in output, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.003)


@contextmanager
def cluster(folder):
    """A Dask scheduler on loopback: its address, and a function that starts a worker."""
    file = folder / "scheduler.json"
    with ExitStack() as stack:

        def serve(*arguments):
            local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
            process = spawn(folder, "dask", *arguments, *local, "--scheduler-file", file)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = serve("scheduler", "--port", "0")
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
        address = json.loads(file.read_text())["address"]
        yield address, lambda threads: serve("worker", "--no-nanny", "--nthreads", threads)


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def probabilities(row):
    return np.array([float(value) for key, value in row.items() if key.startswith("p_")])


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
