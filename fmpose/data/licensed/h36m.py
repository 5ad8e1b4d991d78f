"""Human3.6M (Ionescu et al., 2014): its CDF files, and the frames that FMPose uses."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fmpose.data.errors import expect_content
from fmpose.data.licensed import sources
from fmpose.data.licensed.tables import Table
from fmpose.utils.extras import require_extra

SOURCE = sources.Source("h36m", "Human3.6M", "http://vision.imar.ro/human3.6m")
TABLE = "H36M_dataset_h36m_hrnet.h5"
# The group of each loader file; None where its rows record their action. valset.pt is omitted: it holds test frames.
LOADER_FILES = {"train": {"trainset.pt": None}, "test": {"easyset.pt": None}, "ambiguous": {"hardset.pt": None}}
PARTS = {"test": ("S9", "S11"), "train": ("S1", "S5", "S6", "S7", "S8")}
JOINT_INDICES = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]  # into the files' 32 joints
_CORRUPT_VIDEOS = {("S11", "Directions.54138969"), ("S5", "Waiting 1.55011271")}
_AMBIGUOUS_LIST = "framelist_h36m_hard_subset"  # the authors' file has no suffix; other copies end in .txt


def parse_stem(stem: str) -> tuple[str, str]:
    """Split a file's `stem`, such as "TakingPhoto 1.54138969", into its take, in the usual spelling, and camera."""
    take, _, camera_id = stem.rpartition(".")
    return take.replace("TakingPhoto", "Photo").replace("WalkingDog", "WalkDog"), camera_id


def is_validation(clip: np.ndarray | str, action: np.ndarray | str) -> np.ndarray:
    """Return whether training frames are held out for validation. A `clip` name starts with its subject."""
    return np.char.startswith(clip, "S8 ") & np.isin(action, ("Greeting", "SittingDown", "Walking"))


def read_views(subject: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the stem, pixels `(T, 32, 2)` and camera-frame metres `(T, 17, 3)` of each intact video of `subject`."""
    directories = [
        SOURCE.require_path(f"{subject}/MyPoseFeatures/{feature}", f"{subject}/Poses_{feature}")  # official, h36m-fetch
        for feature in ("D2_Positions", "D3_Positions_mono")
    ]
    for name in sorted({path.name for directory in directories for path in sources.list_files(directory, ".cdf")}):
        if (subject, stem := name.removesuffix(".cdf")) not in _CORRUPT_VIDEOS:
            pixels, positions = _read_cdf(path := directories[0] / name, 2), _read_cdf(directories[1] / name, 3)
            if len(pixels) != len(positions):
                raise ValueError(f"{path}: expected {len(positions)} frames, as in 3D, got {len(pixels)}.")
            yield stem, pixels, positions[:, JOINT_INDICES] / 1000


def _read_cdf(path: Path, dimensions: int) -> np.ndarray:
    with require_extra("datasets"):
        import cdflib

    with expect_content(path, f"a CDF file with 32 joints in {dimensions}D"):
        pose = np.asarray(cdflib.CDF(path).varget("Pose"))
        return pose.reshape(pose.shape[-2], 32, dimensions)


def read_recordings(part: str) -> Iterator[sources.Recording]:
    """Yield every 4th frame of each video of `part`, in the order of the official tables."""
    unmatched = set()  # the listed ambiguous frames that have not occurred yet
    if part == "test":
        path = SOURCE.require_path(_AMBIGUOUS_LIST, f"{_AMBIGUOUS_LIST}.txt", site=sources.FMPOSE_SITE)
        unmatched = set(map(str.strip, path.read_text("utf-8-sig").splitlines())) - {""}
    for subject in PARTS[part]:
        videos = SOURCE.require_path(f"{subject}/Videos")
        for stem, pixels, poses in read_views(subject):
            frames, (take, _) = np.arange(3, len(poses), 4), parse_stem(stem)
            names = [f"/{subject}/{stem}/{frame + 1}.jpg" for frame in frames]
            is_ambiguous = [name in unmatched for name in names]
            unmatched.difference_update(names)
            labels = sources.make_labels(poses[frames], f"{subject} {take}", take.split()[0], is_ambiguous)
            boxes = sources.compute_square_boxes(pixels[frames])
            yield sources.Recording(labels, boxes, frames, videos / f"{stem}.mp4")
    if unmatched:
        raise ValueError(f"This copy lacks {len(unmatched)} frames of {_AMBIGUOUS_LIST}, such as {min(unmatched)}.")


def read_table_labels(table: Table) -> np.ndarray:
    """Return the `sources.LABELS` of an official table."""
    clip = sources.join_columns(table["subject"], table["action"], table["subaction"])
    return sources.make_labels(table["gt_3d"].swapaxes(1, 2) / 1000, clip, table["action"], table["hardsubset"].ravel())
