"""Camera motion: its rotation from the optical flow of the background, and its detection from sliding feet."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial.transform import Rotation, Slerp

from fmpose import camera
from fmpose.footage import scene
from fmpose.skeleton import JOINTS
from fmpose.utils.batching import select_evenly, split_range

IMAGE_SIDE = 320  # the longer side of the analysed frames; distances in this module are in their pixels
_CELL_SIDE, _MIN_INTERVAL = 20, 1 / 16  # pixels; seconds between analysed frames
_NOISE_GRADIENT = 1.0  # grey levels per pixel; cells with less texture get little weight
_STATIC_DISPLACEMENT, _INLIER_DISTANCE, _MAX_FIXED_DISPLACEMENT = 0.25, 0.5, 3.0
_MIN_TOTAL_WEIGHT, _MIN_INLIER_FRACTION, _MIN_FITTED_FRACTION, _MAX_ZOOM = 12.0, 0.5, 0.8, 0.2
_FOCAL_RATIOS = scene.DEFAULT_FOCAL_RATIO * np.geomspace(0.5, 8, 25)
_ANKLES = [JOINTS.index("right_ankle"), JOINTS.index("left_ankle")]
_GAIT_WINDOW, _MIN_GAIT_SPEED = 2.0, 0.35  # seconds; metres per second


class BackgroundFlow:
    """Collects the optical flow of a video's background on a grid of cells, and fits a rotating camera to it."""

    # The keyframe, which is the last frame that moved, and its C cells.
    image: np.ndarray
    grey: np.ndarray
    eigenvalues: np.ndarray  # (C, 2) of the structure tensor, ascending
    directions: np.ndarray  # (C, 2, 2) its eigenvectors, as rows
    is_foreground: np.ndarray  # (C,)

    def __init__(self) -> None:
        from fmpose.motion import optical_flow

        self.estimate_flow = optical_flow.dis(finest=1, refinements=0)
        self.times: list[float] = []
        # By the index in `times` of a frame that moved: (2 C, 6) rows of x, y, direction (2), flow along it, weight.
        self.constraints: dict[int, np.ndarray] = {}

    def add_frame(self, image: np.ndarray, time: float, boxes: np.ndarray) -> None:
        """Add an RGB `image`, whose `boxes` `(k, 2, 2)`, minimum and maximum corners in pixels, are foreground."""
        import cv2

        if self.times and time - self.times[-1] < _MIN_INTERVAL:
            return
        self.times.append(time)
        height, width = image.shape[:2]
        grid_size = max(width // _CELL_SIDE, 1), max(height // _CELL_SIDE, 1)

        def average_cells(*planes: np.ndarray) -> np.ndarray:
            return np.column_stack([cv2.resize(p, grid_size, interpolation=cv2.INTER_AREA).ravel() for p in planes])

        grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), (3, 3), 0)
        if len(self.times) == 1:
            self.centres = average_cells(*np.mgrid[:height, :width][::-1].astype(np.float32))
        margin = _CELL_SIDE / 2
        is_foreground = ((self.centres > boxes[:, :1] - margin) & (self.centres < boxes[:, 1:] + margin)).all(-1).any(0)
        if len(self.times) > 1:
            weights = self.eigenvalues / (self.eigenvalues[:, 1:] + _NOISE_GRADIENT**2)
            weights[is_foreground | self.is_foreground] = 0
            change = average_cells(np.square(grey - self.grey))[:, 0]
            is_static = change < _STATIC_DISPLACEMENT**2 * self.eigenvalues.sum(1)
            if weights.sum() >= _MIN_TOTAL_WEIGHT and weights[is_static].sum() > 0.6 * weights.sum():
                return  # the keyframe stays, so a fixed camera needs no flow and accumulates no drift
            flow = average_cells(*cv2.split(self.estimate_flow(self.image, image)))
            midpoints = np.repeat((self.centres + flow / 2 - [(width - 1) / 2, (height - 1) / 2])[:, None], 2, axis=1)
            rows = np.dstack([midpoints, self.directions, self.directions @ flow[..., None], weights])
            self.constraints[len(self.times) - 1] = rows.reshape(-1, 6).astype(np.float32)
        # Flow is measurable only along a gradient: weight each eigenvector of the structure tensor by its eigenvalue.
        dx, dy = (cv2.Sobel(grey, -1, order, 1 - order, scale=1 / 8) for order in (1, 0))
        tensors = average_cells(dx * dx, dx * dy, dy * dy)[:, [[0, 1], [1, 2]]]
        self.eigenvalues, eigenvectors = np.linalg.eigh(tensors)
        self.image, self.grey, self.directions, self.is_foreground = image, grey, eigenvectors.mT, is_foreground

    def estimate_rotation(self, time: np.ndarray, focal_ratio: float | None) -> tuple[np.ndarray | None, float | None]:
        """Return the rotations `(N, 3, 3)` from the camera at each `time` to the first camera, and the focal ratio.

        The focal ratio, the focal length over the longer image side, is estimated if it is None and the camera rotates.
        The rotations are None if the background shows no motion, and NaN if it shows a motion that is no rotation.
        """
        if not self.constraints:
            return None, focal_ratio
        constraints, side = np.array(list(self.constraints.values())), max(self.grey.shape)
        has_texture = constraints[..., 5].sum(1) >= _MIN_TOTAL_WEIGHT
        ratio = focal_ratio or _estimate_focal_ratio(constraints[has_texture], side)
        fits = [_fit_motion(constraints[batch], ratio * side) for batch in split_range(len(constraints), 256)]
        motion, inlier_fraction = map(np.concatenate, zip(*fits, strict=True))
        is_fitted = has_texture & (inlier_fraction > _MIN_INLIER_FRACTION)
        steps, is_known = np.zeros((len(self.times), 4)), np.ones(len(self.times), bool)
        steps[list(self.constraints)], is_known[list(self.constraints)] = motion, is_fitted
        unknown_rotation = np.full((len(time), 3, 3), np.nan, np.float32)
        if is_known.mean() < _MIN_FITTED_FRACTION:
            is_moving = has_texture & (np.linalg.norm(motion[:, :2], axis=1) * ratio * side > _INLIER_DISTANCE)
            return unknown_rotation if is_moving.sum() > (1 - _MIN_FITTED_FRACTION) * len(steps) else None, focal_ratio
        steps = np.column_stack([np.interp(self.times, np.array(self.times)[is_known], s[is_known]) for s in steps.T])
        window = min(round(3 / _MIN_INTERVAL), len(steps))
        pan = uniform_filter1d(np.linalg.norm(steps[:, :2], axis=1), window) * ratio  # in image sides; biases the zoom
        if (abs(uniform_filter1d(steps[:, 3], window)) - 0.3 * pan).max() * window > _MAX_ZOOM:
            return unknown_rotation, focal_ratio
        rotations = Rotation.from_matrix(list(accumulate(Rotation.from_rotvec(steps[:, :3]).as_matrix(), np.matmul)))
        if abs(rotations.as_rotvec() * side * [ratio, ratio, 0.5]).max() < _MAX_FIXED_DISPLACEMENT:
            return None, focal_ratio
        return Slerp(self.times, rotations)(time.clip(max=self.times[-1])).as_matrix().astype(np.float32), ratio


