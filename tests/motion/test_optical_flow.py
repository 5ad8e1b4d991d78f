import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fmpose.motion.optical_flow import colourise_flow, dis, flownet2

NOISE = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
FIRST = cv2.resize(NOISE, (150, 100), interpolation=cv2.INTER_CUBIC)
SECOND = np.roll(FIRST, (-2, 3), axis=(0, 1))  # three pixels right, two up


@pytest.mark.parametrize("finest", [0, 2])
def test_dis_recovers_a_known_shift_in_xy_order(finest):
    assert_allclose(np.median(dis(finest)(FIRST, SECOND), axis=(0, 1)), [3, -2], atol=0.2)


def test_colourise_flow_maps_zero_to_white_and_positive_x_to_red():
    assert_allclose(
        colourise_flow(np.array([[[0.0, 0], [2, 0]]]), max_magnitude=2)[0], [[1, 1, 1], [1, 0, 0]], atol=1e-6
    )


@pytest.mark.extras
def test_flownet2_output_depends_on_the_images():
    pytest.importorskip("ptlflow")
    estimate = flownet2(weights=None)
    flow = estimate(FIRST, SECOND)
    assert flow.shape == (100, 150, 2) and np.isfinite(flow).all()
    assert not np.array_equal(flow, estimate(FIRST, FIRST))
