import json

import numpy as np
import pytest

from fmpose import camera
from fmpose import peaks as pk
from fmpose.data import sample
from fmpose.experiments import real_data
from fmpose.experiments.real_data import LIMB_JOINTS
from fmpose.footage.detections import Detections

POSES = sample.clips()[0].positions[:30].astype(float)


def test_score_limbs_is_relative_to_the_hips_and_skips_frames_without_a_reference():
    reference = POSES[:4, LIMB_JOINTS]
    limbs = reference + 5
    limbs[:, 8, 2] += 0.12  # one wrist of the 12 joints
    reference[0] = np.nan
    scores = real_data.score_limbs(limbs, reference, np.full((4, 17), 0.1))
    columns = ["mpjpe", "depth", "image_plane", "knee", "within_spread"]
    np.testing.assert_allclose(scores[columns], [[10, 10, 0, 0, 100 * 11 / 12]] * 3, atol=1e-6)
    assert real_data.score_limbs(limbs, reference)["within_spread"].isna().all()


def test_knee_flexion_is_zero_for_a_straight_leg():
    limbs = np.zeros((12, 3))
    limbs[:6] = [[0, 0, 0], [0, 1, 0], [0, 2, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]]
    assert real_data.compute_knee_flexion(limbs) == pytest.approx([0, 90])


def test_opencap_reference_is_synchronised_and_rotated_to_the_camera(tmp_path, monkeypatch):
    rotation = camera.make_orbit_rotation(*np.array([40.0, 10, 0]))
    origins = POSES[:, [*LIMB_JOINTS, 3, 3, 6, 6]].swapaxes(0, 1).tolist()
    names = real_data._BODIES + real_data._FOOT_BODIES
    bodies = {name: {"translation": rows} for name, rows in zip(names, origins, strict=True)}
    (tmp_path / "opencap").mkdir()
    (tmp_path / "opencap" / "squat.mp4").touch()
    for stem in ("mocap", "wham", "mono"):
        motion = {"time": (np.arange(30) / 60).tolist(), "bodies": bodies}
        (tmp_path / "opencap" / f"squat_{stem}.json").write_text(json.dumps(motion))
    expected = camera.rotate_points(POSES, rotation)
    intrinsics = camera.make_intrinsics(914, (360, 640))
    peaks = pk.convert_keypoints(camera.project_points(expected - expected[0, 0] + [0, 0, 4], intrinsics))
    detections = Detections(np.arange(1, 31), peaks, np.zeros(30, int), "h36m17", 31, size=(720, 1280))
    monkeypatch.setattr(real_data, "DETECTORS", {"blazepose": lambda path: detections})
    monkeypatch.setenv("FMPOSE_DATA", str(tmp_path))
    clip = real_data.load_opencap_clip("squat")
    assert np.isnan(clip.reference[0]).all()  # the squat's video starts one frame before its markers
    np.testing.assert_allclose(clip.reference[1:], expected[:, LIMB_JOINTS], atol=1e-4)
