import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmpose import skeleton
from fmpose.skeleton import JOINTS, LAYOUTS

POSES = np.random.default_rng(0).standard_normal((4, 5, 17, 3))
# Left shoulder, right wrist, left hip and right ankle, as each format's own documentation numbers them.
PUBLISHED = {
    "h36m17": (11, 16, 4, 3),
    "mpii16": (13, 10, 3, 0),
    "coco17": (5, 10, 11, 16),
    "openpose18": (5, 4, 11, 10),
    "body25": (5, 4, 12, 11),
    "halpe26": (5, 10, 11, 16),
    "mediapipe33": (11, 16, 23, 28),
    "body25b": (5, 10, 11, 16),
    "h36m21": (11, 16, 4, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_has_its_published_order(layout):
    names = skeleton.get_layout_names(layout)
    assert len(set(names)) == len(names) == int(layout.removesuffix("b")[-2:])
    assert tuple(map(names.index, ("left_shoulder", "right_wrist", "left_hip", "right_ankle"))) == PUBLISHED[layout]


def test_find_flip_indices_pairs_left_and_right():
    assert skeleton.find_flip_indices(JOINTS) == [0, 4, 5, 6, 1, 2, 3, 7, 8, 9, 10, 14, 15, 16, 11, 12, 13]


def test_accumulate_bones_inverts_compute_bones():
    assert_allclose(
        skeleton.H36M.accumulate_bones(skeleton.H36M.compute_bones(POSES)), POSES - POSES[..., :1, :], atol=1e-12
    )


def test_mirror_poses_reflects_and_exchanges_sides():
    assert_array_equal(skeleton.H36M.mirror_poses(POSES)[..., 13, :], POSES[..., 16, :] * [-1, 1, 1])


def test_mirror_poses_is_an_involution():
    assert_array_equal(skeleton.H36M.mirror_poses(skeleton.H36M.mirror_poses(POSES)), POSES)
