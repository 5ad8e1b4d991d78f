import numpy as np
import pytest
import torch

from fmpose import camera
from fmpose import peaks as pk
from fmpose.models.base import build_model
from fmpose.models.default import DefaultConfig
from fmpose.models.training_config import TrainingConfig
from fmpose.skeleton import INPUT_JOINTS, LEFT, RIGHT
from fmpose.training.synthetic_frames import SyntheticFrames, build_batch
from fmpose.training.synthetic_sequences import SyntheticSequences
from fmpose.training.trainer import train_model

SOURCES = pytest.mark.parametrize(
    "source", [SyntheticFrames("sample"), SyntheticSequences("sample")], ids=["frames", "sequences"]
)


def sample_batch(source, seed=0):
    return source.create_batches(None, 1920, 0)(0, np.random.default_rng(seed))


@SOURCES
def test_batch_depends_only_on_its_generator(source):
    torch.testing.assert_close(sample_batch(source), sample_batch(source), rtol=0, atol=0)
    assert not torch.equal(sample_batch(source)["features"], sample_batch(source, 1)["features"])


@SOURCES
def test_features_are_a_projection_of_the_target(source):
    batch = sample_batch(source)
    x, poses = batch["features"].flatten(0, -2).numpy(), batch["poses"].flatten(0, -3).numpy()
    x = x[:, : 3 * len(INPUT_JOINTS)].reshape(-1, 3, len(INPUT_JOINTS)).swapaxes(1, 2)[:, list(LEFT + RIGHT)]
    is_complete = ~x[..., 2].any(1)
    observed, target = (
        p[is_complete] - p[is_complete].mean(1, keepdims=True) for p in (x[..., :2], poses[:, list(LEFT + RIGHT), :2])
    )
    cosine = (
        (observed * target).sum((1, 2)) / np.linalg.norm(observed, axis=(1, 2)) / np.linalg.norm(target, axis=(1, 2))
    )
    assert np.median(cosine) > 0.985
    assert np.quantile(cosine, 0.02) > 0.8


def test_some_frames_have_no_legs():
    missing = sample_batch(SyntheticFrames("sample"))["features"][:, 2 * len(INPUT_JOINTS) : 3 * len(INPUT_JOINTS)]
    assert 0.02 < missing[:, [2, 3, 5, 6]].all(1).float().mean() < 0.15


def test_sequences_train_only_the_temporal_encoder():
    model = build_model(DefaultConfig(16, 16, 1, 16, temporal_width=16, temporal_blocks=2))
    before = {name: weights.clone() for name, weights in model.state_dict().items()}
    train_model(
        model,
        SyntheticSequences("sample").create_batches(model, 192, 0),
        TrainingConfig(192 * 6, 192, 1e-2, validation_count=1),
    )
    changed = {name for name, weights in model.state_dict().items() if not torch.equal(weights, before[name])}
    assert changed == {name for name in before if name.startswith("temporal_encoder.")}


def test_randomized_target_is_rectified_with_or_without_intrinsics():
    pose = np.random.default_rng(0).normal(0, 0.05, (len(INPUT_JOINTS), 3))
    off_axis = camera.rotate_points(pose + np.array([0, 0, 4]), camera.make_axis_rotation(1, np.array(0.5)))
    peaks = pk.convert_keypoints(camera.project_points(np.tile(off_axis, (3, 1, 1))))
    poses = np.tile(off_axis[:17] - off_axis[0], (3, 1, 1))
    x, target, _ = build_batch(peaks, poses.copy(), np.array([True, False, False]), np.array([True, True, False]))
    np.testing.assert_allclose(target, [pose[:17] - pose[0]] * 2 + [poses[2]], atol=2e-3)
    assert np.array_equal(x[1], x[2]) and np.abs(x[0] - x[1])[: len(INPUT_JOINTS)].max() > 0.05
