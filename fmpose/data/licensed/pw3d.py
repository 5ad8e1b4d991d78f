"""3DPW (von Marcard et al., 2018). Its ground truth is a SMPL mesh, from which Human3.6M's joints are regressed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.spatial.transform import Rotation

from fmpose.camera import compute_bounding_box, project_points, rotate_points
from fmpose.data.errors import expect_content
from fmpose.data.licensed import sources
from fmpose.data.licensed.tables import Table
from fmpose.skeleton import H36M
from fmpose.utils import pickles
from fmpose.utils.batching import split_range

SOURCE = sources.Source("3dpw", "3DPW", "https://virtualhumans.mpi-inf.mpg.de/3DPW")
TABLE = "3DPW_dataset_orig_hrnet.h5"
LOADER_FILES = {"train": {"trainset.pt": SOURCE.title}, "test": {"testset.pt": SOURCE.title}}
PARTS = ("test", "train")
_BOX_SCALE = 1.3
_TO_H36M = [0, 4, 5, 6, 1, 2, 3, *range(7, H36M.joint_count)]  # the regressor lists the left leg first
_BETA_COUNT = 10
_SMPL_FILES = ("basicModel_neutral_lbs_10_207_0_v1.0.0.pkl", "SMPL_NEUTRAL.pkl")


def _to_array(entry: Any) -> np.ndarray:
    """Convert an `entry` of the SMPL pickle, which may be a chumpy array or a sparse matrix, to a dense array."""
    if not isinstance(entry, pickles.Inert):
        return np.asarray(entry)
    if "x" in entry.state:
        return np.asarray(entry.state["x"])
    matrix = csc_array(tuple(entry.state[name] for name in ("data", "indices", "indptr")), entry.state["_shape"])
    matrix.check_format()
    return matrix.toarray()


class BodyModel:
    """The neutral SMPL model (Loper et al., 2015), restricted to the vertices that the joint regressor reads."""

    def __init__(self) -> None:
        regressor = pickles.load_npy(SOURCE.require_path("J_regressor_h36m.npy", site="https://github.com/nkolot/SPIN"))
        vertices = np.flatnonzero(regressor.any(0))
        self.regressor = regressor[_TO_H36M][:, vertices]
        path = SOURCE.require_path(*_SMPL_FILES, site="https://smplify.is.tue.mpg.de")
        with expect_content(path, "the neutral SMPL model"):
            model = pickles.load_pickle(path)
            # The template is the shape direction whose coefficient is always 1.
            shapes = np.dstack([_to_array(model["shapedirs"])[..., :_BETA_COUNT], _to_array(model["v_template"])])
            self.pivots = np.tensordot(_to_array(model["J_regressor"]), shapes, 1)
            self.shapes, self.correctives = shapes[vertices], _to_array(model["posedirs"])[vertices]
            self.weights, self.parents = _to_array(model["weights"])[vertices], model["kintree_table"][0]

    def compute_poses(self, angles: np.ndarray, betas: np.ndarray, extrinsics: np.ndarray) -> np.ndarray:
        """Return camera-frame poses `(N, 17, 3)`, up to a translation, for rotation vectors `angles` `(N, 72)`."""
        n = len(angles)
        local = Rotation.from_rotvec(angles.reshape(-1, 3)).as_matrix().reshape(n, -1, 3, 3)
        shape = np.column_stack([np.broadcast_to(betas[..., :_BETA_COUNT], (n, _BETA_COUNT)), np.ones(n)])
        pivots = np.inner(shape, self.pivots)
        rest = np.inner(shape, self.shapes) + np.inner((local[:, 1:] - np.eye(3)).reshape(n, -1), self.correctives)
        rotations, origins = [extrinsics[:, :3, :3] @ local[:, 0]], [np.zeros((n, 1, 3))]
        for joint, parent in enumerate(self.parents[1:], start=1):
            rotations.append(rotations[parent] @ local[:, joint])
            origins.append(origins[parent] + rotate_points(pivots[:, [joint]] - pivots[:, [parent]], rotations[parent]))
        skinned = np.zeros_like(rest)
        for joint, weights in enumerate(self.weights.T):
            skinned += weights[:, None] * (rotate_points(rest - pivots[:, [joint]], rotations[joint]) + origins[joint])
        return self.regressor @ skinned


def read_recordings(part: str) -> Iterator[sources.Recording]:
    """Yield each actor's detected frames, as in FMPose, whether or not the camera is marked as aligned."""
    paths, body_model = sources.list_files(SOURCE.require_path(f"sequenceFiles/{part}"), ".pkl"), BodyModel()
    for path in paths:
        directory = SOURCE.require_path(f"imageFiles/{path.stem}")
        with expect_content(path, "a 3DPW sequence"):
            sequence = pickles.load_pickle(path)
            images = [directory / f"image_{frame:05d}.jpg" for frame in range(len(sequence["cam_poses"]))]
            for actor, keypoints in enumerate(sequence["poses2d"]):
                if not len(frames := np.flatnonzero(keypoints[:, 2].any(-1))):
                    continue
                extrinsics, world = sequence["cam_poses"][frames], sequence["jointPositions"][actor][frames]
                joints = rotate_points(world.reshape(-1, 24, 3), extrinsics[:, :3, :3]) + extrinsics[:, None, :3, 3]
                low, high = compute_bounding_box(project_points(joints, sequence["cam_intrinsics"]))
                centre, half_size = (low + high) / 2, _BOX_SCALE * (high - low) / 2
                boxes = np.hstack([centre - half_size, centre + half_size])
                poses = body_model.compute_poses(sequence["poses"][actor][frames], sequence["betas"][actor], extrinsics)
                yield sources.Recording(sources.make_labels(poses, path.stem, SOURCE.title), boxes, frames, images)


def read_table_labels(table: Table) -> np.ndarray:
    """Return the `sources.LABELS` of an official table."""
    body_model, batches = BodyModel(), split_range(len(table.offsets), 1024)
    columns = ([table.read_column(name, rows) for name in ("poses", "betas", "cam")] for rows in batches)
    poses = np.concatenate([body_model.compute_poses(*batch) for batch in columns])
    return sources.make_labels(poses, table["action"], SOURCE.title)
