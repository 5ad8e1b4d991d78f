"""Calibrated 3D human pose from 2D heatmaps, keypoints or video.

Inside the library a pose is `(..., J, 3)`: metres, camera frame (x right, y down, z away), root at the origin, and
Human3.6M's 17 joints unless a skeleton says otherwise.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fmpose.experiments.predictions import score
    from fmpose.footage.pipeline import lift
    from fmpose.inference.fusion import fuse_views
    from fmpose.inference.lifter import Lifter, load

__all__ = ["Lifter", "fuse_views", "lift", "load", "score"]

_DEFINING_MODULES = {
    "score": "experiments.predictions",
    "fuse_views": "inference.fusion",
    "Lifter": "inference.lifter",
    "load": "inference.lifter",
    "lift": "footage.pipeline",
}


def __getattr__(name: str) -> Any:
    # Lazy imports keep torch out of `import fmpose` and `fmpose --help`.
    if name in _DEFINING_MODULES:
        return getattr(import_module(f"fmpose.{_DEFINING_MODULES[name]}"), name)
    if name.isidentifier() and find_spec(f"fmpose.{name}"):
        return import_module(f"fmpose.{name}")
    raise AttributeError(f"module 'fmpose' has no attribute {name!r}")


def _format_result(result: Any) -> dict[str, Any]:
    try:
        from fmpose.visualization.viewer import format_result
    except ModuleNotFoundError:  # without the notebooks extra, IPython displays the repr
        return {}
    return format_result(result)


# `inference` may not import `visualization`, so the viewer is registered here and not as a method of the result.
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _formatter = _shell.display_formatter.mimebundle_formatter
    _formatter.for_type_by_name("fmpose.inference.result", "LiftingResult", _format_result)
