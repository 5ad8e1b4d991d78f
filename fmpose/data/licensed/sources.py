"""The location of a licensed dataset's files, and the common format of their annotations."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fmpose import camera, files
from fmpose.skeleton import H36M

FMPOSE_SITE = "https://github.com/cuongle1206/FMPose"
CROP_SIZE = 255  # pixels; FMPose's HRNet input is one smaller than the network was trained on
LABELS = np.dtype([("pose", "<f4", (H36M.joint_count, 3)), ("clip", "<U48"), ("group", "<U16"), ("ambiguous", "?")])


class Recording(NamedTuple):
    """The frames that a protocol uses of one person in one view."""

    labels: np.ndarray  # (N,) of LABELS
    boxes: np.ndarray  # (N, 4): left, top, right and bottom of the detector's crop, pixels
    frames: np.ndarray  # (N,) ascending zero-based indices into `images`
    images: Path | list[Path]  # a video, or an image file for every frame


class Source(NamedTuple):
    """A licensed dataset. `name` is its subdirectory in the data directory, and `site` its publisher's URL."""

    name: str
    title: str
    site: str

    @property
    def directory(self) -> Path:
        return files.get_data_directory() / self.name

    def get_prepared_path(self, part: str) -> Path:
        """Return the path of the table that `fmpose prepare` writes for `part`, "train" or "test"."""
        return files.get_cache_directory() / "heatmaps" / f"{self.name}_{part}.npy"

    def find_path(self, *patterns: str) -> Path | None:
        """Return the first match in `directory` or up to two levels below, since archives add directories."""
        searches = (self.directory.glob(depth + pattern) for depth in ("", "*/", "*/*/") for pattern in patterns)
        return next((path for matches in searches for path in sorted(matches)), None)

    def require_path(self, *patterns: str, site: str = "") -> Path:
        """Return `find_path`, or raise an error that names the `site` (default: the publisher's) of the file."""
        if path := self.find_path(*patterns):
            return path
        site = site or self.site
        raise FileNotFoundError(f"{patterns[0]} is missing. Get it from {site} and put it in {self.directory}.")


def list_files(directory: Path, suffix: str) -> list[Path]:
    """Return the files in `directory` with `suffix`, sorted by name, without macOS's hidden AppleDouble files."""
    if paths := sorted(directory.glob(f"[!.]*{suffix}")):
        return paths
    raise FileNotFoundError(f"Expected {suffix} files in {directory}, found none.")


def compute_square_boxes(points: np.ndarray) -> np.ndarray:
    """Return FMPose's crops `(N, 4)` (left, top, right, bottom) around `points` `(N, J, 2)`, pixels or NaN."""
    low, high = camera.compute_bounding_box(points)
    side = np.maximum(np.round(1.2 * (high - low).max(-1, keepdims=True)), CROP_SIZE)
    corner = np.round((low + high - side) / 2)
    return np.hstack([corner, corner + side])


def make_labels(poses: np.ndarray, clip: ArrayLike, group: ArrayLike, ambiguous: ArrayLike = False) -> np.ndarray:
    """Return `LABELS` for camera-frame `poses` `(N, 17, 3)`, in metres, with the pelvis anywhere."""
    labels = np.empty(len(poses), LABELS)
    labels["pose"], labels["clip"], labels["group"], labels["ambiguous"] = poses - poses[:, :1], clip, group, ambiguous
    if len(poses) and not 0.05 < (length := np.linalg.norm(H36M.compute_bones(poses), axis=-1).mean()) < 1:
        raise ValueError(f"Expected poses of human size, got a mean bone length of {length:.3g} m.")
    return labels


def unpack_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `poses`, `clip` and `group` of `Frames` from `LABELS`."""
    return labels["pose"].copy(), labels["clip"], labels["group"]


def join_columns(*columns: np.ndarray) -> np.ndarray:
    """Join `columns` `(N,)` of bytes, text or numbers with spaces."""
    return np.array([" ".join(row) for row in zip(*(column.astype(str) for column in columns), strict=True)])
