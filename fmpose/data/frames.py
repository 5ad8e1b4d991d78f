"""Sets of single frames, for training and scoring."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from fmpose import camera
from fmpose.data.clips import Clip
from fmpose.models import heatmap_conditioning
from fmpose.simulation import simulator
from fmpose.skeleton import H36M, LAYOUTS, Skeleton


def hash_arrays(*arrays: np.ndarray) -> str:
    """Return a 16-digit hash of the content of `arrays`."""
    return hashlib.sha256(b"".join(hashlib.sha256(array.tobytes()).digest() for array in arrays)).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Frames:
    """N frames with ground-truth poses. A subclass implements `heatmaps`."""

    poses: np.ndarray  # (N, J, 3) float32, metres, camera frame, root at the origin
    clip: np.ndarray  # (N,) the name of each frame's recording; frames of one clip are not independent
    group: np.ndarray  # (N,) the action or scene by which tables group results
    skeleton: Skeleton = field(default=H36M, kw_only=True)
    heatmap_names: tuple[str, ...] = field(default=LAYOUTS["mpii16"], kw_only=True)  # the joint of each heatmap
    has_heatmaps: ClassVar[bool] = True  # a subclass that stores only cells overrides this and `compute_cells`

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def heatmap_count(self) -> int:
        return len(self.heatmap_names)

    def heatmaps(self, index: np.ndarray) -> np.ndarray:
        """Return the heatmaps `(n, heatmap_count, 64, 64)` of the frames at `index` `(n,)`."""
        raise NotImplementedError

    def compute_cells(self, kind: str, index: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the model input of `kind` (see `fmpose.models.heatmap_conditioning`) for the frames at `index`."""
        return heatmap_conditioning.encode_heatmaps(kind, self.heatmaps(index), rng)

    @cached_property
    def fingerprint(self) -> str:
        """The cache key of results: a hash of every pose and of the input of 16 frames."""
        index = np.linspace(0, len(self) - 1, 16).astype(int)
        return hash_arrays(self.poses, self.compute_cells("top", index, np.random.default_rng(0)).astype(np.float16))


@dataclass(frozen=True, eq=False)
class SimulatedFrames(Frames):
    """Motion capture seen through the benchmark's camera and simulated detector."""

    blobs: np.ndarray  # (N, heatmap_count, 9): the Gaussian parameters of each heatmap
    rotation: np.ndarray  # (N, 3, 3): from the world frame (y up) to the camera frame

    def heatmaps(self, index: np.ndarray) -> np.ndarray:
        return simulator.render_heatmaps(self.blobs[index])

    def compute_cells(self, kind: str, index: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cells = simulator.compute_cells(self.blobs[index], partial(heatmap_conditioning.select_cells, kind, rng=rng))
        return heatmap_conditioning.encode_cells(kind, cells)

    def select_ambiguous(self) -> Self:
        """Return the frames that have a heatmap with a standard deviation above 5 cells."""
        mask, names = simulator.is_ambiguous(self.blobs), ("poses", "clip", "group", "blobs", "rotation")
        return replace(self, **{name: getattr(self, name)[mask] for name in names})


def simulate_frames(
    clips: list[Clip], seed: int, *, every: int = 1, views: int = 1, skeleton: Skeleton = H36M
) -> SimulatedFrames:
    """Simulate `views` random views of every `every`-th pose of the concatenated `clips`.

    A frame's group is the first character of its clip's name. Human3.6M's skeleton gets MPII's 16 heatmaps, as in the
    papers, and any other `skeleton` one heatmap per joint.
    """
    rng = np.random.default_rng(seed)
    positions = np.concatenate([clip.positions for clip in clips], dtype=np.float32)
    if positions.shape[1:] != (skeleton.joint_count, 3):
        raise ValueError(f"Expected clips of shape (T, {skeleton.joint_count}, 3) for skeleton, got {positions.shape}.")
    index = np.tile(np.arange(0, len(positions), every), views)
    clip_names = np.repeat([clip.name for clip in clips], [len(clip.positions) for clip in clips])[index]
    rotation, root = simulator.sample_cameras(len(index), rng)
    poses = camera.rotate_points(positions[index] - positions[index, :1], rotation)
    cells = simulator.project_to_crop(camera.project_points(poses + root[:, None]), skeleton.joint_count)
    names = LAYOUTS["mpii16"] if skeleton == H36M else skeleton.joint_names
    blobs = simulator.simulate_detector(cells[:, list(map(skeleton.joint_names.index, names))], names, rng)
    groups = clip_names.astype("U1")
    return SimulatedFrames(poses, clip_names, groups, blobs, rotation, skeleton=skeleton, heatmap_names=names)
