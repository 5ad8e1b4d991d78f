from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import fmpose
from fmpose.data import sample
from fmpose.data.frames import simulate_frames
from fmpose.skeleton import H36M


def compute_error(poses, ground_truth):
    return np.linalg.norm(poses - ground_truth, axis=-1).mean()


@pytest.fixture(scope="module")
def rotations(views):
    rotation, _ = Rotation.align_vectors(*(view.truth.reshape(-1, 3) for view in views[::-1]))
    return np.stack([np.eye(3), rotation.as_matrix()]) @ Rotation.from_euler("x", 1).as_matrix()


@pytest.mark.parametrize(("model", "count"), [("default", 40), ("paper", 2)])
def test_fusion_of_frames_beats_averaging(model, count):
    views, lifter = [simulate_frames(sample.clips(), seed, every=5) for seed in (0, 1)], fmpose.load(model)
    lifter.model.config = replace(lifter.model.config, n_steps=min(lifter.model.config.n_steps, 4))
    results = [lifter.from_heatmaps(view.heatmaps(np.arange(count)), "mpii16", hypotheses=100) for view in views]
    rotations, ground_truth = np.stack([view.rotation[:count] for view in views]), views[0].poses[:count]
    fused = fmpose.fuse_views(results, rotations)
    average = (results[0].pose + results[1].pose @ rotations[1] @ rotations[0].mT) / 2
    assert compute_error(fused.pose, ground_truth) < compute_error(average, ground_truth)
    assert fused.spread.mean() < 0.8 * results[0].spread.mean()


def test_estimated_rotations_are_nearly_as_accurate_as_given_ones(view_results, views, rotations):
    fused = fmpose.fuse_views(view_results, rotations), fmpose.fuse_views(view_results)
    given, estimated, single = (compute_error(r.pose, views[0].truth[:200]) for r in (*fused, view_results[0]))
    assert estimated < given + 0.005 and given < 0.9 * single


def test_fusion_keeps_one_body_and_the_uncertainty_of_its_size(view_results, rotations):
    fused = fmpose.fuse_views(view_results, rotations)
    single, lengths = (np.linalg.norm(H36M.compute_bones(r.hypotheses), axis=-1) for r in (view_results[0], fused))
    assert lengths.std(0).max() < 1e-5
    assert lengths[0].sum(-1).std() > 0.6 * single[0].sum(-1).std()


@pytest.mark.parametrize("fps", [None, 50])
def test_frame_is_fused_from_the_views_that_have_it(pretrained, views, rotations, fps):
    keypoints = np.stack([view.keypoints[:40] for view in views])
    keypoints[0, :15] = keypoints[1, 10:15] = np.nan
    results = [pretrained.from_keypoints(x, "h36m17", hypotheses=4, fps=fps) for x in keypoints]
    fused = fmpose.fuse_views(results, rotations)
    assert np.flatnonzero(np.isnan(fused.hypotheses).any((1, 2, 3))).tolist() == list(range(10, 15))
    assert np.isfinite(fused.spread).all(1).tolist() == fused.is_valid.tolist()
    expected = results[1].pose[:10] @ rotations[1] @ rotations[0].T
    assert_allclose(fused.pose[:10], expected, atol=0.08 if fps else 1e-4)  # a sequence's body is fused over all frames


@pytest.mark.parametrize(
    ("rotations", "message"),
    [
        (np.eye(3), r"shape \(2, 3, 3\)"),
        ([np.eye(3), 2 * np.eye(3)], "orthonormal"),
        ([np.eye(3), -np.eye(3)], "determinant 1"),
        (np.full((2, 3, 3), np.nan), "finite"),
    ],
)
def test_fuse_views_rejects_invalid_rotations(view_results, rotations, message):
    with pytest.raises(ValueError, match=message):
        fmpose.fuse_views(view_results, rotations)


def test_fuse_views_rejects_results_of_different_lengths(view_results, frame_result):
    with pytest.raises(ValueError, match="equal shape"):
        fmpose.fuse_views([view_results[0], frame_result])


def test_rotation_estimation_requires_a_shared_frame(pretrained, views):
    keypoints = np.stack([view.keypoints[:2] for view in views])
    keypoints[0, 0] = keypoints[1, 1] = np.nan
    with pytest.raises(ValueError, match="no lifted frame in common"):
        fmpose.fuse_views([pretrained.from_keypoints(x, "h36m17", hypotheses=2) for x in keypoints])
