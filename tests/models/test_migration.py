"""`format_1.json` holds what version 0.1 gave for tiny models: configs, tensor shapes, and a sampled hypothesis."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import fmpose
from fmpose.data import datasets
from fmpose.models import checkpoints

RELEASED = json.loads(Path(__file__).with_name("format_1.json").read_bytes())


def write_format_1(kind, path):
    tensors = {
        name: torch.tensor(np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.1, shape)).float()
        for name, shape in RELEASED[kind]["shapes"].items()
    }
    save_file(tensors, path, {"fmpose": json.dumps({"format": 1, "kind": kind, "config": RELEASED[kind]["config"]})})
    return tensors


@pytest.mark.parametrize("kind", RELEASED)
def test_format_1_loads_every_weight_and_config_value(kind, tmp_path):
    tensors = write_format_1(kind, tmp_path / "model.safetensors")
    model = checkpoints.load_model(tmp_path / "model.safetensors")
    stored, loaded = (
        sorted(x.sum().item() for x in state.values() if x.ndim) for state in (tensors, model.state_dict())
    )
    assert loaded == pytest.approx(stored)
    assert set(RELEASED[kind]["config"].values()) <= set(vars(model.config).values())


@pytest.mark.parametrize("kind", ["default", "paper"])
def test_format_1_samples_the_released_pose(kind, tmp_path):
    write_format_1(kind, tmp_path / "model.safetensors")
    maps = datasets.frames("sample", "test").heatmaps(np.arange(1))
    result = fmpose.load(tmp_path / "model.safetensors", "cpu").from_heatmaps(maps, "mpii16", hypotheses=2)
    np.testing.assert_allclose(result.hypotheses[0, 1], RELEASED[kind]["hypothesis"], atol=1e-5)
