"""FMPose's loader files: pickled dataset objects that hold standardised heatmap cells and poses, but no heatmaps."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fmpose.data.errors import expect_content
from fmpose.data.frames import Frames
from fmpose.data.licensed import sources
from fmpose.utils import pickles

_CONTENT = "one of FMPose's loader files"
_SEGMENT_LENGTH = 150  # frames that count as one clip in a file that does not record their recording


def read_loaders(paths: list[Path], groups: dict[str, str | None]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `sources.LABELS` and the top cells `(N, 16, 2, 96)` of `paths`, given the group of each file name."""
    labels, cells = [], []
    for path in paths:
        with expect_content(path, _CONTENT):
            state = pickles.load_torch(path).state
            # The ground truth is in millimetres, with y up and z towards the camera.
            poses = np.asarray(state.get("p3d_gt_17j", state.get("p3d_gt"))) * [1e-3, -1e-3, -1e-3]
            if groups[path.name]:
                group = np.full(len(poses), groups[path.name])
                clip = sources.join_columns(group, np.arange(len(poses)) // _SEGMENT_LENGTH)
            else:
                rows = [list(row.values()) if isinstance(row, dict) else row for row in state["frame_info"]]
                group, subject, take = np.array(rows, dtype=str).T[:3]
                clip = sources.join_columns(subject, group, take)
            labels.append(sources.make_labels(poses, clip, group))
            cells.append(np.asarray(state["topks"], np.float32).reshape(len(poses), 16, 2, 96))
    return np.concatenate(labels), cells[0] if len(cells) == 1 else np.concatenate(cells)  # avoids a 5 GB copy


def _read_sampled_cells(path: Path) -> np.ndarray:
    with expect_content(path, _CONTENT):
        state = pickles.load_torch(path).state
        return np.concatenate([np.asarray(state["p2d_hrnet"])[..., None], state["topks"]], axis=-1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class LoaderFrames(Frames):
    """Frames that have heatmap cells but no heatmaps."""

    rows: np.ndarray  # (N,) indices into `top_cells`
    top_cells: np.ndarray
    paths: list[Path]
    has_heatmaps = False

    def heatmaps(self, index: np.ndarray) -> np.ndarray:
        raise ValueError(
            f"This model needs heatmaps, and {self.paths[0].parent} holds only the cells that top-k FMPose reads. Add "
            "the official heatmap table, or run `fmpose prepare`."
        )

    @cached_property
    def _sampled_cells(self) -> np.ndarray | None:
        """The input of the random-sampling variant, from the first `seed_N` directory that has it."""
        paths = [match for path in self.paths for match in sorted(path.parent.glob(f"seed_*/{path.name}"))[:1]]
        return np.concatenate(list(map(_read_sampled_cells, paths))) if len(paths) == len(self.paths) else None

    def compute_cells(self, kind: str, index: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cells = self.top_cells if kind == "top" else self._sampled_cells if kind == "random" else None
        return super().compute_cells(kind, index, rng) if cells is None else cells[self.rows[index]]
