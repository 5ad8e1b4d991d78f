"""The frame loop that the detectors share."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fmpose.footage import video
from fmpose.footage.detections import Detections


@dataclass
class FrameReader:
    """Takes a detector's arguments, and records the times and image sizes of the frames that it yields."""

    path: str | Path
    fps: float | None = None
    progress: bool = False
    start: float | None = None
    end: float | None = None
    times: list[float | None] = field(default_factory=list)
    sizes: set[tuple[int, int]] = field(default_factory=set)

    def __iter__(self) -> Iterator[tuple[np.ndarray, float | None, bool]]:
        """Yield `(image, time, is_last)`, while another thread decodes the next frames."""
        frames = video.read_frames(self.path, self.fps, self.start, self.end)
        total = video.count_frames(self.path) if self.start is None and self.end is None else None
        progress_bar = tqdm(
            None, "Detecting people", total, False, unit="frame", disable=None if self.progress else True
        )
        with progress_bar, ThreadPoolExecutor(1) as decoder:
            following, pending = next(frames, None), decoder.submit(next, frames, None)
            while following:
                (image, time), following, pending = following, pending.result(), decoder.submit(next, frames, None)
                self.times.append(time)
                self.sizes.add(image.shape[1::-1])
                if time is not None and len(self.sizes) > 1:
                    raise ValueError(
                        f"{self.path}: the photos of a sequence must have one size; omit --fps for stills."
                    )
                yield image, time, following is None
                progress_bar.update()

    def collect_detections(self, records: list[tuple[int, np.ndarray, int]], layout: str) -> Detections:
        """Return `records` of `(frame index, peaks, label)` as the detections of the frames that were read."""
        if not self.times:
            raise ValueError(f"{self.path}: there are no frames between start={self.start} and end={self.end} seconds.")
        if not records:
            raise ValueError(f"{self.path}: nobody was found.")
        frame, peaks, labels = (np.array(column) for column in zip(*records, strict=True))
        time = None if self.times[0] is None else np.array(self.times)
        size = next(iter(self.sizes)) if len(self.sizes) == 1 else None
        return Detections(frame, peaks, labels, layout, len(self.times), time, size)
