"""From heatmaps or keypoints to 3D hypotheses."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from fmpose import camera, heatmaps
from fmpose import peaks as pk
from fmpose.files import ASSETS
from fmpose.inference import plausibility, sampling, sequences, validation
from fmpose.inference.result import LiftingResult
from fmpose.inference.sampling import SamplingConfig
from fmpose.models import checkpoints
from fmpose.models.base import HeatmapModel
from fmpose.models.default import DefaultModel
from fmpose.skeleton import H36M, LAYOUTS, MPII_JOINTS, get_layout_names
from fmpose.utils import devices
from fmpose.utils.batching import split_range

SHIPPED = ("default", "paper")
_HEATMAPS_ONLY = (
    "This model takes single frames of 64 x 64 heatmaps only; the papers' models take mpii16 heatmaps. "
    "For keypoints, other layouts or sequences, use the default model: fmpose.load()."
)


def load(model: str | Path = "default", device: str | torch.device | None = None) -> "Lifter":
    """Load the shipped `"default"` or `"paper"` model, or the checkpoint at a path; on a GPU if there is one."""
    path = ASSETS / f"{model}.safetensors" if model in SHIPPED else Path(model).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{model}: expected 'default', 'paper' or the path of a checkpoint file.")
    with path.open("rb") as file:
        is_torch_file = file.read(4).startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a"))
    if is_torch_file:
        from fmpose.models import released

        return Lifter(released.load(path), device)
    return Lifter(checkpoints.load_model(path), device)


class Lifter:
    """Lifts N frames of one person each. The methods share these arguments:

    - `layout`: the order of the joints, a key of `fmpose.skeleton.LAYOUTS`.
    - `hypotheses`, `seed`: the seed determines the noise, so results do not depend on batching. A single hypothesis
      starts from zero and has a NaN `spread`.
    - `fps` or `time` `(N,)`, seconds: the frames are one person's sequence. The point estimate and each
      hypothesis are then motions with constant bone lengths.
    - `intrinsics` `(3, 3)`: rotates the pose into the true camera frame. Otherwise the person is assumed to be on the
      optical axis, so shifting or scaling the input changes nothing.
    """

    def __init__(self, model: torch.nn.Module, device: str | torch.device | None = None) -> None:
        if not isinstance(model, DefaultModel | HeatmapModel):
            raise ValueError(f"Expected a model that samples hypotheses, got a {type(model).__name__}.")
        self.device = devices.select_device(device)
        self.model = model.to(self.device).eval()

    def from_keypoints(
        self,
        points: ArrayLike,
        layout: str,
        *,
        hypotheses: int = 200,
        seed: int = 0,
        fps: float | None = None,
        time: ArrayLike | None = None,
        intrinsics: ArrayLike | None = None,
    ) -> LiftingResult:
        """Lift keypoints `(N, J, 2 or 3)`: x right and y down in pixels, then an optional score. NaN is missing."""
        peaks = validation.validate_keypoints(points, layout, intrinsics)
        return self.from_peaks(
            peaks, layout, hypotheses=hypotheses, seed=seed, fps=fps, time=time, intrinsics=intrinsics
        )

    def from_heatmaps(
        self,
        maps: ArrayLike,
        layout: str | None = None,
        *,
        boxes: ArrayLike | None = None,
        hypotheses: int = 200,
        seed: int = 0,
        fps: float | None = None,
        time: ArrayLike | None = None,
        intrinsics: ArrayLike | None = None,
    ) -> LiftingResult:
        """Lift heatmaps `(N, J, h, w)` with peaks up to 1. A map lower than 0.1 is a missing joint.

        `boxes` `(N, 4)` give each map's left, top, right and bottom in the image, in pixels. They are needed with
        `intrinsics`, and whenever the maps' cells are not square. A `HeatmapModel` needs no `layout`: it takes its
        `config.heatmap_count` maps in the order of its training set.
        """
        if boxes is None and intrinsics is not None:
            raise ValueError("Expected boxes= with intrinsics=, to locate the heatmaps in the image.")
        if isinstance(self.model, HeatmapModel):
            if fps is not None or time is not None:
                raise ValueError(_HEATMAPS_ONLY)
            return _lift_heatmaps(self.model, maps, layout, boxes, intrinsics, SamplingConfig(hypotheses, seed))
        if layout is None:
            raise ValueError(f"Expected layout= for the default model: one of {', '.join(LAYOUTS)}.")
        maps = validation.validate_heatmaps(maps, layout)
        cell_to_pixel = None if boxes is None else validation.validate_boxes(boxes, maps.shape)
        peaks = np.empty((*maps.shape[:2], pk.CHANNELS))
        for batch in split_range(len(maps), 2**19 // max(maps[:1].size, 1)):  # fits the CPU's cache
            peaks[batch] = heatmaps.find_peaks(maps[batch])
        if cell_to_pixel is not None:
            peaks = pk.transform_peaks(peaks, cell_to_pixel)
        plausibility.check_joint_order(peaks[..., pk.POSITION], layout)
        return self.from_peaks(
            peaks, layout, hypotheses=hypotheses, seed=seed, fps=fps, time=time, intrinsics=intrinsics
        )

    def from_peaks(
        self,
        peaks: ArrayLike,
        layout: str,
        *,
        hypotheses: int = 200,
        seed: int = 0,
        fps: float | None = None,
        time: ArrayLike | None = None,
        intrinsics: ArrayLike | None = None,
    ) -> LiftingResult:
        """Lift peaks `(N, J, 9)` (see `fmpose.peaks`), so that a long video need not keep its heatmaps."""
        if not isinstance(self.model, DefaultModel):
            raise ValueError(_HEATMAPS_ONLY)
        peaks = validation.validate_joint_array(peaks, layout, "peaks", "9", [(pk.CHANNELS,)])
        time, intrinsics = validation.validate_times(len(peaks), fps, time), validation.validate_intrinsics(intrinsics)
        names, config = get_layout_names(layout), SamplingConfig(hypotheses, seed)
        if time is None:
            return sampling.lift_frames(self.model, peaks, names, intrinsics, config)
        return sequences.lift_sequence(self.model, peaks, names, intrinsics, config, time)

    def from_cells(self, cells: np.ndarray, *, hypotheses: int = 200, seed: int = 0) -> LiftingResult:
        """Lift stored `cells` (see `fmpose.models.heatmap_conditioning`) with a heatmap model."""
        if not isinstance(self.model, HeatmapModel):
            raise ValueError("The default model needs heatmaps or keypoints, and these frames hold only top-k cells.")
        return sampling.lift_cells(self.model, cells, np.ones(len(cells), bool), None, SamplingConfig(hypotheses, seed))


def _lift_heatmaps(
    model: HeatmapModel,
    maps: ArrayLike,
    layout: str | None,
    boxes: ArrayLike | None,
    intrinsics: ArrayLike | None,
    config: SamplingConfig,
) -> LiftingResult:
    is_mpii = (model.config.skeleton, model.config.heatmap_count) == (H36M, len(MPII_JOINTS))
    if is_mpii and layout not in (None, "mpii16"):
        raise ValueError(_HEATMAPS_ONLY)
    maps = validation.validate_heatmaps(maps, "mpii16" if is_mpii else model.config.heatmap_count)
    if maps.shape[2:] != (64, 64):
        raise ValueError(_HEATMAPS_ONLY)
    rotation, intrinsics = None, validation.validate_intrinsics(intrinsics)
    if boxes is not None:
        cell_to_pixel = validation.validate_boxes(boxes, maps.shape)
        if not np.allclose(cell_to_pixel[:, 0, 0], cell_to_pixel[:, 1, 1], rtol=0.02):
            raise ValueError("Expected square boxes: this model was trained on square crops.")
        if intrinsics is not None:
            centres = (cell_to_pixel @ [31.5, 31.5, 1])[:, :2]
            rotation = camera.make_look_at_rotation(camera.unproject_pixels(centres, intrinsics))
    heights = maps.max((2, 3))
    is_valid = ((heights > maps.min((2, 3))) & np.isfinite(heights)).all(1)  # these models cannot omit a blank map
    # The cells are a copy, so the caller may reuse `maps` before the hypotheses are read.
    batches = (np.where(is_valid[batch, None, None, None], maps[batch], 0) for batch in split_range(len(maps), 64))
    cells = np.concatenate([model.encode_heatmaps(batch, config.seed) for batch in batches] or [[]])
    return sampling.lift_cells(model, cells, is_valid, rotation, config)
