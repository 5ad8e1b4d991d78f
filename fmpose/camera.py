"""Pinhole cameras. The camera frame has x right, y down and z away; the world has y up."""

import numpy as np


def make_intrinsics(focal: float, centre: tuple[float, float]) -> np.ndarray:
    """Return the 3x3 matrix of a camera with square pixels; `focal` and `centre` (x, y) are in pixels."""
    return np.array([[focal, 0.0, centre[0]], [0.0, focal, centre[1]], [0.0, 0.0, 1.0]])


def make_axis_rotation(axis: int, angle: np.ndarray) -> np.ndarray:
    """Return right-handed rotations `(..., 3, 3)` by `angle` `(...)`, radians, about x (0), y (1) or z (2)."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    rotation = np.zeros((*angle.shape, 3, 3), dtype=angle.dtype)
    rotation[..., axis, axis] = 1
    rotation[..., i, i] = rotation[..., j, j] = np.cos(angle)
    rotation[..., j, i] = np.sin(angle)
    rotation[..., i, j] = -rotation[..., j, i]
    return rotation


def make_orbit_rotation(azimuth: np.ndarray, elevation: np.ndarray, roll: np.ndarray) -> np.ndarray:
    """Return world-to-camera rotations `(..., 3, 3)` for angles `(...)` in degrees. Positive elevation looks down."""
    # The additional 180 degrees about x convert y up to y down.
    tilt = make_axis_rotation(0, np.radians(elevation + 180))
    return make_axis_rotation(2, np.radians(roll)) @ tilt @ make_axis_rotation(1, np.radians(azimuth))


def rotate_points(points: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Apply `rotation` `(..., 3, 3)` to `points` `(..., J, 3)`."""
    return points @ np.ascontiguousarray(np.swapaxes(rotation, -1, -2))


def project_points(points: np.ndarray, intrinsics: np.ndarray | None = None) -> np.ndarray:
    """Project camera-frame `points` `(..., 3)` to pixels `(..., 2)`, x then y; the focal length defaults to 1."""
    if intrinsics is not None:
        points = points @ intrinsics.T
    return points[..., :2] / points[..., 2:]


def unproject_pixels(pixels: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Return the camera-frame rays `(..., 3)`, with z = 1, through `pixels` `(..., 2)`."""
    inverse = np.linalg.inv(intrinsics)
    return pixels @ inverse[:, :2].T + inverse[:, 2]


def make_look_at_rotation(direction: np.ndarray) -> np.ndarray:
    """Return the smallest rotations `(..., 3, 3)` that map `direction` `(..., 3)` to the optical axis."""
    x, y, z = np.moveaxis(direction / np.linalg.norm(direction, axis=-1, keepdims=True), -1, 0)
    k = 1 / (1 + z)
    rows = [1 - k * x * x, -k * x * y, -x, -k * x * y, 1 - k * y * y, -y, x, y, z]
    return np.stack(rows, axis=-1).reshape(*x.shape, 3, 3)


def compute_bounding_box(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum corner `(..., D)` of `points` `(..., J, D)`, ignoring NaN; NaN if all are."""
    by_joint = np.ascontiguousarray(np.moveaxis(points, -2, 0))  # a reduction over the first axis is the fastest
    return np.fmin.reduce(by_joint), np.fmax.reduce(by_joint)
