"""Writes `encoders.zip`: small random networks, and what timm and transformers make of one image.

It needs torch, timm and transformers, which the project does not depend on:

    python tests/train/encoders_reference.py
"""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked

SIZE = 48  # The networks are made for 32 px, so their positions are resized too.
SMALL = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 2, "mlp_ratio": 2}
SCALED = {"init_values": 1e-5}
GATED = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}  # Users pass these in code.
TIMM = {
    "lunit": ("vit_small_patch16_224", SMALL, {}),
    "kaiko": ("vit_base_patch16_224", SMALL | {"qkv_bias": False}, {}),
    "uni": ("vit_large_patch16_224", SMALL | SCALED | {"embed_dim": 32}, {}),
    "virchow": ("vit_huge_patch14_224", SMALL | SCALED | {"embed_dim": 32}, GATED),
    "virchow2": (
        "vit_huge_patch14_224",
        SMALL | SCALED | {"embed_dim": 32, "reg_tokens": 4},
        GATED,
    ),
    "h-optimus": ("vit_giant_patch14_reg4_dinov2", SMALL | {"num_heads": 3}, {}),
    "dinov2-timm": ("vit_small_patch14_dinov2", SMALL, {}),
}
HUB = {"image_size": 32, "patch_size": 8, "hidden_size": 24, "num_hidden_layers": 2}
HUB["num_attention_heads"] = 3
VIT = HUB | {"intermediate_size": 32, "layer_norm_eps": 0.01}
TRANSFORMERS = {
    "phikon": ("ViTModel", "ViTConfig", VIT),
    "vit-classifier": ("ViTForImageClassification", "ViTConfig", VIT),
    "dinov2": ("Dinov2Model", "Dinov2Config", HUB | {"mlp_ratio": 2}),
    "dinov2-swiglu": (
        "Dinov2Model",
        "Dinov2Config",
        HUB | {"mlp_ratio": 2, "use_swiglu_ffn": True},
    ),
    "dinov2-registers": (
        "Dinov2WithRegistersModel",
        "Dinov2WithRegistersConfig",
        HUB | {"mlp_ratio": 2},
    ),
}
RESNETS = {"resnet18": timm.models.resnet.BasicBlock, "resnet50": timm.models.resnet.Bottleneck}
MEAN, DEVIATION = [0.7, 0.58, 0.7], [0.21, 0.23, 0.18]


def randomised(model):
    """Every weight far from its default, and exact in bfloat16."""
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            fan_in = weight[0].numel() if "weight" in name and weight.ndim > 1 else 4
            values = torch.randn(weight.shape) / fan_in**0.5
            is_gain = "running_var" in name or ("weight" in name and weight.ndim == 1)
            weight.copy_((values.abs() + 0.5 if is_gain else values).bfloat16())
    return model.eval()


def save_timm(folder, model, config):
    folder.mkdir()
    scale = {"pretrained_cfg": {"mean": MEAN, "std": DEVIATION}}
    (folder / "config.json").write_text(json.dumps(config | scale))
    halved = {
        name: each.bfloat16() if each.is_floating_point() else each
        for name, each in model.state_dict().items()
    }
    save_file(halved, folder / "model.safetensors")


def write(root):
    torch.manual_seed(0)
    image = np.random.default_rng(0).integers(0, 256, (1, SIZE, SIZE, 3), np.uint8)
    pixels = torch.tensor((image / 255 - MEAN) / DEVIATION).float().permute(0, 3, 1, 2)
    expected = {"image": image}

    def record(name, outputs, prefix):
        means = [each[:, prefix:].mean(1) for each in outputs]
        expected[name] = torch.cat([*means, outputs[-1][:, 0]], 1).numpy()

    for name, (architecture, arguments, in_code) in TIMM.items():
        model = timm.create_model(
            architecture, num_classes=2, dynamic_img_size=True, **arguments, **in_code
        )
        save_timm(
            root / name, randomised(model), {"architecture": architecture, "model_args": arguments}
        )
        blocks = model.get_intermediate_layers(pixels, 2, return_prefix_tokens=True, norm=True)
        outputs = [torch.cat([prefix, patches], 1) for patches, prefix in blocks]
        record(name, outputs, model.num_prefix_tokens)
    for name, (kind, config, arguments) in TRANSFORMERS.items():
        model = randomised(getattr(transformers, kind)(getattr(transformers, config)(**arguments)))
        options = {"interpolate_pos_encoding": True} if config == "ViTConfig" else {}
        states = model.base_model(pixels, output_hidden_states=True, **options)
        outputs = [model.base_model.layernorm(states.hidden_states[1]), states.last_hidden_state]
        record(name, outputs, 1 + getattr(model.config, "num_register_tokens", 0))
        model.bfloat16().save_pretrained(root / name)
        scale = {"image_mean": MEAN, "image_std": DEVIATION}
        (root / name / "preprocessor_config.json").write_text(json.dumps(scale))
    for name, block in RESNETS.items():
        model = timm.models.ResNet(block, (1, 2, 1, 1), num_classes=2, channels=(4, 4, 6, 8))
        save_timm(root / name, randomised(model), {"architecture": name})
        stages = model.forward_intermediates(pixels, 4, intermediates_only=True)
        pooled = [[each.mean((2, 3)), each.std((2, 3), correction=0)] for each in stages]
        expected[name] = torch.cat([part for each in pooled for part in each][:-1], 1).numpy()
    np.savez(root / "expected.npz", **expected)
    versions = {name: version(name) for name in ("torch", "timm", "transformers")}
    (root / "versions.json").write_text(json.dumps(versions))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        write(Path(scratch))
        shutil.make_archive(str(Path(__file__).with_name("encoders")), "zip", scratch)
