"""The up direction, the height of the support surface and the foot contacts of lifted motion.

`points` are `(n, 21, 3)`, metres: the 17 joints, then the right heel, right toe, left heel and left toe. They are
consecutive frames with y up, unless a function states otherwise. `rays` `(n, 3)` are the unit vectors from the camera
to the feet; position errors are several times larger along a ray than across it.
"""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d, grey_closing, grey_opening, median_filter
from scipy.optimize import minimize
from scipy.signal import find_peaks
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from fmpose.footage.scene import find_segments, interpolate_linearly
from fmpose.kinematics import ARMS, LEGS, SHOULDER_TO_ANKLE_FRACTION, estimate_stature, normalize_vectors
from fmpose.skeleton import H36M

ANKLE_HEIGHT_FRACTION = 0.04  # of the stature
_TOE_TOLERANCE = 0.02  # of the stature: the height of a toe marker above the sole
_ANKLES = LEGS[2]
_FEET = slice(H36M.joint_count, None)
_HORIZONTAL = np.array([1.0, 0.0, 1.0])
# Standard deviations, radians: of the camera's roll and pitch, of the body's lean at rest and along its direction of
# travel, and of the slope of a level path across and along the ray.
_ROLL_STD, _PITCH_STD, _LEAN_STD, _TRAVEL_LEAN_STD, _SLOPE_STD, _RAY_SLOPE_STD = np.radians([2, 15, 2, 8, 1, 5])
_CLIMB_COST = 4.5  # the negative log probability at which the cost of a sloping path saturates
_MAX_FLIGHT_DURATION, _MIN_FLIGHT_HEIGHT, _MAX_STRIDE_HEIGHT = 1.0, 0.06, 0.15  # seconds, then metres
_MIN_FLIGHT_ACCELERATION = 2.0  # m/s²; below gravity, to allow for smoothing and for playback at half speed
_MIN_RISE, _MIN_SLOPE, _MIN_RAY_SLOPE = 0.12, 0.14, 0.25  # metres, then gradients across and along the ray
_DEPTH_ERROR_RANGE = 0.1, 0.3  # fractions of the distance from the camera
_MAX_CONTACT_HEIGHT, _MAX_LEG_SHIFT = 0.08, 0.15  # metres
_ROLL_RANGE = 0.02, 0.12  # metres between heel and toe heights, over which the pivot moves to the sole
_MIN_SWING_DURATION = 0.15  # seconds; a shorter interruption of a contact is noise
_DEPTH_TIME_CONSTANT = 0.7  # seconds; foot contacts determine faster changes of depth, and perspective slower ones


def estimate_support_point(points: np.ndarray, frame_rate: float | None) -> np.ndarray:
    """Return the midfoot `(n, 3)` of the lower and slower foot, as a weighted mean, for `points` with y down."""
    midfeet = (points[:, _FEET].reshape(-1, 2, 2, 3).mean(2) + points[:, _ANKLES]) / 2
    steps = np.nan_to_num(np.diff(midfeet, axis=0, prepend=np.nan))
    logits = midfeet[..., 1] / 0.15 - np.linalg.norm(steps, axis=-1) * (frame_rate or 0) / 0.4
    return (softmax(logits, axis=1)[..., None] * midfeet).sum(1)


