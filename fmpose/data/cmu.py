"""The open benchmark: CMU motion capture, with ACCAD as its cross-dataset and in-the-wild data.

The CMU Graphics Lab Motion Capture Database (mocap.cs.cmu.edu) was created with funding from NSF EIA-0196217. The
first use downloads 1.1 GB and converts it to `cmu.npz` in the data directory; later uses need only that file.
"""

import re
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
from natsort import natsorted
from tqdm import tqdm

from fmpose import files
from fmpose.data import accad, acclaim, bvh
from fmpose.data.clips import Clip
from fmpose.data.datasets import DATASETS, Dataset
from fmpose.data.downloads import fetch_file
from fmpose.data.errors import expect_content

URL = "http://mocap.cs.cmu.edu/allasfamc.zip"
SHA256 = "4b0fc3a7ba3cbb2aa23948b4cefe7efa45edf864b2b5e00713659a4f2144a591"
FRAME_STRIDE = 10  # source frames per stored pose

_HELD_OUT = dict.fromkeys((1, 5, 6, 14, 41, 113, 135, 143), "test") | dict.fromkeys((2, 16, 49, 94, 140), "validation")
_SUBJECTS_AT_60_HZ = (33, 34, 42, 60, 61, 62, 74, 75, 77, 79, 80, 87, 88, 89, 136)  # the others are at 120 Hz
# These subjects repeat recordings that are also filed under other numbers, which would leak across the splits.
_DUPLICATE_SUBJECTS = (63, 73, 84, 102, 103, 105, 117, 121, 122, 123, 139, 141)
_ROOT_DROPOUTS = ("07_12", "09_10", "20_10", "28_01", "79_77", "104_01", "104_18", "104_21", "104_38", "138_54")
# The ASF bone that ends at each joint. The bone `radius` ends two thirds along the forearm, so it is not the wrist.
_LIMB_BONES = ("hipjoint", "femur", "tibia", "clavicle", "humerus", "wrist")
_BONES = bvh.map_joints(("l", "r"), _LIMB_BONES, spine="spine", neck="upperneck", head="head")
# ACCAD has one actor, so its validation frames are other views of the training clips. Nothing is selected on them.
_ACCAD_SPLITS = {"cross": "all", "wild_train": "train", "wild_validation": "train", "wild_test": "test"}


def load_clips(split: str) -> list[Clip]:
    """Return the clips of `split`. CMU's are named like `02_03` and sampled at 12 Hz or, for some subjects, 6 Hz."""
    if split in _ACCAD_SPLITS:
        return accad.load_clips(_ACCAD_SPLITS[split])
    if split not in ("train", "validation", "test"):
        raise ValueError(f"Unknown split {split!r}: expected train, validation, test, {', '.join(_ACCAD_SPLITS)}.")
    path = files.get_data_directory() / "cmu.npz"
    if not path.exists():
        write_clips(path, convert_archive(fetch_file(URL, SHA256)))
    return [clip for clip in read_clips(path) if _HELD_OUT.get(clip.subject, "train") == split]


def parse_subject(clip_name: str) -> int:
    """Return the subject number in `clip_name`."""
    return int(clip_name.partition("_")[0])


def convert_archive(path: Path) -> dict[str, np.ndarray]:
    """Return the poses `(T, 17, 3)`, metres, y up, of the benchmark's clips in CMU's archive, in natural order."""
    poses = {}
    with expect_content(path, "CMU's zip archive"), zipfile.ZipFile(path) as archive:
        members = {Path(member).name: member for member in archive.namelist() if "/subjects/" in member}
        names = natsorted(name.removesuffix(".amc") for name in members if re.fullmatch(r"\d+_\d+\.amc", name))
        for name in tqdm(names, desc="Converting CMU", unit="clip", leave=False, disable=None):
            if parse_subject(name) not in _DUPLICATE_SUBJECTS and name not in _ROOT_DROPOUTS:
                file_names = (f"{name.partition('_')[0]}.asf", f"{name}.amc")
                asf, amc = (archive.read(members[file_name]).decode("latin-1") for file_name in file_names)
                ends = acclaim.compute_bone_ends(asf, amc, FRAME_STRIDE)
                poses[name] = bvh.assemble_poses(ends | {"spine": (ends["root"] + ends["thorax"]) / 2}, _BONES)
    if not poses:
        raise ValueError(f"{path}: expected clips such as all_asfamc/subjects/01/01_01.amc, found none.")
    return poses


def write_clips(path: Path, poses: dict[str, np.ndarray]) -> None:
    """Store `poses`, `(T, 17, 3)` metres by clip name, concatenated and rounded to millimetres."""
    positions_mm = np.rint(np.concatenate(list(poses.values())) * 1000).astype(np.int16)
    lengths = np.array([len(clip) for clip in poses.values()], np.int32)
    with files.write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, positions_mm=positions_mm, clip=np.array(list(poses)), length=lengths)


@cache
def read_clips(path: Path) -> list[Clip]:
    """Return the clips that `write_clips` stored. Callers share the arrays and must not modify them."""
    with expect_content(path, "converted CMU clips"), path.open("rb") as file, np.load(file) as arrays:
        positions_mm, names, lengths = arrays["positions_mm"], arrays["clip"].tolist(), arrays["length"]
    positions = np.split(np.divide(positions_mm, 1000, dtype=np.float32), np.cumsum(lengths)[:-1])
    subjects = [parse_subject(name) for name in names]
    rates = [(60 if subject in _SUBJECTS_AT_60_HZ else 120) / FRAME_STRIDE for subject in subjects]
    return list(map(Clip, names, positions, rates, subjects))


DATASETS.register("cmu")(
    Dataset(
        "CMU motion capture",
        load_clips,
        view_counts={"wild_train": 8},  # with one view of so few poses, a model would memorise the detector's noise
        split_titles={"cross": "ACCAD", "wild": "ACCAD"},
        group_titles={"A": "general", "B": "walking", "C": "running"},
        smoke_dataset="sample",
    )
)
