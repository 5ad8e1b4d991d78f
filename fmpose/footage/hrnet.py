"""The paper's detector: HRNet-W32 (Sun et al., 2019) with MPII's 16 joints, on FMPose's crops."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pooch
import torch
from safetensors.torch import load_file
from torch.nn import functional

from fmpose import peaks as pk
from fmpose.data.licensed.sources import CROP_SIZE, FMPOSE_SITE, compute_square_boxes
from fmpose.footage import video
from fmpose.footage.detectors import roi_tracking
from fmpose.utils import devices, pickles
from fmpose.utils.extras import require_extra

_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_SITES = f"https://github.com/leoxiaobin/deep-high-resolution-net.pytorch or {FMPOSE_SITE}"
# The released files omit the last module's coarser outputs, which are unused, and may omit the batch counters.
_OPTIONAL_KEYS = re.compile(r"stage4\.2\.fuse_layers\.[123]|.*_tracked")


def crop_image(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the network input `(255, 255, 3)`: the `box` of a uint8 RGB `image`, padded with black to a square."""
    corner, end = np.round(box).astype(int).reshape(2, 2)
    side = max(*(end - corner), 1)
    origin = corner - (side - (end - corner)) // 2
    (left, top), (right, bottom) = np.clip([corner, end], 0, image.shape[1::-1])
    stride = side // 4096 + 1  # bounds memory: a joint beside the camera projects far outside the image
    visible = image[top:bottom:stride, left:right:stride]
    x, y = np.maximum((left, top) - origin, 0) // stride
    square = torch.zeros(1, -(-side // stride), -(-side // stride), 3)
    square.numpy()[0, y : y + visible.shape[0], x : x + visible.shape[1]] = visible
    resized = functional.interpolate(square.movedim(-1, 1), CROP_SIZE, mode="bilinear", antialias=True)
    return (resized[0].movedim(0, -1).numpy() / 255 - _MEAN) / _STD


def _fetch_weights(weights: str | Path) -> Path:
    if match := re.fullmatch(r"hf://(datasets/)?([^/]+/[^/]+)/(.+)", str(weights)):
        with require_extra("hrnet"):
            from huggingface_hub import hf_hub_download
        return Path(hf_hub_download(match[2], match[3], repo_type="dataset" if match[1] else None))
    if not (path := Path(weights).expanduser()).is_file():
        raise FileNotFoundError(
            f"{weights} is neither a file nor hf://OWNER/NAME/FILE. Get HRNet-W32's MPII weights from {_SITES}."
        )
    return path


class HRNet:
    """`weights` is a file, or `hf://[datasets/]OWNER/NAME/FILE` on the Hugging Face hub."""

    def __init__(self, weights: str | Path, device: str | torch.device | None = None) -> None:
        with require_extra("hrnet"):
            import timm

        path = _fetch_weights(weights)
        state: Any = load_file(path) if path.suffix == ".safetensors" else pickles.load_torch(path)
        state = state.get("net", state) if isinstance(state, dict) else {}
        # timm's defaults would add a classifier's layers, one of them also called final_layer.
        self.network = timm.create_model("hrnet_w32", features_only=True, feature_location="", out_indices=(1,))
        self.network.final_layer = torch.nn.Conv2d(32, 16, 1)
        for key, tensor in self.network.state_dict().items():
            if not _OPTIONAL_KEYS.match(key) and (shape := getattr(state.get(key), "shape", None)) != tensor.shape:
                raise ValueError(f"{path}: expected HRNet-W32 for 16 joints, with {key} {tensor.shape}, got {shape}.")
        self.network.load_state_dict(state, strict=False)
        self.network.to(devices.select_device(device)).eval()
        self.fingerprint = pooch.file_hash(path)

    @torch.inference_mode()
    def compute_heatmaps(self, crops: list[np.ndarray]) -> np.ndarray:
        """Return heatmaps `(N, 16, 64, 64)` in MPII order, float16 as in the paper, for results of `crop_image`."""
        images = torch.from_numpy(np.stack(crops)).to(devices.get_device(self.network)).movedim(-1, 1)
        return self.network.final_layer(self.network(images)[0]).half().cpu().numpy()

    def detect(self, path: str | Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return heatmaps, boxes `(D, 4)` and frame indices `(D,)` of BlazePose's detections in images or a video."""
        detections = roi_tracking.detect_people(path)
        order = np.argsort(detections.frame, kind="stable")
        frames, boxes = detections.frame[order], compute_square_boxes(detections.peaks[order][..., pk.POSITION])
        heatmaps = [
            self.compute_heatmaps([crop_image(frame.image, box) for box in frame_boxes])
            for index, frame in enumerate(video.read_frames(path))
            if len(frame_boxes := boxes[slice(*np.searchsorted(frames, [index, index + 1]))])
        ]
        return np.concatenate(heatmaps), boxes, frames