def estimate_up_direction(
    points: np.ndarray, support: np.ndarray, displacements: np.ndarray, camera_rotations: np.ndarray
) -> np.ndarray:
    """Return the most probable unit up vector `(3,)` in the reference camera's frame, which is that of all arguments.

    The evidence is that the camera `(n, 3, 3)` is nearly level, that upright bodies are balanced over their
    `support` `(n, 3)`, and that its `displacements` `(n, 3)` over one second are horizontal. Each term is a mean,
    since errors are correlated over frames, and the losses are robust to stairs and to a rolled camera.
    """
    poses = points[:, : H36M.joint_count] - points[:, :1]
    shoulders, support = poses[:, ARMS[0]].mean(1), support - points[:, 0]
    body_axes = normalize_vectors(shoulders / 2 - support)
    extension = np.linalg.norm(shoulders - support, axis=-1) / (SHOULDER_TO_ANKLE_FRACTION * estimate_stature(poses))
    distance = np.linalg.norm(displacements, axis=-1)
    # A flexed body at rest may be seated. In gait every phase counts, since the extended ones lean forward.
    is_upright = (extension > np.where(distance > 0.3, 0.75, 0.93)) & (body_axes[:, 1] < -np.cos(np.radians(50)))
    body_axis = normalize_vectors(body_axes[is_upright].sum(0))  # zero if no pose is upright
    travel = displacements / np.maximum(distance, 1)[:, None]
    lean_precision = np.linalg.inv(_LEAN_STD**2 * np.eye(3) + _TRAVEL_LEAN_STD**2 * travel.T @ travel / len(travel))
    ray_distance = np.vecdot(displacements, normalize_vectors(points[:, 0]))
    rise_variance = 0.02**2 + (_SLOPE_STD * distance) ** 2 + (_RAY_SLOPE_STD * ray_distance) ** 2

    def make_up_vector(slopes: np.ndarray) -> np.ndarray:
        return normalize_vectors(np.array([slopes[0], -1, slopes[1]]))

    def compute_cost(slopes: np.ndarray) -> float:
        up = make_up_vector(slopes)
        roll, _, pitch = (up @ camera_rotations).T
        lean = body_axis - up * (body_axis @ up)
        prior = np.log1p((roll / _ROLL_STD) ** 2).mean() + np.mean((pitch / _PITCH_STD) ** 2) / 2
        rise = (displacements @ up) ** 2 / rise_variance
        return prior + lean @ lean_precision @ lean / 2 + _CLIMB_COST * np.mean(rise / (rise + _CLIMB_COST))

    starts = np.zeros(2), body_axis[::2]
    return make_up_vector(min((minimize(compute_cost, start) for start in starts), key=lambda fit: fit.fun).x)


def compute_clearance(points: np.ndarray, stature: float, rigid: bool) -> np.ndarray:
    """Return the height `(n,)` of the body's lowest surface: the soles, or an ankle's height below any joint.

    Unless the feet are `rigid`, the toe of a flexed leg may be slightly lower, since dorsiflexion is underestimated
    there and would lift a squatting body.
    """
    lowest_joint = points[:, : H36M.joint_count, 1].min(-1) - ANKLE_HEIGHT_FRACTION * stature
    feet = points[:, _FEET, 1].copy()
    if not rigid:
        leg_extension = np.linalg.norm(points[:, LEGS[0]] - points[:, _ANKLES], axis=-1) / stature  # 0.48 if straight
        feet[:, 1::2] += np.interp(leg_extension, [0.33, 0.43], [_TOE_TOLERANCE * stature, 0])
    return np.minimum(lowest_joint, feet.min(-1))


