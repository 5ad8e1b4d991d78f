"""BlazePose on real images. The model are fetched through pip on first use."""

import hashlib
import zipfile
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from fmpose import files
from fmpose import peaks as pk
from fmpose.footage import video
from fmpose.footage.detectors import DETECTORS, blazepose, roi_tracking, wheels
from fmpose.footage.tracking import track
from fmpose.skeleton import LAYOUTS, find_flip_indices

NAMES = LAYOUTS["mediapipe33"]
LIMBS = [11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]


@pytest.fixture(scope="module")
def walk():
    return [frame.image for frame in islice(video.read_frames(files.ASSETS / "demo.mp4"), 50)]


def detect_image(tmp_path, image):
    Image.fromarray(image).save(tmp_path / "a.bmp")
    return roi_tracking.detect_people(tmp_path / "a.bmp")


def get_video_path(name):
    path = files.get_data_directory() / "video" / name
    return path if path.exists() else pytest.skip(f"{name} is not in the data directory")


def test_standing_body_has_ordered_joints_and_plausible_covariances(tmp_path, walk):
    (peaks,) = detect_image(tmp_path, walk[14]).peaks
    heights = [peaks[NAMES.index(name), 1] for name in ("nose", "left_shoulder", "left_hip", "left_knee", "left_ankle")]
    assert heights == sorted(heights)
    deviation = np.sqrt(peaks[LIMBS][:, [3, 5]]) / (heights[-1] - heights[0])
    assert 0.01 < np.median(deviation) < 0.05


def test_detect_joints_is_rotation_equivariant(walk):
    angle = 0.6
    rotated = np.array(Image.fromarray(walk[14]).rotate(np.degrees(angle), Image.Resampling.BICUBIC, center=(550, 180)))
    c, s, centre = np.cos(angle), np.sin(angle), np.array([550, 180])
    model, rotation = blazepose.BlazePose(), np.array([[c, -s], [s, c]])
    roi = next(model.propose_rois(walk[14], centre, 344))
    upright = model.detect_joints(walk[14], roi).peaks[LIMBS, pk.POSITION]
    detections = model.detect_joints(rotated, (roi - centre) @ rotation + centre).peaks[LIMBS, pk.POSITION]
    assert np.median(np.linalg.norm(detections - ((upright - centre) @ rotation + centre), axis=-1)) < 2


def test_flipped_detection_equals_detection_on_the_mirrored_image(walk):
    model, flip = blazepose.BlazePose(), np.array([[-1, 0, walk[14].shape[1]], [0, 1, 0], [0, 0, 1]])
    roi = next(model.propose_rois(walk[14], np.array([550, 180]), 344))
    expected = model.detect_joints(walk[14][:, ::-1].copy(), roi * [-1, 1] + flip[:2, 2]).peaks
    actual = model.detect_joints(walk[14], roi, is_flipped=True).peaks
    np.testing.assert_allclose(
        actual[LIMBS, :6], pk.transform_peaks(expected, flip)[find_flip_indices(NAMES)][LIMBS, :6], atol=0.5
    )


def test_flip_averaging_improves_mirror_consistency(tmp_path, walk, monkeypatch):
    def compute_flip_distance(image):
        one, other = (detect_image(tmp_path, variant).peaks[0, :, :2] for variant in (image, image[:, ::-1]))
        other = other[find_flip_indices(NAMES)] * [-1, 1] + [image.shape[1], 0]
        return np.linalg.norm(one - other, axis=-1)[LIMBS]

    averaged = np.median([compute_flip_distance(image) for image in walk[14:46:8]])
    monkeypatch.setattr(roi_tracking, "average_flipped_detections", lambda peaks, *_: peaks)
    assert averaged < 0.7 * np.median([compute_flip_distance(image) for image in walk[14:46:8]])


def test_large_photo_gives_joints_in_its_own_pixels(tmp_path, walk):
    small = detect_image(tmp_path, walk[14]).peaks[0, LIMBS, :2]
    large = detect_image(tmp_path, np.array(Image.fromarray(walk[14]).resize((3200, 1376)))).peaks[0, LIMBS, :2]
    assert np.median(np.linalg.norm(large / 4 - small, axis=-1)) < 2


def test_joints_outside_the_image_are_missing(tmp_path, walk):
    (peaks,) = detect_image(tmp_path, walk[14][:190]).peaks
    assert np.isnan(peaks[25:]).all() and np.isfinite(peaks[[0, 11, 12], :2]).all()


