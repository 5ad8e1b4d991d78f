import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fmpose.data import licensed
from fmpose.data.datasets import SPLITS
from fmpose.data.licensed import pw3d


def get_row_numbers(frames):
    return (-frames.heatmaps(np.arange(len(frames)))[:, 0, 0, 0]).tolist()


def assert_all_poses_equal(frames, pose):
    assert frames.poses.dtype == np.float32
    np.testing.assert_allclose(frames.poses, np.broadcast_to(pose, (max(len(frames), 1), 17, 3)), atol=1e-5)


@pytest.mark.parametrize("split", SPLITS)
def test_official_tables_return_known_pose_and_heatmaps(official_directory, fixtures, split):
    frames = licensed.load_frames(split)
    assert_all_poses_equal(frames, fixtures.POSE)
    np.testing.assert_allclose(frames.heatmaps(np.array([len(frames) - 1, 0]))[0, 1:], fixtures.MAPS[1:], atol=1e-3)


@pytest.mark.parametrize("split", SPLITS)
def test_loader_files_return_known_pose(data_directory, fixtures, split):
    fixtures.write_loaders(data_directory)
    assert_all_poses_equal(licensed.load_frames(split), fixtures.POSE)


@pytest.mark.parametrize(
    ("split", "rows"),
    [
        ("test", [0, 16, 32, 48, 64]),  # the stride runs on from S9 into S11
        ("ambiguous", [1, 11, 21, 31, 41, 51, 61]),
        ("train", [*range(40), *range(60, 100)]),
        ("validation", [40, 56]),
        ("wild_train", list(range(67))),
        ("wild_validation", [67]),
    ],
)
def test_splits_select_protocol_rows(official_directory, split, rows):
    assert get_row_numbers(licensed.load_frames(split)) == rows


@pytest.mark.parametrize(
    ("split", "groups"),
    [
        ("test", ["Directions"] * 3 + ["SittingDown"] * 2),
        ("cross", ["GS", "GS", "no GS", "no GS", "outdoor", "outdoor"]),
    ],
)
def test_groups_are_actions_and_scenes(official_directory, split, groups):
    assert licensed.load_frames(split).group.tolist() == groups


def test_loader_cells_match_their_rows(data_directory, fixtures):
    fixtures.write_loaders(data_directory)
    frames, first = licensed.load_frames("validation"), np.array([0])
    assert frames.clip.tolist() == ["S8 Walking 1"]
    np.testing.assert_array_equal(frames.compute_cells("top", first, None), np.full((1, 16, 2, 96), 3))
    assert frames.compute_cells("random", first, None)[0, 0, 0].tolist() == [0.5] + [-3] * 96


def test_loader_heatmap_error_names_prepare_command(data_directory, fixtures):
    fixtures.write_loaders(data_directory)
    with pytest.raises(ValueError, match="fmpose prepare"):
        licensed.load_frames("test").compute_cells("scored", np.array([0]), None)


def test_poses_in_another_unit_are_rejected(data_directory, fixtures):
    fixtures.write_loaders(data_directory, scale=1)
    with pytest.raises(ValueError, match="human size"):
        licensed.load_frames("test")


@pytest.mark.parametrize(("split", "name"), [("train", "h36m"), ("cross", "3dhp"), ("wild_test", "3dpw")])
def test_missing_data_error_names_site_and_directory(data_directory, split, name):
    with pytest.raises(FileNotFoundError, match=rf"http.*{data_directory / name}.*fmpose prepare {name}"):
        licensed.load_frames(split)


@pytest.mark.parametrize("parts", [{}, {"train": []}], ids=["absent", "empty"])
def test_table_without_trainset_serves_tests_and_defers_training_to_other_sources(data_directory, fixtures, parts):
    rows = [{"subject": "S9", "action": "Directions", "subaction": "0"}]
    path = data_directory / "h36m/H36M_dataset_h36m_hrnet.h5"
    fixtures.write_table(path, {"gt_3d": 1000 * fixtures.POSE.T}, parts | {"test": rows})
    with pytest.raises(FileNotFoundError, match=r"has no trainset.*fmpose prepare h36m.*trainset\.pt"):
        licensed.load_frames("train")
    fixtures.write_loaders(data_directory)
    assert licensed.load_frames("train").clip.tolist() == ["S1 Photo 0"] * 3
    assert licensed.load_frames("test").clip.tolist() == ["S9 Directions 0"]


def test_missing_body_model_error_names_site(official_directory):
    (official_directory / "3dpw/SMPL_NEUTRAL.pkl").unlink()
    with pytest.raises(FileNotFoundError, match=rf"smplify.*{official_directory / '3dpw'}"):
        licensed.load_frames("wild_test")


def test_truncated_table_error_names_file(official_directory):
    with (official_directory / "h36m/H36M_dataset_h36m_hrnet.h5").open("r+b") as file:
        file.truncate(5_000_000)
    with pytest.raises(ValueError, match=r"hrnet\.h5: expected a table"):
        licensed.load_frames("train")


@pytest.mark.parametrize("protocol", [0, 2])
def test_body_model_matches_matrix_skinning(data_directory, fixtures, protocol):
    model, rng = fixtures.write_smpl(data_directory / "3dpw", protocol), np.random.default_rng(1)
    angles, betas = rng.normal(0, 0.5, (24, 3)), rng.normal(size=10)
    (pose,) = pw3d.BodyModel().compute_poses(angles[None], betas, fixtures.EXTRINSICS[None])

    shaped = model["v_template"] + model["shapedirs"] @ betas
    pivots, rotations = model["J_regressor"] @ shaped, Rotation.from_rotvec(angles).as_matrix()
    rest = np.column_stack([shaped + model["posedirs"] @ (rotations[1:] - np.eye(3)).ravel(), np.ones(40)])
    chain = []
    for joint, (rotation, pivot) in enumerate(zip(rotations, pivots, strict=True)):
        about_pivot = np.block([[rotation, (pivot - rotation @ pivot)[:, None]], [np.eye(4)[3]]])
        chain.append((chain[fixtures.SMPL_PARENTS[joint]] if joint else fixtures.EXTRINSICS) @ about_pivot)
    vertices = np.einsum("vj,jab,vb->va", model["weights"], chain, rest)[:17, :3]
    expected = vertices[[fixtures.REGRESSOR.split().index(name) for name in fixtures.JOINTS]]
    np.testing.assert_allclose(pose - pose[0], expected - expected[0], atol=1e-9)
