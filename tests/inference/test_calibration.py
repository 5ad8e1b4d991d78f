from dataclasses import replace

import numpy as np

import fmpose
from fmpose.inference import calibration


def make_knee_motion(degrees):
    """Return poses `(..., 17, 3)` whose knees are both flexed by `degrees` `(...)`."""
    poses, angle = np.zeros((*degrees.shape, 17, 3)), np.radians(degrees)[..., None]
    poses[..., [2, 5], 1], poses[..., [3, 6], 1], poses[..., [3, 6], 2] = 1, 1 + np.cos(angle), np.sin(angle)
    return poses


def test_check_knee_intervals_separates_the_range_from_the_mean():
    wave = np.sin(np.linspace(0, 2 * np.pi, 50))
    hypotheses = make_knee_motion(np.linspace(50, 60, 21) + np.outer(wave, np.linspace(20, 30, 21)))
    shifted, amplified = (
        calibration.check_knee_intervals(hypotheses, make_knee_motion(x)) for x in (70 + 25 * wave, 55 + 40 * wave)
    )
    assert shifted.all().to_dict() == {"range_of_motion": True, "mean_angle": False, "peak_speed": True}
    assert amplified.any().to_dict() == {"range_of_motion": False, "mean_angle": True, "peak_speed": False}


def test_fit_motion_noise_selects_the_candidate_nearest_to_nominal_coverage(views, monkeypatch):
    model, video = fmpose.load().model, replace(views[0], keypoints=views[0].keypoints[:20], truth=views[0].truth[:20])
    check_knee_intervals = calibration.check_knee_intervals

    def check_candidate(hypotheses, ground_truth):
        is_expected = (model.config.correlation_time, model.config.motion_gain_std) == (0.75, 1.3)
        return check_knee_intervals(hypotheses, ground_truth) & False | is_expected

    monkeypatch.setattr(calibration, "check_knee_intervals", check_candidate)
    assert len(calibration.fit_motion_noise(model, [video], hypotheses=3)) == 4
    assert (model.config.correlation_time, model.config.motion_gain_std) == (0.75, 1.3)
