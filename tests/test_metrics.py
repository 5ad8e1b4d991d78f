"""The metrics against SciPy, and against loops that follow their published definitions."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from fmpose import metrics

FOURTEEN = [joint for joint in range(17) if joint not in (0, 7, 9)]


def poses(seed, *shape, deviation=0.3):
    values = deviation * np.random.default_rng(seed).standard_normal((*shape, 17, 3))
    return torch.from_numpy(values - values[..., :1, :])


def scipy_errors(pose, truth):
    pose, truth = (x.numpy() - x.numpy().mean(0) for x in (pose.double(), truth.double()))
    turned = Rotation.align_vectors(truth, pose)[0].apply(pose)
    return np.linalg.norm(turned * (turned * truth).sum() / (turned**2).sum() - truth, axis=-1)


def distances_mm(pose, truth):
    return [1000 * float(np.linalg.norm(p - t)) for p, t in zip(pose.numpy(), truth.numpy(), strict=True)]


def loop_pck(pose, truth, threshold_mm=150, joints=FOURTEEN):
    errors = distances_mm(pose, truth)
    return sum(errors[joint] < threshold_mm for joint in joints) / len(joints)


def loop_cps(hypotheses, truth):
    worst = [1000 * np.delete(scipy_errors(pose, truth), 7).max() for pose in hypotheses]
    passed = [any(error < threshold for error in worst) for threshold in range(1, 301)]
    return sum((passed[i] + passed[i + 1]) / 2 for i in range(299)) / 1000


def loop_n_mpjpe(pose, truth):
    return np.mean(distances_mm(pose * (pose * truth).sum() / (pose * pose).sum(), truth)) / 1000


def loop_ece(hypotheses, truth):
    levels, covered = np.linspace(0, 1, 21), np.zeros((len(truth), 16, 21))
    for frame, joint in np.ndindex(len(truth), 16):
        drawn = hypotheses[frame, :, joint + 1].numpy()
        centre = np.median(drawn, axis=0)
        radii = np.quantile(np.linalg.norm(drawn - centre, axis=-1), levels)
        covered[frame, joint] = np.linalg.norm(truth[frame, joint + 1].numpy() - centre) < radii
    return np.abs(np.median(covered.mean(0), axis=0) - levels).mean()


def test_mpjpe_counts_the_pelvis():
    truth = poses(0)
    moved = truth + torch.tensor([0.03, 0.0, 0.04])
    moved[0] = 0
    assert metrics.compute_mpjpe(moved, truth) == pytest.approx(0.05 * 16 / 17)


def test_mpjve_is_the_error_in_metres_per_frame():
    truth = poses(0, 5)
    drifting = truth + 1 + torch.arange(5.0).double()[:, None, None] * torch.tensor([0.003, 0.004, 0])
    assert_allclose(metrics.compute_mpjve(drifting, truth), [0.005] * 4, rtol=1e-6)


FLAT, LINE, MIRROR = torch.tensor([1, 1, 0]), torch.tensor([1, 0, 0]), torch.tensor([-1, 1, 1])
PAIRS = {
    "unrelated": (poses(1, 20), poses(2, 20)),
    "close": (poses(1, 20) + poses(2, 20, deviation=0.02), poses(1, 20)),
    "identical": (poses(1, 20), poses(1, 20)),
    "mirrored": (poses(1, 20) * MIRROR, poses(1, 20)),
    "half a turn": (poses(1, 20) * torch.tensor([-1, -1, 1]), poses(1, 20)),
    "flat": (poses(1, 20) * FLAT, poses(2, 20)),
    "flat and mirrored": (poses(1, 20) * FLAT * MIRROR, poses(1, 20) * FLAT),
    "collinear": (poses(1, 20) * LINE, poses(2, 20)),
    "both collinear": (poses(1, 20) * LINE, poses(2, 20) * LINE.flip(0)),
}


@pytest.mark.filterwarnings("ignore:Optimal rotation is not uniquely")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", PAIRS)
def test_aligned_errors_agree_with_scipys_rotations(kind, dtype):
    pose, truth = PAIRS[kind]
    expected = [scipy_errors(*pair) for pair in zip(pose, truth, strict=True)]
    assert_allclose(metrics.compute_aligned_errors(pose.to(dtype), truth.to(dtype)), expected, atol=2e-5)


def test_a_pose_shrunk_to_a_point_aligns_to_the_truths_centre():
    truth = poses(0)
    assert_allclose(
        metrics.compute_aligned_errors(torch.zeros_like(truth), truth), (truth - truth.mean(0)).norm(dim=-1)
    )


@pytest.mark.parametrize("seed", range(5))
def test_aligned_error_ignores_rotation_scale_and_shift(seed):
    rng, pose, truth = np.random.default_rng(seed), poses(seed, 50), poses(seed + 9, 50)
    turns = Rotation.from_quat(rng.standard_normal((50, 4))).as_matrix()
    moved = pose.numpy() @ turns * 10 ** rng.uniform(-3, 3, (50, 1, 1)) + rng.normal(0, 5, (50, 1, 3))
    assert_allclose(
        metrics.compute_p_mpjpe(torch.from_numpy(moved), truth), metrics.compute_p_mpjpe(pose, truth), atol=1e-5
    )


def test_aligned_error_does_not_ignore_mirroring():
    assert metrics.compute_p_mpjpe(*PAIRS["mirrored"]).min() > 0.1


def test_a_pose_that_is_not_finite_spoils_no_other():
    pose, truth = poses(1, 3), poses(2, 3)
    expected = metrics.compute_p_mpjpe(pose, truth)
    pose[1] = expected[1] = torch.nan
    assert_allclose(metrics.compute_p_mpjpe(pose, truth), expected)


@pytest.mark.parametrize("deviation", [0.0001, 0.03, 0.08, 0.3])
def test_each_metric_picks_its_own_best_whole_pose(deviation):
    truth = poses(0, 4)
    hypotheses = truth[:, None] + poses(1, 4, 6, deviation=deviation)
    expected = [
        {
            "mpjpe": min(np.mean(distances_mm(pose, true)) for pose in drawn) / 1000,
            "p_mpjpe": min(scipy_errors(pose, true).mean() for pose in drawn),
            "n_mpjpe": min(loop_n_mpjpe(pose, true) for pose in drawn),
            "pck": max(loop_pck(pose, true) for pose in drawn),
            "pck17": max(loop_pck(pose, true, joints=range(17)) for pose in drawn),
            "auc": max(np.mean([loop_pck(pose, true, mm) for mm in range(0, 151, 5)]) for pose in drawn),
            "cps": loop_cps(drawn, true),
        }
        for drawn, true in zip(hypotheses, truth, strict=True)
    ]
    found = dict.__or__(*metrics.compute_best_metrics(hypotheses, truth))
    for name in expected[0]:
        assert_allclose(found[name], [frame[name] for frame in expected], atol=1e-6, err_msg=name)


def test_an_error_of_exactly_150_mm_fails_pck():
    assert metrics.compute_pck(torch.tensor([[0.15] * 17, [0.1499] * 17], dtype=torch.float64)).tolist() == [0, 1]


@pytest.mark.parametrize("width", [0.5, 1, 2])
@pytest.mark.parametrize(("count", "tolerance"), [(21, 1e-9), (200, 0.005)])  # an even count's median is the lower one
def test_ece_agrees_with_a_plain_loop(width, count, tolerance):
    hypotheses, truth = width * poses(0, 20, count), poses(1, 20)
    found = metrics.compute_ece(metrics.compute_quantile_levels(hypotheses, truth))
    assert found == pytest.approx(loop_ece(hypotheses, truth), abs=tolerance)


def test_a_collapsed_sampler_scores_an_ece_of_one_half():
    assert metrics.compute_ece(
        metrics.compute_quantile_levels(poses(0, 50, 1).expand(-1, 200, -1, -1), poses(1, 50))
    ) == pytest.approx(0.5)


def test_a_sampler_of_the_truths_own_distribution_scores_an_ece_near_zero():
    assert metrics.compute_ece(metrics.compute_quantile_levels(poses(0, 500, 100), poses(1, 500))) < 0.02


def test_an_overconfident_sampler_covers_less_than_it_claims():
    coverage = metrics.compute_coverage(metrics.compute_quantile_levels(0.5 * poses(0, 100, 50), poses(1, 100)))
    assert (coverage[1:] < metrics.LEVELS[1:]).all()


def test_poses_of_different_skeletons_are_refused():
    with pytest.raises(ValueError, match=r"\(16, 3\) and \(17, 3\)"):
        metrics.compute_mpjpe(poses(0)[1:], poses(0))


def test_energy_score_is_lowest_for_the_true_spread():
    generator = torch.Generator().manual_seed(0)
    ground_truth, noise = (
        torch.randn(2000, 17, 3, generator=generator),
        torch.randn(2000, 20, 17, 3, generator=generator),
    )
    scores = [metrics.compute_energy_score(scale * noise, ground_truth).mean() for scale in (0.8, 1, 1.25)]
    assert scores[1] < min(scores[0], scores[2])
    assert scores[1] == pytest.approx(2 / np.sqrt(np.pi), rel=0.01)  # half the mean distance of two standard normals
