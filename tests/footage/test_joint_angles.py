from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fmpose.footage.joint_angles import compute_joint_angles, score_joint_angles
from fmpose.footage.scene import Person
from fmpose.footage.writers import ANGLE_WRITERS
from fmpose.kinematics import ANGLE_NAMES, ARMS, LEGS
from fmpose.skeleton import H36M
from fmpose.visualization.angle_plot import plot_joint_angles

LIMB_JOINTS = np.concatenate([LEGS.ravel(), ARMS.ravel()])
TIME = np.arange(8) / 25


def make_poses(knee_degrees):
    """Return upright poses `(..., 17, 3)` that face the camera, with the right knee flexed."""
    bones = np.zeros((*np.shape(knee_degrees), 17, 3))
    bones[..., [1, 4, 11, 14], 0] = -0.1, 0.1, 0.18, -0.18
    bones[..., [2, 5, 6, 7, 8, 9, 10, 12, 13, 15, 16], 1] = 0.42, 0.42, 0.42, -0.25, -0.25, -0.1, -0.1, *[0.27] * 4
    bones[..., 3, 1], bones[..., 3, 2] = (
        0.42 * np.cos(np.radians(knee_degrees)),
        0.42 * np.sin(np.radians(knee_degrees)),
    )
    return H36M.accumulate_bones(bones[..., 1:, :])


def make_person(knee_degrees, half_range=0.0, count=201, start=0):
    """Return a track whose hypotheses of the right knee are uniform within `half_range` degrees."""
    pose = make_poses(np.array(knee_degrees, float))
    hypotheses = make_poses(np.add.outer(knee_degrees, np.linspace(-half_range, half_range, count)))
    feet = pose[:, [3, 3, 6, 6]] + [[0, 0.07, 0.04], [0, 0.07, -0.19]] * 2
    pelvis = np.where(np.isnan(knee_degrees)[:, None], np.nan, [0, 0, 4.0])
    return Person(start, pose, None, pelvis, None, None, hypotheses.__getitem__, feet)


def select_knee(table):
    return table[table["angle"] == "knee_angle_r"]


def test_table_has_a_row_for_each_present_frame_and_angle():
    table = compute_joint_angles([make_person([10, np.nan, 30]), make_person([40], start=5)], TIME)
    assert list(table) == ["person", "frame", "time", "angle", "degrees", "lower", "upper"]
    assert len(table) == 3 * len(ANGLE_NAMES)
    expected = [[0, 0, 0, 10], [0, 2, 0.08, 30], [1, 5, 0.2, 40]]
    assert_allclose(select_knee(table)[["person", "frame", "time", "degrees"]], expected, atol=1e-4)


def test_interval_adds_hypotheses_to_systematic_error_in_quadrature():
    certain, uncertain = (
        select_knee(compute_joint_angles([make_person([60], size)], TIME)).iloc[0] for size in (0, 40)
    )
    assert 0 < certain["upper"] - 60 == pytest.approx(60 - certain["lower"])
    assert uncertain["upper"] - 60 == pytest.approx(np.hypot(certain["upper"] - 60, 36))
    assert 60 - uncertain["lower"] == pytest.approx(uncertain["upper"] - 60)


def test_one_hypothesis_gives_no_interval():
    table = compute_joint_angles([make_person([60], count=1)], TIME)
    assert table[["lower", "upper"]].isna().all(axis=None) and table["degrees"].notna().all()


def test_score_reports_signed_error_and_coverage():
    person = make_person([50, 50, 50], half_range=5)
    reference = make_poses(np.array([47, 120, np.nan]))[:, LIMB_JOINTS] * [1, -1, -1] + 2  # in another frame
    scores = select_knee(score_joint_angles(person.pose, person.sample(slice(None)), reference, LIMB_JOINTS))
    assert_allclose(scores["error"], [3, -70], atol=1e-4)
    assert list(scores["covered"]) == [True, False]


def write_angles(path, *tracks):
    ANGLE_WRITERS[path.suffix](path, SimpleNamespace(tracks=tracks, time=TIME, photos=()))
    return path


def test_csv_holds_the_table(tmp_path):
    person = make_person([10, 20], half_range=5)
    table = pd.read_csv(write_angles(tmp_path / "a.csv", person))
    pd.testing.assert_frame_equal(table, compute_joint_angles([person], TIME), atol=0.006, check_dtype=False)


def test_mot_holds_degrees_and_the_pelvis_in_opensim_frame(tmp_path):
    path = write_angles(tmp_path / "a.mot", make_person([0, 10, 20, np.nan, 40]))
    header = path.read_text().split("endheader")[0].split()
    table = pd.read_csv(path, sep="\t", skiprows=len(header) + 1)
    assert {"inDegrees=yes", "nRows=3", f"nColumns={table.shape[1]}"} <= set(header)
    assert_allclose(table[["time", "knee_angle_r"]], [[0, 0], [0.04, 10], [0.08, 20]], atol=1e-3)
    assert_allclose(table["pelvis_ty"], 0.84 + 0.07 + 0.08, atol=0.015)
    assert_allclose(table[["pelvis_list", "pelvis_rotation"]], 0, atol=2)
    assert (tmp_path / "a_person0_frame4.mot").exists()


def test_plot_interrupts_curves_where_the_person_is_absent(tmp_path):
    person = make_person([10, 20, np.nan, 40], half_range=5)
    axes = {ax.get_title(): ax for ax in plot_joint_angles(compute_joint_angles([person], TIME)).axes}
    assert_allclose(axes["knee_angle"].lines[0].get_ydata(), [10, 20, np.nan, 40], atol=1e-4)
    assert write_angles(tmp_path / "a.png", person).read_bytes().startswith(b"\x89PNG")
