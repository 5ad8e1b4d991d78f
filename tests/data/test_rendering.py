import cv2
import numpy as np
import pytest

from fmpose.data import sample
from fmpose.data.rendering import Scene
from fmpose.data.sequences import sequences

SEQUENCE = sequences(sample.clips()[:1], 0)[0]


@pytest.mark.parametrize("options", [{}, {"moving_camera": True}, {"distractor": True}], ids=str)
def test_ground_truth_flow_warps_next_frame_onto_first(options):
    scene = Scene(SEQUENCE, height=288, **options)
    first, second, (flow, _) = scene.image(250), scene.image(252), scene.compute_flow(250, 252)
    pixels = np.dstack(np.indices(flow.shape[:2], np.float32)[::-1])
    moving = np.abs(flow).max(-1) > 1
    warped = cv2.remap(second, pixels + flow, None, cv2.INTER_LINEAR)
    assert np.median(cv2.absdiff(warped, first)[moving]) < np.median(cv2.absdiff(second, first)[moving]) / 3


def test_fixed_camera_has_zero_background_flow():
    flow, body = Scene(SEQUENCE).compute_flow(250, 252)
    assert np.abs(flow[~body]).max() < 1e-6 < np.abs(flow[body]).mean()


def test_keypoints_lie_inside_body_mask():
    scene = Scene(SEQUENCE, zoom=0.8, moving_camera=True)
    x, y = scene.points[250].round().astype(int).T
    assert scene.compute_flow(250, 251)[1][y, x].mean() > 0.7
