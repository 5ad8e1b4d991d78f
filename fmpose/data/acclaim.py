"""Forward kinematics for Acclaim skeletons (ASF) and motions (AMC), as CMU writes them: degrees, axes in XYZ order."""

import re
from collections import defaultdict

import numpy as np
from scipy.spatial.transform import Rotation

UNIT = 0.0254 / 0.45  # metres: CMU's lengths are inches times 0.45


def compute_bone_ends(asf: str, amc: str, stride: int = 1) -> dict[str, np.ndarray]:
    """Return the positions `(T, 3)`, metres, of the root and of each bone's distal end, in every `stride`-th frame."""
    bones, channels = _parse_bones(asf), _parse_channels(amc, stride)
    ends = {"root": channels["root"][:, :3] * UNIT}
    rotations = {"root": _make_rotation(channels["root"][:, 3:])}
    for line in asf.partition(":hierarchy")[2].strip().splitlines():
        parent, *children = line.split() or [""]
        for name in children:
            bone = bones[name]
            angles = np.zeros_like(ends["root"])
            for column, channel in enumerate(bone.get("dof", [])):
                angles[:, ("rx", "ry", "rz").index(channel)] = channels[name][:, column]
            # A bone's angles are about its local axes, and its direction is in the world frame.
            axes = _make_rotation(np.array(bone["axis"][:3], dtype=float))
            rotations[name] = rotations[parent] @ axes @ _make_rotation(angles) @ axes.T
            offset = np.array(bone["direction"], dtype=float) * float(bone["length"][0]) * UNIT
            ends[name] = ends[parent] + rotations[name] @ offset
    return ends


def _make_rotation(euler_degrees: np.ndarray) -> np.ndarray:
    return Rotation.from_euler("xyz", euler_degrees, degrees=True).as_matrix()


def _parse_bones(asf: str) -> dict[str, dict[str, list[str]]]:
    section = asf.partition(":bonedata")[2].partition(":hierarchy")[0]
    blocks = re.findall(r"\bbegin\b(.*?)\bend\b", section, flags=re.DOTALL)
    bones = [{words[0]: words[1:] for words in map(str.split, block.splitlines()) if words} for block in blocks]
    return {bone["name"][0]: bone for bone in bones}


def _parse_channels(amc: str, stride: int) -> dict[str, np.ndarray]:
    rows = defaultdict(list)
    for frame in re.split(r"\n\d+[ \t\r]*\n", amc)[1::stride]:  # a line that holds only a number starts a frame
        for words in filter(None, map(str.split, frame.splitlines())):
            rows[words[0]].append(words[1:])
    return {name: np.array(values, dtype=float) for name, values in rows.items()}
