import json
import pickle
from dataclasses import asdict

import pytest
import torch
from safetensors.torch import save_file

import fmpose
from fmpose.models import checkpoints
from fmpose.models.default import DefaultConfig
from fmpose.models.detector_error_model import DetectorErrorConfig
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.regressor import RegressorConfig
from fmpose.models.temporal import TemporalConfig

CONFIGS = {
    "default": DefaultConfig(8, 8, 1, 8, 1, temporal_width=8, temporal_blocks=1, temperature=1.1),
    "detector_error": DetectorErrorConfig(8),
    "paper": PaperConfig(8, k=3, condition="skeleton"),
    "diffpose": DiffPoseConfig(8, 8, 1, 8),
    "regressor": RegressorConfig(8),
    "temporal": TemporalConfig(8, 9),
}


@pytest.fixture
def path(tmp_path, make_random_model):
    checkpoints.save_model(make_random_model(CONFIGS["default"]), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(("half", "tolerance"), [(False, 0), (True, 1e-3)])
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_saved_model_comes_back_with_its_configuration(kind, half, tolerance, make_random_model, path):
    model = make_random_model(CONFIGS[kind])
    checkpoints.save_model(model, path, half=half)
    loaded = checkpoints.load_model(path)
    assert loaded.config == model.config and not loaded.training
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=tolerance, atol=tolerance / 1000)


def test_loading_leaves_the_callers_random_state_alone(path):
    state = torch.get_rng_state()
    checkpoints.load_model(path)
    assert torch.equal(state, torch.get_rng_state())


def test_a_checkpoint_has_the_permissions_of_any_new_file(path):
    path.with_name("plain").touch()
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode


@pytest.mark.parametrize("length", [0, 5, 100, -1000, -1])
def test_a_truncated_checkpoint_says_so(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"model\.safetensors: expected a safetensors checkpoint; it is truncated"):
        fmpose.load(path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "no fmpose metadata"),
        ([1], "format 1 or 2, got None"),
        ({"format": 3}, "format 1 or 2, got 3"),
        ({"format": 1, "kind": "other", "config": {}}, "weights that fit"),
        ({"format": 1, "kind": "paper", "config": {"depth": 3}}, "weights that fit"),
        ({"format": 1, "kind": "paper", "config": {}}, "weights that fit"),
    ],
)
def test_another_kind_of_safetensors_file_says_what_was_expected(path, metadata, message):
    save_file({"x": torch.zeros(1)}, path, metadata and {"fmpose": json.dumps(metadata)})
    with pytest.raises(ValueError, match=message):
        fmpose.load(path)


def test_overwritten_tensors_fail_the_checksum(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1000] + bytes(1000))
    with pytest.raises(ValueError, match="checksum"):
        fmpose.load(path)


def test_a_pickle_is_not_run(path):
    class Trap:
        def __reduce__(self):
            return path.with_name("ran").touch, ()

    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError):
        fmpose.load(path)
    assert not path.with_name("ran").exists()


@pytest.mark.parametrize(
    ("kind", "option"),
    [(kind, name) for kind, config in CONFIGS.items() for name, value in asdict(config).items() if type(value) is int],
)
@pytest.mark.parametrize("size", [20_000, 10**12])
def test_an_absurd_size_is_refused_before_any_memory_is_spent_on_it(
    kind, option, size, make_random_model, path, monkeypatch
):
    tensors = make_random_model(CONFIGS[kind]).state_dict()
    checkpoints.write_tensors(path, tensors, {"kind": kind, "config": asdict(CONFIGS[kind]) | {option: size}})
    budget = [sum(tensor.numel() for tensor in tensors.values())]

    def initialise(weights, *args, **kwargs):
        budget[0] -= weights.numel()
        assert budget[0] >= 0, "more weights were made than the file holds"

    monkeypatch.setattr(torch.nn.init, "kaiming_uniform_", initialise)
    with pytest.raises(ValueError, match="fit the configuration stored with them"):
        checkpoints.load_model(path)


def test_a_full_disk_keeps_the_checkpoint_that_was_there(path, make_random_model, limit_file_size):
    before, model = path.read_bytes(), make_random_model(CONFIGS["paper"])
    with pytest.raises(OSError), limit_file_size(1000):
        checkpoints.save_model(model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
