"""Google's two BlazePose networks: a person detector, and a landmark network that outputs one person's heatmaps.

A region of interest (`roi`) is `(2, 2)`, image pixels: the hip centre, then a point above the head.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fmpose import files
from fmpose import peaks as pk
from fmpose.data.downloads import fetch_file
from fmpose.footage.detectors import wheels
from fmpose.heatmaps import find_peaks
from fmpose.skeleton import LAYOUTS, find_flip_indices
from fmpose.utils.extras import require_extra

with require_extra("video"):
    import cv2
    from ai_edge_litert.interpreter import Interpreter

LAYOUT = "mediapipe33"
_WHEEL = "mediapipe==0.10.21"  # later releases contain no models
_MODELS = {
    "mediapipe/modules/pose_detection/pose_detection.tflite": (
        "9ba9dd3d42efaaba86b4ff0122b06f29c4122e756b329d89dca1e297fd8f866c"
    ),
    "mediapipe/modules/pose_landmark/pose_landmark_full.tflite": (
        "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f"
    ),
}
_HEAVY_URL = "https://storage.googleapis.com/mediapipe-assets/pose_landmark_heavy.tflite?generation=1661875897944151"
_HEAVY_SHA256 = "59e42d71bcd44cbdbabc419f0ff76686595fd265419566bd4009ef703ea8e1fe"
_JOINT_COUNT, _FLIP_INDICES = len(LAYOUTS[LAYOUT]), find_flip_indices(LAYOUTS[LAYOUT])
_DETECTOR_SIZE, _CROP_SIZE, _CELL_SIZE = 224, 256, 4  # pixels of the networks' inputs
_ANCHORS = np.concatenate([
    np.repeat((np.indices((_DETECTOR_SIZE // stride,) * 2)[::-1].reshape(2, -1).T + 0.5) * stride, count, axis=0)
    for stride, count in ((8, 2), (16, 2), (32, 6))
])  # fmt: skip
_MIN_PROPOSAL_SCORE = 0.3  # low, because the landmark network verifies every proposal
_MAX_PEAK_DISTANCE = 3.5  # cells; MediaPipe refines a regressed joint within a 7x7 window of its heatmap
_MIN_PEAK_SCORE = 0.5  # and only if the heatmap reaches this value
_OCCLUDED_SCORE = 0.3


class Detection(NamedTuple):
    peaks: np.ndarray  # (33, 9), image pixels
    roi: np.ndarray  # for the next frame
    presence: float  # the probability that the region contains a person


def fetch_model_files() -> list[Path]:
    """Return the paths of both networks: in the data directory, or else downloaded once into the cache."""
    names = [PurePosixPath(member).name for member in _MODELS]
    for directory in (files.get_data_directory(), files.get_cache_directory()):
        if all((directory / name).is_file() for name in names):
            break
    else:
        wheels.extract_members(_WHEEL, _MODELS, directory)
    return [directory / name for name in names]


class BlazePose:
    """Runs both networks on `(height, width, 3)` uint8 RGB images."""

    def __init__(self, is_heavy: bool = False) -> None:
        self._detector_path, path = fetch_model_files()
        if is_heavy:
            path = fetch_file(_HEAVY_URL, _HEAVY_SHA256, "pose_landmark_heavy.tflite")
        self._landmarker = _load_network(path)

    @cached_property
    def _detector(self) -> Interpreter:
        return _load_network(self._detector_path)

    def propose_rois(self, image: np.ndarray, centre: np.ndarray, size: float) -> Iterator[np.ndarray]:
        """Yield candidate regions, best first, in the square of `size` pixels around `centre` (x, y)."""
        crop, to_image = _crop_image(image, centre, np.array([0, -size / 2]), _DETECTOR_SIZE, cv2.BORDER_CONSTANT)
        offsets, logits = _run_network(self._detector, crop / np.float32(127.5) - 1, (0, 1))
        rows = np.flatnonzero(expit(logits[:, 0]) > _MIN_PROPOSAL_SCORE)
        scores, offsets, anchors = expit(logits[rows, 0]), offsets[rows], _ANCHORS[rows]
        faces, rois = offsets[:, :2] + anchors, offsets[:, 4:8].reshape(-1, 2, 2) + anchors[:, None]
        while scores.any():  # weighted non-maximum suppression
            best = scores.argmax()
            weights = scores * (np.abs(faces - faces[best]).max(-1) <= abs(offsets[best, 2]) / 2)
            yield _transform_points(np.average(rois, 0, weights), to_image)
            scores = scores - weights

    def detect_joints(self, image: np.ndarray, roi: np.ndarray, is_flipped: bool = False) -> Detection:
        """Detect the person in `roi`. Joints outside the image, or with a negative presence logit, are NaN.

        If `is_flipped`, the network runs on the mirrored crop, and its result is mapped back.
        """
        crop, to_image = _crop_image(image, roi[0], 1.25 * (roi[1] - roi[0]), _CROP_SIZE, cv2.BORDER_REPLICATE)
        if is_flipped:
            crop, to_image = cv2.flip(crop, 1), to_image @ [[-1, 0, _CROP_SIZE], [0, 1, 0], [0, 0, 1]]
        landmarks, presence, logits = _run_network(self._landmarker, crop / np.float32(255), (0, 1, 3))
        joints, auxiliary = np.split(landmarks.reshape(-1, 5), [_JOINT_COUNT])
        maps = expit(np.ascontiguousarray(np.moveaxis(logits, -1, 0)[:_JOINT_COUNT]))
        peaks = _merge_regression(find_peaks(maps), joints[:, :2] / _CELL_SIZE, expit(joints[:, 3]))
        peaks = pk.transform_peaks(peaks, to_image @ np.diag([_CELL_SIZE, _CELL_SIZE, 1]))
        is_inside = ((peaks[:, pk.POSITION] >= 0) & (peaks[:, pk.POSITION] <= image.shape[1::-1])).all(-1)
        peaks[~is_inside | (joints[:, 4] < 0)] = np.nan
        next_roi = _transform_points(auxiliary[:2, :2], to_image)
        return Detection(peaks[_FLIP_INDICES] if is_flipped else peaks, next_roi, float(presence[0]))


def _merge_regression(peaks: np.ndarray, regressed: np.ndarray, visibility: np.ndarray) -> np.ndarray:
    """Combine heatmap `peaks` `(J, 9)` with the `regressed` joints `(J, 2)`, in cells, and their `visibility` `(J,)`.

    A high peak has less jitter, but the regression confuses left and right less often. Occluded joints have sharp
    peaks too, so only `visibility` identifies them.
    """
    is_far = np.linalg.norm(peaks[:, pk.POSITION] - regressed, axis=-1) > _MAX_PEAK_DISTANCE
    uses_regression = is_far | (peaks[:, pk.SCORE] < _MIN_PEAK_SCORE)
    peaks[is_far, pk.SECONDARY_POSITION.start :] = peaks[is_far, : pk.SCORE + 1]
    peaks[uses_regression, pk.POSITION] = regressed[uses_regression]
    peaks[:, pk.SCORE] = np.minimum(peaks[:, pk.SCORE], np.maximum(visibility * ~is_far, _OCCLUDED_SCORE))
    return peaks


def _load_network(path: Path) -> Interpreter:
    """Load a network without the start-up message that LiteRT prints from C++, which no option disables."""
    network = Interpreter(model_content=path.read_bytes())
    with Path(os.devnull).open("w") as null_file:
        stderr = os.dup(2)
        os.dup2(null_file.fileno(), 2)
        try:
            network.allocate_tensors()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    return network


def _run_network(network: Interpreter, image: np.ndarray, outputs: tuple[int, ...]) -> list[np.ndarray]:
    network.set_tensor(network.get_input_details()[0]["index"], image[None])
    network.invoke()
    details = network.get_output_details()
    return [network.get_tensor(details[output]["index"])[0] for output in outputs]


def _transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def _crop_image(
    image: np.ndarray, centre: np.ndarray, up: np.ndarray, size: int, border: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a square crop of `size` pixels whose top edge is at `centre + up`, and its 3x3 map to the image."""
    x, y = up * 2 / size
    to_image = np.array([[-y, -x, 0], [x, -y, 0], [0, 0, 1]])
    to_image[:2, 2] = centre - to_image[:2, :2].sum(-1) * size / 2
    supersampling = 2 if np.hypot(x, y) > 1.5 else 1  # against aliasing
    warp = to_image[:2] @ np.diag([1 / supersampling, 1 / supersampling, 1])
    warp[:, 2] += (warp[:, :2].sum(-1) - 1) / 2  # OpenCV's origin is a pixel centre, the networks' a pixel corner
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(image, warp, (size * supersampling,) * 2, flags=flags, borderMode=border)
    return cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA), to_image