def test_distant_peak_becomes_secondary_and_occluded_joint_scores_low():
    peaks = pk.convert_keypoints(np.array([[10, 10, 0.9], [30, 30, 0.9], [50, 50, 0.9]]))
    peaks = blazepose._merge_regression(peaks, np.array([[11, 10], [40, 30], [50, 50]]), np.array([1, 1, 0.02]))
    np.testing.assert_array_equal(peaks[:, :3], [[10, 10, 0.9], [40, 30, 0.3], [50, 50, 0.3]])
    np.testing.assert_array_equal(peaks[1, 6:], [30, 30, 0.9])


def test_two_people_are_each_detected_once(tmp_path, walk):
    detections = detect_image(tmp_path, np.hstack([walk[14][:, 400:], walk[14][:, 400:]]))
    assert np.abs(np.diff(detections.peaks[:, 23, 0])) == pytest.approx([400], abs=5)


def test_person_entering_between_searches_is_tracked_backwards(tmp_path, walk):
    empty = [walk[0][:, :400]] * 4
    images = [*empty, *(image[:, 400:] for image in walk[10:25]), *empty]
    video.write_video(tmp_path / "a.mp4", (video.Frame(np.ascontiguousarray(image), None) for image in images), 30)
    assert sorted(roi_tracking.detect_people(tmp_path / "a.mp4").frame) == list(range(4, 19))


def test_footage_without_people_raises(tmp_path, walk):
    with pytest.raises(ValueError, match=r"a\.bmp: nobody"):
        detect_image(tmp_path, walk[0][:, :500])


def test_empty_frames_have_no_false_positives(tmp_path):
    # The first visitor has left by frame 197, and the top of the next one's head shows from about frame 227.
    video.write_video(tmp_path / "a.mp4", islice(video.read_frames(get_video_path("one_by_one.mp4")), 180, 245), 10)
    detections = roi_tracking.detect_people(tmp_path / "a.mp4")
    detected_frames = set(detections.frame + 180)
    assert detected_frames >= {*range(180, 192), *range(234, 245)} and not detected_frames & set(range(200, 225))
    assert len(track(detections)) == 2


def test_subject_is_tracked_throughout_balance_cam2():
    subject = track(roi_tracking.detect_people(get_video_path("balance_cam2.mp4")))[0]
    assert len(subject.peaks) == 100 and subject.filled.mean() < 0.2
    assert np.abs(np.diff(subject.peaks[:, [23, 24], :2].mean(1), axis=0)).max() < 60  # pixels, of 1920


def test_heavy_model_detects_the_same_person_with_other_weights():
    if not (files.get_data_directory() / "pose_landmark_heavy.tflite").exists():
        pytest.skip("pose_landmark_heavy.tflite is not in the data directory")
    path = files.ASSETS / "demo.mp4"
    full, heavy = (DETECTORS[name](path, start=0.5, end=0.6).peaks for name in ("blazepose", "blazepose-heavy"))
    assert 0.1 < np.median(np.abs(full - heavy)[:, LIMBS, :2]) < 5


def test_models_in_the_data_directory_are_used_without_writing(tmp_path, monkeypatch):
    copies = [tmp_path / file.name for file in blazepose.fetch_model_files()]
    for copy in copies:
        copy.touch()
    monkeypatch.setenv("FMPOSE_DATA", str(tmp_path))
    monkeypatch.setenv("FMPOSE_CACHE", str(tmp_path / "cache"))
    assert blazepose.fetch_model_files() == copies and not (tmp_path / "cache").exists()


@pytest.mark.parametrize("content", [b"weights", b"other weights"])
def test_extract_members_verifies_the_checksum(tmp_path, monkeypatch, content):
    with zipfile.ZipFile(tmp_path / "toy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy/net.bin", content)
        wheel.writestr("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
        wheel.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    members = {"toy/net.bin": hashlib.sha256(b"weights").hexdigest()}
    if content == b"weights":
        wheels.extract_members("toy==1", members, tmp_path)
        assert (tmp_path / "net.bin").read_bytes() == content
    else:
        with pytest.raises(OSError, match="checksum"):
            wheels.extract_members("toy==1", members, tmp_path)
        assert not (tmp_path / "net.bin").exists()
