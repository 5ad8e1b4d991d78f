"""Adult mannequins from Anny (Naver, Apache-2.0; its mesh is MakeHuman's, CC0), dressed at random and posed by joints.

Everything is in metres with y up. At rest a mannequin faces +z, with its left towards +x.
"""

from functools import cache

import anny
import numpy as np
import torch
from anny.shape_distribution import SimpleShapeDistribution
from scipy.sparse import csr_array

from fmpose import camera
from fmpose.skeleton import JOINTS, LEFT, RIGHT

MANNEQUIN_COUNT = 200
_TRUNK_LENGTH = 0.507  # pelvis to thorax on CMU's average skeleton
_HEAD, _ARMS = 4, [8, 9, 13, 14]
# The rig's bones in each rigid segment, and its pivot joint.
_SEGMENTS = {
    "Hips LHipJoint RHipJoint": 0,
    "LowerBack": 7,
    "Spine Spine1 LeftShoulder RightShoulder": 8,
    "Neck": 9,
    "Neck1 Head": 9,
}
for _side, _joints in (("Left", LEFT), ("Right", RIGHT)):
    _hand = f"{_side}ForeArm {_side}Hand {_side[0]}Thumb {_side}FingerBase {_side}HandFinger1"
    _bones = f"{_side}UpLeg", f"{_side}Leg", f"{_side}Foot {_side}ToeBase", f"{_side}Arm", _hand
    _SEGMENTS |= dict(zip(_bones, _joints[:5], strict=True))
# Each joint, its parent, and the segment that holds both.
_LINKS = (
    (4, 0, 0), (1, 0, 0), (11, 8, 2), (14, 8, 2), (5, 4, 5), (6, 5, 6),
    (12, 11, 8), (13, 12, 9), (2, 1, 10), (3, 2, 11), (15, 14, 13), (16, 15, 14),
)  # fmt: skip


def compute_length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (compute_length(vectors)[..., None] + 1e-9)


