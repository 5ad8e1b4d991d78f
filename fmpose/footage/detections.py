"""The common output of 2D detectors and keypoint readers."""

from dataclasses import dataclass

import numpy as np

from fmpose import limits
from fmpose.peaks import CHANNELS
from fmpose.skeleton import get_layout_names


@dataclass(frozen=True, eq=False)
class Detections:
    """D detections, each of one person in one frame, in any order. An empty frame has none."""

    frame: np.ndarray  # (D,) int, the row of the output, from 0
    peaks: np.ndarray  # (D, J, 9), image pixels, x right and y down
    label: np.ndarray  # (D,) int, the source's track id, or -1
    layout: str
    frames: int  # the number of rows
    time: np.ndarray | None = None  # (frames,) seconds, non-decreasing; None when the frames are unrelated stills
    size: tuple[int, int] | None = None  # the image's width and height in pixels
    one_person: bool = False  # the format holds one person only, so all detections share one identity

    def __post_init__(self) -> None:
        expected = (len(self.frame), len(get_layout_names(self.layout)), CHANNELS)
        if self.peaks.shape != expected:
            raise ValueError(f"Expected peaks of shape {expected} for {self.layout}, got {self.peaks.shape}.")
        limits.check_limit("frames", self.frames)
        limits.check_limit("people", np.unique(self.frame, return_counts=True)[1].max(initial=0))
