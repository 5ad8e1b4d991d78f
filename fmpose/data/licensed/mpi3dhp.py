"""The test set of MPI-INF-3DHP (Mehta et al., 2017), with the height-normalised poses that its own script scores."""

from collections.abc import Iterator

import numpy as np

from fmpose.data.errors import expect_content
from fmpose.data.licensed import sources
from fmpose.data.licensed.tables import Table
from fmpose.utils.extras import require_extra

SOURCE = sources.Source("3dhp", "MPI-INF-3DHP", "https://vcai.mpi-inf.mpg.de/3dhp-dataset")
TABLE = "3DHP_dataset_orig_hrnet.h5"
LOADER_FILES = {"test": {"GSset_org.pt": "GS", "noGSset_org.pt": "no GS", "outdoorset_org.pt": "outdoor"}}
PARTS = ("test",)
_SCENES = {"TS1": "GS", "TS2": "GS", "TS3": "no GS", "TS4": "no GS", "TS5": "outdoor", "TS6": "outdoor"}
_TO_H36M = [14, 8, 9, 10, 11, 12, 13, 15, 1, 16, 0, 5, 6, 7, 2, 3, 4]


def read_recordings(part: str) -> Iterator[sources.Recording]:
    """Yield the frames of each sequence that are marked valid."""
    with require_extra("datasets"):
        import h5py

    for name, scene in _SCENES.items():
        path = SOURCE.require_path(f"{name}/annot_data.mat")
        with expect_content(path, "annotations in MATLAB's 7.3 format"), h5py.File(path, "r", locking=False) as file:
            is_valid = file["valid_frame"][:].ravel()
            frames = np.flatnonzero(is_valid)
            pixels, poses = file["annot2"][:][frames, 0], file["univ_annot3"][:][frames, 0][:, _TO_H36M] / 1000
        labels, boxes = sources.make_labels(poses, name, scene), sources.compute_square_boxes(pixels)
        images = [path.parent / "imageSequence" / f"img_{frame + 1:06d}.jpg" for frame in range(len(is_valid))]
        yield sources.Recording(labels, boxes, frames, images)


def read_table_labels(table: Table) -> np.ndarray:
    """Return the `sources.LABELS` of an official table."""
    names = table["action"].astype(str)
    return sources.make_labels(table["gt_3d_uni"].swapaxes(1, 2) / 1000, names, [_SCENES[name] for name in names])
