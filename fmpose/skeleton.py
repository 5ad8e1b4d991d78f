"""Skeletons and 2D joint layouts. Left and right are the subject's own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


def _add_both_sides(*parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for part in parts for side in ("left", "right"))


def _add_side(side: str, *parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for part in parts)


_LEG = ("hip", "knee", "ankle")
_ARM = ("shoulder", "elbow", "wrist")
_FOOT = ("big_toe", "small_toe", "heel")

JOINTS = (
    "pelvis", *_add_side("right", *_LEG), *_add_side("left", *_LEG), "spine", "thorax", "neck", "head",
    *_add_side("left", *_ARM), *_add_side("right", *_ARM),
)  # fmt: skip
PARENTS = (-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15)
LEFT = (4, 5, 6, 11, 12, 13)
RIGHT = (1, 2, 3, 14, 15, 16)
LIMB_ENDS = (2, 3, 5, 6, 12, 13, 15, 16)  # knees, ankles, elbows, wrists
MPII_JOINTS = (3, 2, 1, 4, 5, 6, 0, 7, 8, 10, 16, 15, 14, 11, 12, 13)  # the joint index of each MPII heatmap
INPUT_JOINTS = (*JOINTS, "nose", "left_ear", "right_ear")  # the default model's input, selected from any layout

_COCO = ("nose", *_add_both_sides("eye", "ear", *_ARM, *_LEG))
_OPENPOSE_ARMS = ("nose", "thorax", *_add_side("right", *_ARM), *_add_side("left", *_ARM))
_OPENPOSE_FACE = ("right_eye", "left_eye", "right_ear", "left_ear")
_OPENPOSE_REST = (*_add_side("right", *_LEG), *_add_side("left", *_LEG), *_OPENPOSE_FACE)
_EYE = ("eye_inner", "eye", "eye_outer")

# Joint names are anatomical: OpenPose's "neck", the shoulders' midpoint, is the thorax.
LAYOUTS: dict[str, tuple[str, ...]] = {
    "h36m17": JOINTS,
    "mpii16": tuple(JOINTS[j] for j in MPII_JOINTS),
    "coco17": _COCO,
    "openpose18": (*_OPENPOSE_ARMS, *_OPENPOSE_REST),
    "body25": (*_OPENPOSE_ARMS, "pelvis", *_OPENPOSE_REST, *_add_side("left", *_FOOT), *_add_side("right", *_FOOT)),
    "halpe26": (*_COCO, "head", "thorax", "pelvis", *_add_both_sides(*_FOOT)),
    "mediapipe33": (
        "nose", *_add_side("left", *_EYE), *_add_side("right", *_EYE),
        *_add_both_sides("ear", "mouth", *_ARM, "pinky", "index", "thumb", *_LEG, "heel", "big_toe"),
    ),
    "body25b": (*_COCO, "thorax", "head", *_add_side("left", *_FOOT), *_add_side("right", *_FOOT)),
    "h36m21": (*JOINTS, *_add_both_sides("heel", "big_toe")),
}  # fmt: skip


def get_layout_names(layout: str) -> tuple[str, ...]:
    """Return the joint names of `layout`, in order."""
    if layout not in LAYOUTS:
        raise ValueError(f"Unknown layout {layout!r}: expected one of {', '.join(LAYOUTS)}.")
    return LAYOUTS[layout]


def find_flip_indices(names: tuple[str, ...]) -> list[int]:
    """Return the index of each joint's contralateral joint; its own index if it is on the midline."""
    other = {"left": "right", "right": "left"}
    return [names.index("_".join(other.get(word, word) for word in name.split("_"))) for name in names]


@dataclass(frozen=True)
class Skeleton:
    """A kinematic tree of J joints. Its J - 1 bones are ordered by their child joint."""

    joint_names: tuple[str, ...]
    parents: tuple[int, ...]  # the parent index of each joint; -1 for the root

    def __post_init__(self) -> None:
        object.__setattr__(self, "joint_names", tuple(self.joint_names))  # lists are not hashable
        object.__setattr__(self, "parents", tuple(map(int, self.parents)))
        is_tree = len(self.parents) == self.joint_count and self.parents.count(-1) == 1
        if not (is_tree and all(-1 <= parent < joint for joint, parent in enumerate(self.parents))):
            raise ValueError(
                f"Expected {self.joint_count} parents: -1 for the first joint, and an earlier index for each other "
                f"joint; got {self.parents}."
            )

    @property
    def joint_count(self) -> int:
        return len(self.joint_names)

    @property
    def root(self) -> int:
        """The index of the joint at the origin. Parents precede their children, so it is 0."""
        return self.parents.index(-1)

    @cached_property
    def flip_indices(self) -> list[int]:
        """The flip pairs as a permutation: `left_x` and `right_x` exchange, and every other joint stays."""
        return find_flip_indices(self.joint_names)

    @cached_property
    def chains(self) -> np.ndarray:
        """`(J, J - 1)`: 1 where a bone lies between the root and a joint."""
        chains = np.eye(self.joint_count, dtype=np.float32)
        for joint, parent in enumerate(self.parents[1:], start=1):
            chains[joint] += chains[parent]
        return chains[:, 1:].copy()

    def compute_bones(self, poses: np.ndarray) -> np.ndarray:
        """Return the vectors `(..., J - 1, 3)` from each joint's parent to the joint, for `poses` `(..., J, 3)`."""
        return poses[..., 1:, :] - poses[..., list(self.parents[1:]), :]

    def accumulate_bones(self, bones: np.ndarray) -> np.ndarray:
        """Return the root-relative poses `(..., J, 3)` of the bone vectors `(..., J - 1, 3)`."""
        return self.chains @ bones

    def mirror_poses(self, poses: np.ndarray) -> np.ndarray:
        """Return `poses` `(..., J, 2 or 3)` reflected in x = 0, with left and right exchanged."""
        mirrored = poses[..., self.flip_indices, :]
        mirrored[..., 0] *= -1
        return mirrored

    def average_flipped(self, poses: np.ndarray, flipped_poses: np.ndarray) -> np.ndarray:
        """Flip test-time augmentation: average the predictions `(..., J, 3)` for an input and its mirror image."""
        return (poses + self.mirror_poses(flipped_poses)) / 2


H36M = Skeleton(JOINTS, PARENTS)
