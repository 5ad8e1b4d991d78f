from dataclasses import replace

import numpy as np
import pytest
import torch

import fmpose
from fmpose.data import datasets, sample, sequences
from fmpose.models import checkpoints
from fmpose.models.base import build_model
from fmpose.models.default import DefaultConfig
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.regressor import RegressorConfig
from fmpose.models.temporal import TemporalConfig
from fmpose.models.training_config import TrainingConfig
from fmpose.training.frame_source import FrameSource
from fmpose.training.synthetic_frames import SyntheticFrames
from fmpose.training.synthetic_sequences import SyntheticSequences
from fmpose.training.trainer import Trainer, run_trainers, train_model
from fmpose.training.window_source import WindowSource
from fmpose.utils import devices

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

TRAINING = TrainingConfig(384 * 60, 384, 3e-3, validation_count=3)
CASES = {
    "paper": (PaperConfig(64), FrameSource("sample")),
    "random": (PaperConfig(64, cell_selection="random"), FrameSource("sample")),
    "diffpose": (DiffPoseConfig(64, 16, 1, 64), FrameSource("sample")),
    "regressor": (RegressorConfig(64), FrameSource("sample")),
    "temporal": (TemporalConfig(64, 27), WindowSource("sample", 8)),
    "default": (DefaultConfig(64, 64, 2), SyntheticFrames("sample")),
    "default_sequences": (DefaultConfig(64, 64, 2, temporal_blocks=2), SyntheticSequences("sample")),
}


def compute_mean_distance(first, second):
    return np.linalg.norm(first.hypotheses - second.hypotheses, axis=-1).mean()


def test_load_selects_cuda_by_default():
    assert fmpose.load().device.type == "cuda"


@pytest.mark.parametrize("model", ["default", "paper"])
def test_frames_agree_with_the_cpu(model):
    maps = datasets.frames("sample", "test").heatmaps(np.arange(4))
    results = (fmpose.load(model, device).from_heatmaps(maps, "mpii16") for device in ("cuda", "cpu"))
    assert compute_mean_distance(*results) < 1e-4


def test_sequences_agree_with_the_cpu():
    points = sequences.sequences(sample.clips(), seed=0)[0].keypoints[:200]
    results = (fmpose.load(device=device).from_keypoints(points, "h36m17", fps=50) for device in ("cuda", "cpu"))
    assert compute_mean_distance(*results) < 1e-4


@pytest.mark.parametrize("name", CASES)
def test_model_trains_on_cuda_and_its_checkpoint_loads_on_the_cpu(name, tmp_path):
    config, source = CASES[name]
    model = build_model(config).cuda()
    history = train_model(model, source.create_batches(model, 384, 0), TRAINING, validate=source.validate)
    assert history[-1]["loss"] < history[0]["loss"]
    checkpoints.save_model(model, tmp_path / "model.safetensors")
    loaded = checkpoints.load_model(tmp_path / "model.safetensors")
    torch.testing.assert_close(loaded.state_dict(), model.cpu().state_dict())


def test_concurrent_graphs_train_as_the_eager_loop_does():
    def create_trainer(seed, is_capturable):
        with devices.use_seed(seed):
            model = build_model(PaperConfig(64)).cuda()
        model.is_capturable = is_capturable
        batches = FrameSource("sample").create_batches(model, 384, seed)
        return Trainer(model, batches, replace(TRAINING, mixed_precision=False), seed)

    eager = [next(run_trainers([create_trainer(seed, False)])) for seed in range(3)]
    graphed = list(run_trainers([create_trainer(seed, True) for seed in range(3)]))
    losses = [[[row["loss"] for row in trainer.history] for trainer in trainers] for trainers in (graphed, eager)]
    np.testing.assert_allclose(*losses, rtol=1e-3)
