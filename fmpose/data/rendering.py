"""Benchmark motion as video whose optical flow is known exactly. It replaces Sintel.

An image is a stack of flat textured layers: a background, an ellipse for each bone, and an optional distractor.
Each layer moves by an affine transform, and the flow of a pixel is that of its top layer.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from fmpose import camera
from fmpose.data.sequences import Sequence
from fmpose.skeleton import PARENTS
from fmpose.utils.extras import require_extra

_RADII = np.array([9, 9, 6, 9, 9, 6, 17, 18, 6, 10, 7, 6, 5, 7, 6, 5]) / 100  # of each bone, metres
_UNIT_CIRCLE = np.stack([np.cos(np.arange(24) * np.pi / 12), np.sin(np.arange(24) * np.pi / 12), np.ones(24)])


def _import_opencv() -> Any:
    with require_extra("video"):
        import cv2
    return cv2


@cache
def _make_texture() -> np.ndarray:
    """Return smooth RGB noise `(512, 512, 3)` with detail at three scales."""
    cv2, rng = _import_opencv(), np.random.default_rng(0)
    octaves = (rng.standard_normal((side, side), np.float32) for side in (16, 48, 112))
    grey = np.sum([cv2.resize(octave, (512, 512), interpolation=cv2.INTER_CUBIC) for octave in octaves], axis=0)
    return (np.array([110, 130, 150]) + 24 * grey[..., None]).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Scene:
    """A sequence as 16:9 video, `height` pixels high. At `zoom` 1 that spans the protocol's 1000 pixels."""

    sequence: Sequence
    height: int = 144
    zoom: float = 1.0
    moving_camera: bool = False
    distractor: bool = False

    @cached_property
    def _camera_transforms(self) -> np.ndarray:
        """The affine transforms `(T, 3, 3)` from the protocol's pixels to an image of height 1."""
        time = np.arange(len(self.sequence.truth)) / self.sequence.fps * self.moving_camera
        transforms = camera.make_axis_rotation(2, 0.05 * np.sin(2.3 * time))
        transforms[:, :2] *= (self.zoom / 1000 * (1 + 0.08 * np.sin(1.3 * time)))[:, None, None]
        centre = np.column_stack([8 / 9 + 0.25 * np.sin(3.1 * time), 0.5 + 0.05 * np.sin(4.7 * time)])
        transforms[:, :2, 2] = centre - transforms[:, :2, :2] @ self.sequence.intrinsics[:2, 2]
        return transforms

    @cached_property
    def points(self) -> np.ndarray:
        """The simulated detector's keypoints `(T, 17, 2)` in this video's pixels."""
        transforms = self.height * self._camera_transforms[:, :2]
        return camera.rotate_points(self.sequence.keypoints[..., :2], transforms[..., :2]) + transforms[:, None, :, 2]

    def image(self, frame: int) -> np.ndarray:
        """Render one RGB frame, with 2x supersampling so that edges move by fractions of a pixel."""
        cv2, (transforms, top_layer) = _import_opencv(), self._rasterize_layers(frame, 2 * self.height)
        image = cv2.warpAffine(_make_texture(), transforms[0, :2], top_layer.shape[::-1], borderMode=cv2.BORDER_REFLECT)
        y, x = np.nonzero(top_layer > 0)
        layer = top_layer[y, x]
        inverse = np.linalg.inv(transforms)[layer, :2]
        size = np.append(_RADII, 0.3)[layer - 1, None] * [150, 75]  # texels from an ellipse's centre to its edge
        texel = (inverse[..., 0] * x[:, None] + inverse[..., 1] * y[:, None] + inverse[..., 2]) * size
        grid = np.resize(texel + 60 + 22.0 * layer[:, None], (len(x) // 1024 + 1, 1024, 2))  # remap limits each side
        colours = cv2.remap(_make_texture(), grid.astype(np.float32), None, cv2.INTER_LINEAR)
        image[y, x] = colours.reshape(-1, 3)[: len(x), ::-1] * np.array([1, 0.7, 0.5], np.float32)
        return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    def compute_flow(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the flow `(height, width, 2)`, pixels, between two frames, and the body mask of `first`."""
        (before, top_layer), (after, _) = (self._rasterize_layers(frame, self.height) for frame in (first, second))
        y, x = np.ogrid[: top_layer.shape[0], : top_layer.shape[1]]
        motion = (after @ np.linalg.inv(before) - np.eye(3))[top_layer, :2]
        flow = motion[..., 0] * x[..., None] + motion[..., 1] * y[..., None] + motion[..., 2]
        return flow.astype(np.float32), (top_layer > 0) & (top_layer <= len(_RADII))

    def _rasterize_layers(self, frame: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the layers' transforms `(L, 3, 3)` to pixels, from texels or the unit disc, and each pixel's layer."""
        joints = self.sequence.truth[frame] + self.sequence.pelvis[frame]
        pixels, parents = camera.project_points(joints, self.sequence.intrinsics), list(PARENTS[1:])
        depth = (joints[1:, 2] + joints[parents, 2]) / 2
        radius = (_RADII * self.sequence.intrinsics[0, 0] / depth)[:, None]
        half = (pixels[1:] - pixels[parents]) / 2
        axis = half / np.linalg.norm(half, axis=-1, keepdims=True)
        bones = np.stack([half + 0.8 * radius * axis, radius * axis[:, ::-1] * [-1, 1], pixels[1:] - half], axis=-1)
        time = frame / self.sequence.fps
        distractor = [[90, 0, -100 + 60 * np.cos(7 * time)], [0, 90, 500 + 300 * np.sin(7 * time)]]
        transforms = np.tile(np.eye(3), (len(bones) + 2, 1, 1))
        transforms[:, :2] = [[[5, 0, -780], [0, 5, -780]], *bones, distractor]
        transforms = np.diag([height, height, 1]) @ self._camera_transforms[frame] @ transforms

        cv2, top_layer = _import_opencv(), np.zeros((height, height * 16 // 9), np.uint8)
        outlines = (16 * transforms[:, :2] @ _UNIT_CIRCLE).round().astype(np.int32)  # four fractional bits
        for layer in [len(transforms) - 1] * self.distractor + (1 + np.argsort(-depth)).tolist():
            cv2.fillConvexPoly(top_layer, outlines[layer].T.copy(), layer, shift=4)
        return transforms, top_layer
