import numpy as np
import pytest

from fmpose.data import licensed

WRITERS = {
    "official": lambda fixtures, root: fixtures.write_h36m(root),
    "h36m-fetch": lambda fixtures, root: fixtures.write_h36m(root / "extracted", prefix="Poses_"),
    "VideoPose3D": lambda fixtures, root: fixtures.write_archives(root),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_sequences_return_known_walk(data_directory, fixtures, write):
    write(fixtures, data_directory / "h36m")
    sequence, positions = licensed.sequences("test")[1], fixtures.make_walk(fixtures.JOINTS, fixtures.FRAMES)
    assert (sequence.name, sequence.fps) == ("S5 Posing.55011271", 50)
    np.testing.assert_allclose(sequence.truth + sequence.pelvis[:, None], positions, atol=1e-4)
    np.testing.assert_allclose(sequence.truth[3], fixtures.POSE, atol=1e-4)
    np.testing.assert_allclose(sequence.keypoints[..., :2], fixtures.project_points(positions, "55011271"), atol=1e-3)
    np.testing.assert_array_equal(sequence.intrinsics, [[1149.68, 0, 508.85], [0, 1147.59, 508.06], [0, 0, 1]])


@pytest.mark.parametrize(
    ("split", "takes"),
    [
        ("train", {"S1 Photo 1", "S6 Eating 2", "S7 Sitting", "S8 WalkTogether 1"}),
        ("validation", {"S8 Walking"}),
        ("test", {"S5 Posing"}),
    ],
)
def test_splits_are_disjoint_and_s5_is_test_only(data_directory, fixtures, split, takes):
    fixtures.write_h36m(data_directory / "h36m")
    assert {sequence.name.partition(".")[0] for sequence in licensed.sequences(split)} == takes


def test_detections_are_truncated_to_pose_count(data_directory, fixtures):
    fixtures.write_archives(data_directory / "h36m")
    truth, detected = (licensed.sequences("test", keypoints)[2] for keypoints in ("gt", "cpn_ft_h36m_dbb"))
    np.testing.assert_allclose(detected.keypoints[..., :2], truth.keypoints[..., :2] + 1)


def test_missing_subject_error_names_directory(data_directory):
    with pytest.raises(FileNotFoundError, match=rf"S5/MyPoseFeatures.*vision.imar.ro.*{data_directory / 'h36m'}"):
        licensed.sequences("test")


@pytest.mark.parametrize("byte_count", [0, 600, 3000])
def test_truncated_cdf_error_names_file(data_directory, fixtures, byte_count):
    fixtures.write_h36m(data_directory / "h36m")
    path = data_directory / "h36m/S5/MyPoseFeatures/D2_Positions/Posing.54138969.cdf"
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises((ValueError, OSError), match=r"Posing\.54138969\.cdf"):
        licensed.sequences("test")
