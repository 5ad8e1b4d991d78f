"""One actor from the ACCAD Open Motion Project, The Ohio State University (CC BY 3.0): 69 clips at 30 Hz."""

import zipfile
from functools import cache
from pathlib import Path, PurePosixPath

from natsort import natsorted

from fmpose.data import bvh
from fmpose.data.clips import Clip
from fmpose.data.downloads import fetch_file
from fmpose.data.errors import expect_content

URL = "https://accad.osu.edu/sites/accad.osu.edu/files/Male1_bvh.zip"
SHA256 = "1cd26aeac2ee7f20e3c0fe5082e633201bb136a714ae8f684a4f34c4421f4627"


def load_clips(split: str = "all") -> list[Clip]:
    """Return the clips of "all", "train" or "test", named like `B12`. A test clip's number is divisible by 3."""
    if split not in ("all", "train", "test"):
        raise ValueError(f"Unknown split {split!r}: expected all, train or test.")
    clips = _read_archive(fetch_file(URL, SHA256))
    return [clip for clip in clips if split in ("all", "train" if int(clip.name[1:]) % 3 else "test")]


@cache
def _read_archive(path: Path) -> list[Clip]:
    clips = []
    with expect_content(path, "ACCAD's zip archive"), zipfile.ZipFile(path) as archive:
        for member in map(PurePosixPath, archive.namelist()):
            if member.match("Male1_*.bvh"):
                nodes, fps = bvh.parse_bvh(archive.read(str(member)), unit=0.01)
                clips.append(Clip(member.name.split("_")[1], bvh.assemble_poses(nodes), fps))
    if not clips:
        raise ValueError(f"{path}: expected clips named Male1_*.bvh, found none.")
    return natsorted(clips, key=lambda clip: clip.name)