def _build_axes(up: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Axes as columns `(T, 3, 3)`: exactly `up`, and as nearly `left` as that allows."""
    up, forward = normalize_vectors(up), normalize_vectors(np.cross(left, up))
    return np.stack([np.cross(up, forward), up, forward], axis=-1)


def _apply_swing(vectors: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """`vectors` after the smallest rotation from the direction `start` to `end`."""
    axis = np.cross(start, end)
    across = np.cross(axis, vectors)
    return vectors + across + np.cross(axis, across) / (1.001 + np.vecdot(start, end)[:, None])


def _compute_segment_axes(poses: np.ndarray) -> np.ndarray:
    """Each segment's axes `(T, 15, 3, 3)` for poses `(T, 17, 3)`. Knees and elbows are hinges; low feet lie flat."""

    def get_direction(joint: int, start: int) -> np.ndarray:
        return normalize_vectors(poses[:, joint] - poses[:, start])

    trunk, hips, shoulders = get_direction(8, 0), get_direction(4, 1), get_direction(11, 14)
    pelvis, chest = (_build_axes(np.cross(np.cross(left, trunk), left), left) for left in (hips, shoulders))
    head = _build_axes(get_direction(10, 8) + chest[..., 1], shoulders)
    axes = [
        pelvis,
        _build_axes(trunk, hips + shoulders),
        chest,
        _build_axes(head[..., 1] + chest[..., 1], shoulders),
        head,
    ]
    for (hip, knee, ankle, shoulder, elbow, wrist), outward in ((LEFT, shoulders), (RIGHT, -shoulders)):
        thigh, shin = get_direction(knee, hip), get_direction(ankle, knee)
        default_hinge, bend_axis = _apply_swing(hips, -pelvis[..., 1], thigh), np.cross(thigh, shin)
        hinge = (
            bend_axis * (2 * np.vecdot(normalize_vectors(bend_axis), default_hinge)).clip(0, 1)[:, None]
            + 0.3 * default_hinge
        )
        raised = poses[:, ankle, 1] - poses[:, [3, 6], 1].min(1)
        flat = ((1 - raised / 0.12).clip(0, 1) * (shin[:, 1] < -0.6))[:, None]
        axes += [
            _build_axes(-thigh, hinge),
            _build_axes(-shin, hinge),
            _build_axes(flat * [0, 1, 0] - (1 - flat) * shin, hinge),
        ]
        upper, lower, resting = (
            get_direction(elbow, shoulder),
            get_direction(wrist, elbow),
            normalize_vectors(outward - chest[..., 1]),
        )
        hinge = np.cross(lower, upper) + 0.15 * _apply_swing(np.cross(chest[..., 2], resting), resting, upper)
        axes += [_build_axes(-upper, hinge), _build_axes(-lower, hinge)]
    return np.stack(axes, axis=1)


@cache
def _load_anny() -> tuple[anny.Anny, anny.KeypointsRegressor, dict[str, torch.Tensor]]:
    model = anny.Anny(rig="cmu_mb", skinning_method="lbs")
    torch.manual_seed(0)
    adults = SimpleShapeDistribution(model, morphological_age_distribution=torch.distributions.Uniform(18.0, 65.0))
    return model, anny.KeypointsRegressor.coco(model), model(phenotype_kwargs=adults.sample(MANNEQUIN_COUNT)[1])


class Mannequin:
    """One of `MANNEQUIN_COUNT` adults. Its vertices `(V, 3)` follow 15 segments, by the `weights` `(V, 15)`."""

    def __init__(self, index: int) -> None:
        model, coco, rest = _load_anny()
        self.vertices, heads = (
            rest[name][index].numpy()[:, [0, 2, 1]] * [1, 1, -1] for name in ("rest_vertices", "rest_bone_heads")
        )
        self.faces, count = model.faces.numpy(), len(self.vertices)
        segment = [next(s for s, names in enumerate(_SEGMENTS) if bone in names.split()) for bone in model.bone_labels]
        self.weights = np.zeros((count, len(_SEGMENTS)), np.float32)
        indices = np.arange(count)[:, None], np.array(segment)[model.vertex_bone_indices.numpy()]
        np.add.at(self.weights, indices, model.vertex_bone_weights.numpy())

        edges = csr_array((np.ones(self.faces.size), (self.faces.ravel(), np.roll(self.faces, 1, 1).ravel())))
        self._smooth = (edges / edges.sum(1)[:, None]).tocsr()
        a, b, c = self.vertices[self.faces.T]
        normals = np.zeros((count, 3))
        np.add.at(normals, self.faces, np.cross(b - a, c - a)[:, None])
        self.normals = normalize_vectors(normals).astype(np.float32)

        regressor, self.keypoint_names = coco.regression_weights.numpy(), tuple(coco.labels)
        self._keypoints = dict(zip(self.keypoint_names, regressor @ self.vertices, strict=True))
        skinned = self.weights[..., None] * np.c_[self.vertices, np.ones(count)][:, None]
        self._skinned_keypoints = np.tensordot(regressor, skinned, 1)

        bone, self._joints = dict(zip(model.bone_labels, heads, strict=True)), np.zeros((len(JOINTS), 3))
        parts = "UpLeg", "Leg", "Foot", "Arm", "ForeArm", "Hand"
        joints, self._collar = self._joints, bone["Neck"]
        joints[[*LEFT, *RIGHT]] = [bone[side + part] for side in ("Left", "Right") for part in parts]
        joints[0], joints[8] = joints[[1, 4]].mean(0), joints[[11, 14]].mean(0)
        joints[7], joints[9] = joints[[0, 8]].mean(0), bone["Neck1"]
        joints[10] = 0, bone["Head"][1], joints[8, 2] + 0.02

    def compute_transforms(self, poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each segment's transform `(T, 15, 3, 4)` to take the directions of `poses` `(T, 17, 3)`, pelvis at 0.

        The 17 joints do not determine the orientation of the head and feet, so it is sampled.
        """
        axes, rest, positions = _compute_segment_axes(poses), self._joints, np.zeros(poses.shape)
        axes[:, _HEAD] @= camera.make_axis_rotation(1, rng.normal(0, 0.35, 1))[0]
        axes[:, _HEAD] @= camera.make_axis_rotation(0, rng.normal(0.05, 0.2, 1))[0]
        axes[:, [7, 12]] = axes[:, [7, 12]] @ camera.make_axis_rotation(1, rng.normal([0.1, -0.1], 0.15))
        rotations, trunk = axes @ _compute_segment_axes(rest[None]).swapaxes(-1, -2), poses[:, 8] - poses[:, 0]
        positions[:, 8] = (
            normalize_vectors(trunk)
            * compute_length(rest[8] - rest[0])
            * (compute_length(trunk)[:, None] / _TRUNK_LENGTH).clip(0.85, 1.05)
        )
        positions[:, 7] = positions[:, 8] / 2
        positions[:, 9] = (
            positions[:, 8] + rotations[:, 2] @ (self._collar - rest[8]) + rotations[:, 3] @ (rest[9] - self._collar)
        )
        for joint, parent, segment in _LINKS:
            positions[:, joint] = positions[:, parent] + rotations[:, segment] @ (rest[joint] - rest[parent])
        pivots = list(_SEGMENTS.values())
        return np.concatenate([rotations, positions[:, pivots, :, None] - rotations @ rest[pivots, :, None]], axis=-1)

    def compute_keypoints(self, transforms: np.ndarray) -> np.ndarray:
        """Return the COCO keypoints `(T, K, 3)` in `keypoint_names`, from Anny's regressor."""
        return np.einsum("tsij,ksj->tki", transforms, self._skinned_keypoints)

    def sample_clothing(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Vertices `(V, 3)` with clothes and hair, and their material `(V, 4)`: RGB and texture contrast."""
        points, joints = self.vertices, self._joints
        mirrored, y = np.c_[np.abs(points[:, 0]), points[:, 1:]], points[:, 1]
        skin = np.array([0.9, 0.68, 0.56]) ** rng.uniform(0.7, 2.2) * rng.uniform(0.45, 1)
        material, thickness = np.tile([*skin, 0.08], (len(points), 1)), np.zeros(len(points))

        def paint_region(where: np.ndarray, thick: float, colour: np.ndarray | None = None) -> None:
            cloth = (rng.random(3) * rng.random() + rng.random() / 2) * rng.uniform(0.15, 1)
            material[where], thickness[where] = [*(cloth if colour is None else colour), rng.uniform(0.1, 0.5)], thick

        arm, head = self.weights[:, _ARMS].sum(1) > 0.5, self.weights[:, _HEAD] > 0.4
        cuffs = rng.choice([joints[6, 1] + 0.03, joints[5, 1] + rng.uniform(0, 0.3)])
        paint_region(~arm & (y > cuffs) & (y < joints[0, 1] + 0.1), rng.uniform(0, 0.022))
        if rng.random() < 0.9:
            sleeves = compute_length(mirrored - joints[11]) < compute_length(joints[13] - joints[11]) * rng.choice(
                [0, 0.3, 0.4, 0.95]
            )
            shirt = (y > joints[0, 1] + rng.uniform(-0.1, 0.12)) & (y < self._collar[1] - 0.01)
            paint_region(~head & np.where(arm, sleeves, shirt), rng.uniform(0.002, 0.025))
        if rng.random() < 0.8:
            paint_region(~arm & (y < joints[6, 1] + 0.02), 0.008)
        from_eye, hair = mirrored - self._keypoints["left_eye"], np.array([0.5, 0.36, 0.22]) * rng.uniform(0.1, 1)
        scalp = (from_eye[:, 1] - 0.05 > 1.1 * from_eye[:, 2].clip(-0.12, 0)) & head
        paint_region(
            scalp & (compute_length(mirrored - self._keypoints["left_ear"]) > 0.03), rng.uniform(0.003, 0.02), hair
        )
        material[compute_length(from_eye * [1, 1, 0.3]) < 0.009, :3] = 0.1
        material[compute_length((from_eye - [0, 0.02, 0]) * [0.3, 1, 0.2]) < 0.007, :3] = 0.7 * hair
        material[
            compute_length((points - self._keypoints["nose"] + [0, 0.035, 0.01]) * [0.35, 1, 0.3]) < 0.009, 1:3
        ] *= 0.6

        dressed = points + self.normals * (self._smooth @ thickness)[:, None]
        for _ in range(4):  # clothing smooths the surface
            dressed = np.where(thickness[:, None] > 0.004, self._smooth @ dressed, dressed)
        return dressed, material
