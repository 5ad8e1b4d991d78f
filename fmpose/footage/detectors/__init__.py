"""2D detectors for photos and video.

A detector is a function `(path, fps=None, progress=False, start=None, end=None) -> Detections`, registered with
`@DETECTORS.register(name)`. `fps` replaces the footage's timestamps; `start` and `end` are in seconds.
"""

from collections.abc import Callable

from fmpose.footage.detections import Detections
from fmpose.utils.registry import Registry

DETECTORS = Registry[Callable[..., Detections]]("detector", "fmpose.footage.detectors")