def _fit_motion(constraints: np.ndarray, focal: float) -> tuple[np.ndarray, np.ndarray]:
    """Fit a rotation vector and a log zoom `(n, 4)` to each of n frame pairs. Also return its soft inlier fraction.

    The model is the motion field of a rotating pinhole camera, and the solver is iteratively reweighted least squares.
    """
    x, y, nx, ny, flow, weights = np.moveaxis(constraints, -1, 0)
    radial = nx * x + ny * y
    design = np.stack([ny * focal + radial * y / focal, -nx * focal - radial * x / focal, nx * y - ny * x, radial], -1)
    robust_weights = weights
    for scale in _INLIER_DISTANCE * np.array([16, 8, 4, 2, 1.4, 1, 1, 1], np.float32):
        weighted = (design * robust_weights[..., None]).mT
        motion = np.linalg.solve(weighted @ design + np.eye(4, dtype=np.float32), weighted @ flow[..., None])
        agreement = 1 / (1 + np.square(((design @ motion)[..., 0] - flow) / scale))
        robust_weights = weights * agreement**2
    return motion[..., 0], (weights * agreement).sum(1) / weights.sum(1).clip(1e-6)


def _estimate_focal_ratio(constraints: np.ndarray, side: int) -> float:
    """Return the focal ratio that fits `constraints` best, with a prior at the default for when motion is slight."""
    speed = (abs(constraints[..., 4]) * constraints[..., 5]).sum(1)
    fastest = constraints[np.argsort(-speed)[: (len(speed) + 1) // 2]]
    sample = fastest[select_evenly(len(fastest), 24)]
    scores = np.array([_fit_motion(sample, ratio * side)[1].sum() for ratio in _FOCAL_RATIOS])
    return float(_FOCAL_RATIOS[np.argmax(scores - 0.02 * abs(np.log(_FOCAL_RATIOS / scene.DEFAULT_FOCAL_RATIO)))])


def detect_sliding_feet(tracks: Sequence[scene.Person], time: np.ndarray) -> bool:
    """Return whether stance feet slide backwards across the image in most gait, as when the camera follows a walker.

    The ground is at rest, so such a slide is camera motion that `Person.camera_rotation` does not account for.
    """
    rate, is_sliding = scene.compute_frame_rate(time) or 0, []
    for person in tracks if rate else []:
        ankles = person.pose[:, _ANKLES] + person.pelvis[:, None]
        points = np.concatenate([ankles, person.pelvis[:, None]], axis=1)
        rotation = np.tile(np.eye(3), (len(points), 1, 1)) if person.camera_rotation is None else person.camera_rotation
        steps = np.diff(camera.rotate_points(points, rotation), axis=0) @ rotation[1:, :, :1]
        velocity = steps[..., 0] / np.diff(time[person.start :][: len(points)]).clip(1e-6)[:, None]
        stance = velocity[np.arange(len(velocity)), (ankles[1:, :, 1] + ankles[:-1, :, 1]).argmax(1)]  # the lower ankle
        rows = np.flatnonzero(np.isfinite(stance) & np.asarray(person.observed)[1:, _ANKLES].all(1))
        if len(rows) < max(rate, 8):
            continue
        for window in np.array_split(rows, max(round(len(rows) / (_GAIT_WINDOW * rate)), 1)):
            slide = np.median(stance[window])
            if abs(gait_velocity := velocity[window, 2].mean() - slide) > _MIN_GAIT_SPEED:
                is_sliding.append(0.4 < -slide / gait_velocity < 1.6)
    return 2 * sum(is_sliding) > len(is_sliding)
