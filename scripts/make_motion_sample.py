"""Make the shipped motion sample from the two CMU clips in Debian's `assimp-testmodels`.

apt-get download assimp-testmodels && dpkg-deb -x assimp-testmodels_*.deb models
python scripts/make_motion_sample.py models/usr/share/assimp/models/BVH
"""

from pathlib import Path

import numpy as np
import typer

from fmpose.data import acclaim, bvh, cmu, sample

THORAX_BONE = 0.1166  # metres
ABOVE_THORAX = [node for joint, node in bvh.NODES.items() if not joint.endswith(("hip", "knee", "ankle"))]


def read_corrected_poses(path: Path) -> np.ndarray:
    """Return poses `(T, 17, 3)` at 12 Hz, restoring the thorax and wrist bones that the conversion to BVH lost."""
    nodes, _ = bvh.parse_bvh(path.read_bytes(), acclaim.UNIT)
    up = nodes["Spine1"] - nodes["Spine"]
    offset = THORAX_BONE * up / np.linalg.norm(up, axis=-1, keepdims=True)
    nodes |= {name: nodes[name] + offset for name in ABOVE_THORAX}
    for side in ("Left", "Right"):
        nodes[f"{side}Hand"] += (nodes[f"{side}Hand"] - nodes[f"{side}ForeArm"]) / 2
    nodes["Spine1"] = (nodes["Hips"] + nodes["Spine1"]) / 2  # the benchmark's spine joint
    return bvh.assemble_poses(nodes)[1 :: cmu.FRAME_STRIDE]  # frame 0 is a T-pose


def main(directory: Path) -> None:
    cmu.write_clips(sample.PATH, {name: read_corrected_poses(directory / f"{name}.bvh") for name in ("01_01", "01_03")})


if __name__ == "__main__":
    typer.run(main)