def estimate_flight_height(clearance: np.ndarray, pelvis_height: np.ndarray, frame_rate: float) -> np.ndarray:
    """Return the brief rises `(n,)` of `clearance` during which the pelvis rises too: jumps and running strides."""
    rise = clearance - grey_opening(clearance, round(_MAX_FLIGHT_DURATION * frame_rate) // 2 * 2 + 1, mode="nearest")
    is_grounded = rise < _MIN_FLIGHT_HEIGHT / 5
    # The opening touches only the lowest of several quick steps; the others are low, prominent minima.
    is_grounded[find_peaks(-rise, height=-_MAX_STRIDE_HEIGHT, prominence=_MIN_FLIGHT_HEIGHT / 2)[0]] = True
    frames = np.arange(len(rise))
    rise = np.maximum(rise - np.interp(frames, frames[is_grounded], rise[is_grounded]), 0)
    for rows in find_segments(rise > 0):
        pelvis = pelvis_height[max(rows.start - 1, 0) : rows.stop + 1]
        pelvis_rise = (pelvis - np.linspace(pelvis[0], pelvis[-1], len(pelvis))).max()
        if rows.start == 0 or rows.stop == len(rise):  # a truncated stride; a larger rise must qualify as a climb
            pelvis_rise = np.ptp(pelvis) * (rise[rows].max() < _MAX_STRIDE_HEIGHT)
        acceleration = 8 * pelvis_rise * (frame_rate / len(pelvis)) ** 2
        is_flight = pelvis_rise > _MIN_FLIGHT_HEIGHT / 2 and acceleration > _MIN_FLIGHT_ACCELERATION
        rise[rows] *= is_flight and rise[rows].max() > _MIN_FLIGHT_HEIGHT
    return rise


def estimate_support_height(path: np.ndarray, frame_rate: float) -> np.ndarray:
    """Return the height `(n,)` of the surface under the feet's `path` `(n, 3)` from the camera, above its lowest level.

    A change of height is kept within any window in which it is too large and too steep for an error in the depth or
    in the up direction. Elsewhere the surface is level.
    """
    path = np.apply_along_axis(median_filter, 0, path, round(frame_rate) // 2 * 2 + 1, mode="nearest")
    is_climbing = np.zeros(len(path), bool)
    for duration in (1, 3):
        lag = min(max(round(duration * frame_rate), 1), len(path) - 1)
        steps, centres = path[lag:] - path[: len(path) - lag], (path[lag:] + path[: len(path) - lag]) / 2
        depth_axes, distance = normalize_vectors(centres * _HORIZONTAL), np.linalg.norm(centres[:, ::2], axis=-1)
        depth_step, lateral_step = np.abs(np.vecdot(steps, depth_axes)), np.cross(steps, depth_axes)[:, 1]
        slope_error = np.hypot(_MIN_SLOPE * lateral_step, _MIN_RAY_SLOPE * depth_step)
        # A relative error in depth scales the feet's height relative to the camera.
        relative_error = np.clip(1.2 * depth_step / distance, *_DEPTH_ERROR_RANGE)
        depth_error = relative_error * np.maximum(np.abs(centres[:, 1]), _MIN_RAY_SLOPE * distance)
        for rows in find_segments(np.abs(steps[:, 1]) > np.hypot(np.maximum(depth_error, _MIN_RISE), slope_error)):
            is_climbing[rows.start + 1 : rows.stop + lag] = True
    height = np.cumsum(np.diff(path[:, 1], prepend=path[0, 1]) * is_climbing)
    height -= height.min()
    # A plateau less than `_MIN_RISE` above the lowest level is that level again, plus drift.
    frames, drift = np.arange(len(path)), (height * (height < _MIN_RISE))[~is_climbing]
    return np.maximum(height - np.interp(frames, frames[~is_climbing], drift), 0)


def remove_foot_slip(
    points: np.ndarray, rays: np.ndarray, surface_height: np.ndarray, frame_rate: float, rotate_legs: bool
) -> np.ndarray:
    """Return `points` with the depth corrected by the foot contacts; `rotate_legs` removes the remaining slip too."""
    is_contact, slip = _find_foot_slip(points, rays, surface_height, frame_rate)
    depth_axes = normalize_vectors(rays * _HORIZONTAL)
    depth_slip = np.vecdot(slip.sum(1), depth_axes[1:])
    correction = depth_axes * _compute_depth_correction(is_contact, depth_slip, frame_rate)[:, None]
    points = points + correction[:, None]
    return _pin_feet(points, is_contact, slip + np.diff(correction, axis=0)[:, None]) if rotate_legs else points


def _find_foot_slip(
    points: np.ndarray, rays: np.ndarray, surface_height: np.ndarray, frame_rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each foot is in contact `(n - 1, 2)` between two frames, and its slip `(n - 1, 2, 3)` there.

    The slip is the horizontal step of a pivot between the ankle and the lower of heel and toe. A foot is in
    contact if it is near the surface and slow against the pelvis, which excludes a treadmill.
    """
    feet = points[:, _FEET].reshape(-1, 2, 2, 3)
    heel_rise = feet[1:, :, 0, 1:2] - feet[1:, :, 1, 1:2]
    steps, roll = np.diff(feet, axis=0), np.interp(np.abs(heel_rise), _ROLL_RANGE, [0.4, 1])
    pivot_steps = np.where(heel_rise > 0, steps[:, :, 1], steps[:, :, 0])
    slip = (roll * pivot_steps + (1 - roll) * np.diff(points[:, _ANKLES], axis=0)) * _HORIZONTAL
    steps = np.concatenate([slip, np.diff(points[:, :1], axis=0) * _HORIZONTAL], axis=1)
    steps = gaussian_filter1d(steps, 0.03 * frame_rate, axis=0, mode="nearest")
    steps -= 0.5 * rays[1:, None] * np.vecdot(steps, rays[1:, None])[..., None]
    speed = np.linalg.norm(steps, axis=-1) * frame_rate
    is_low = feet[1:, ..., 1].min(-1) < surface_height[1:, None] + _MAX_CONTACT_HEIGHT
    is_contact = is_low & (speed[:, :2] < np.maximum(0.6 * speed[:, 2:], 0.3))
    is_contact = grey_closing(is_contact, (round(_MIN_SWING_DURATION * frame_rate) // 2 * 2 + 1, 1))
    return is_contact, slip * is_contact[..., None]


def _compute_depth_correction(is_contact: np.ndarray, slip: np.ndarray, frame_rate: float) -> np.ndarray:
    """Return the depth offsets `(n,)` that minimise the feet's total `slip` `(n - 1,)` plus their own size."""
    weights = np.pad(is_contact.sum(1) + 0.1, 1)  # of each step's change in the correction
    bands = np.stack([-weights[:-1], weights[:-1] + weights[1:] + (_DEPTH_TIME_CONSTANT * frame_rate) ** -2])
    correction = solveh_banded(bands, np.diff(slip, prepend=0, append=0))
    return gaussian_filter1d(correction, 0.05 * frame_rate, mode="nearest")


def _pin_feet(points: np.ndarray, is_contact: np.ndarray, slip: np.ndarray) -> np.ndarray:
    """Return `points` with each leg rotated about its hip so that its foot does not slip. Knee angles are unchanged."""
    points, frames = points.copy(), np.arange(len(points))
    for side in range(2):
        shift = np.full((len(points), 3), np.nan)
        for steps in find_segments(is_contact[:, side]):
            drift = np.pad(slip[steps, side].cumsum(0), ((1, 0), (0, 0)))
            shift[steps.start : steps.stop + 1] = (drift.mean(0) - drift).clip(-_MAX_LEG_SHIFT, _MAX_LEG_SHIFT)
        if not (is_pinned := np.isfinite(shift[:, 0])).any():
            continue
        shift = interpolate_linearly(frames, frames[is_pinned], shift[is_pinned])
        hip, knee, ankle = (points[:, joint] for joint in LEGS[:, side])
        leg = ankle - hip
        # The rotation that moves the ankle by `shift`, to first order. It fades out as the leg nears the horizontal.
        shift[:, 1] = -np.vecdot(leg, shift) * leg[:, 1] / np.maximum(leg[:, 1] ** 2, 0.16)
        rotation = Rotation.from_rotvec(np.cross(leg, shift) / np.maximum(np.vecdot(leg, leg), 0.16)[:, None])
        knee[:] = hip + rotation.apply(knee - hip)
        moved = [_ANKLES[side], H36M.joint_count + 2 * side, H36M.joint_count + 2 * side + 1]
        points[:, moved] += (rotation.apply(leg) - leg)[:, None]
    return points
