"""Dense optical flow between two frames, by OpenCV's DIS or by FlowNet 2.0."""

from collections.abc import Callable

import numpy as np
import torch

from fmpose.utils import devices
from fmpose.utils.extras import require_extra

with require_extra("video"):
    import cv2

# Maps two uint8 RGB images (height, width, 3) to the first one's displacements (height, width, 2): x, y in pixels.
Estimator = Callable[[np.ndarray, np.ndarray], np.ndarray]


def dis(finest: int = 0, refinements: int = 5) -> Estimator:
    """Return an estimator that uses dense inverse search (Kroeger et al., 2016), which has no weights.

    It stops at the pyramid level `finest`. OpenCV's own default, 2, is a quarter of the resolution: much faster, but it
    does not resolve limbs a few pixels wide. The variational `refinements` sharpen edges and take half the
    time; the motion value does not need them.
    """
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(finest)
    search.setVariationalRefinementIterations(refinements)

    def estimate_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second))
        return search.calc(first, second, None)  # type: ignore[call-overload]

    return estimate_flow


def flownet2(weights: str | None = "things", device: str | None = None) -> Estimator:
    """Return an estimator that uses the paper's FlowNet 2.0 (Ilg et al., 2017), through ptlflow.

    `weights` is "things" (a 620 MB download, for research only), the path of a ptlflow checkpoint, or None for
    random weights, which are useful only for timing.
    """
    with require_extra("flownet"):
        import ptlflow

    model = ptlflow.get_model("flownet2", ckpt_path=weights).to(devices.select_device(device)).eval()

    @torch.no_grad()
    def estimate_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        images = torch.from_numpy(np.stack([first, second])).to(devices.get_device(model))
        bgr = images.flip(-1).movedim(-1, 1)[None] / 255
        return model({"images": bgr})["flows"][0, 0].movedim(0, -1).cpu().numpy()

    return estimate_flow


def compute_magnitude(flow: np.ndarray) -> np.ndarray:
    """Return the norm `(...)` of `flow` `(..., 2)`. For a difference of two flows it is the endpoint error."""
    return np.hypot(flow[..., 0], flow[..., 1])


def colourise_flow(flow: np.ndarray, max_magnitude: float) -> np.ndarray:
    """Return `flow` as an RGB image: direction as hue, and magnitude as saturation, up to `max_magnitude` pixels."""
    hue = np.degrees(np.arctan2(flow[..., 1], flow[..., 0])) % 360
    hsv = np.dstack([hue, np.minimum(compute_magnitude(flow) / max_magnitude, 1), np.ones_like(hue)])
    return cv2.cvtColor(hsv.astype(np.float32), cv2.COLOR_HSV2RGB).clip(0, 1)
