"""The adapter, with a mock of rtmlib's interface: its weights need the network."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fmpose.footage import video
from fmpose.footage.detectors import DETECTORS


class MockBodyWithFeet:
    def det_model(self, image):
        return np.zeros((2 if image[0, 0, 2] > 200 else 0, 4))  # two people in a red BGR image

    def pose_model(self, image, bboxes):
        count = max(len(bboxes), 1)
        return np.tile(np.arange(1.0, 53).reshape(26, 2), (count, 1, 1)), np.full((count, 26), 1.05)


@pytest.fixture
def path(tmp_path):
    images = [np.full((64, 64, 3), colour, np.uint8) for colour in [(255, 0, 0), (0, 0, 255)] * 3]
    video.write_video(tmp_path / "a.mp4", (video.Frame(image, None) for image in images), 10)
    return tmp_path / "a.mp4"


def test_rtmpose_gets_bgr_images_and_skips_frames_without_boxes(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rtmlib", SimpleNamespace(BodyWithFeet=MockBodyWithFeet))
    detections = DETECTORS["rtmpose"](path, None, False, 0.1, 0.5)
    assert detections.frame.tolist() == [1, 1, 3, 3] and detections.size == (64, 64)
    np.testing.assert_allclose(detections.time, [0.1, 0.2, 0.3, 0.4])
    np.testing.assert_array_equal(detections.peaks[0, 1, :3], [3, 4, 1])
    with pytest.raises(ValueError, match="no frames between start=5"):
        DETECTORS["rtmpose"](path, start=5)


def test_missing_rtmlib_names_the_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rtmlib", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[rtmpose\]"):
        DETECTORS["rtmpose"](path)
