"""The benchmark's video protocol: motion capture seen by a fixed camera and a simulated keypoint detector."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline, make_interp_spline

from fmpose import camera
from fmpose.data.clips import Clip
from fmpose.skeleton import LIMB_ENDS

FPS = 50.0
_FOCAL, _CENTRE = 1145.0, 500.0
INTRINSICS = camera.make_intrinsics(_FOCAL, (_CENTRE, _CENTRE))
KINDS = ("interpolated", "filmed")


@dataclass(frozen=True, eq=False)
class Sequence:
    """One person in one view, in Human3.6M order. Slow motion keeps the nominal `fps`."""

    name: str
    keypoints: np.ndarray  # (T, 17, 3): x and y in pixels, confidence
    truth: np.ndarray  # (T, 17, 3): ground truth in metres, camera frame, pelvis at the origin
    intrinsics: np.ndarray  # (3, 3)
    fps: float
    pelvis: np.ndarray  # (T, 3): metres, camera frame


def select_dense_clips(clips: list[Clip]) -> list[Clip]:
    """Return the clips that a spline can resample: those stored at 12 Hz or more, with more than one frame."""
    return [clip for clip in clips if clip.fps >= 12 and len(clip.positions) > 1]


def select_protocol_clips(clips: list[Clip]) -> list[Clip]:
    """Return the first 20 s of each clip of `select_dense_clips` that lasts 6 s or more."""
    long_clips = (clip for clip in select_dense_clips(clips) if len(clip.positions) >= 6 * clip.fps)
    return [replace(clip, positions=clip.positions[: round(20 * clip.fps) + 1]) for clip in long_clips]


def sample_detector_noise(
    rng: np.random.Generator, shape: tuple[int, int, int], fps: float | np.ndarray, limbs: tuple[int, ...] = LIMB_ENDS
) -> tuple[np.ndarray, np.ndarray]:
    """Return localisation errors `(B, T, J, 2)`, in metres at the pelvis's depth, and confidences `(B, T, J)`.

    The error is first-order autoregressive with a time constant of 0.1 s and a standard deviation of 20 mm. Each joint
    in `limbs` starts an occlusion interval of 0.2 to 1 s once in 12 s on average, during which it is 80 mm. `shape` is
    `(B, T, J)`, and `fps` is a scalar or `(B,)`.
    """
    batch_size, frame_count, joint_count = shape
    rate = np.broadcast_to(np.asarray(fps, np.float32), batch_size)[:, None]
    correlation = np.exp(-1 / (0.1 * rate))[..., None]
    error = rng.standard_normal((frame_count, batch_size, joint_count, 2), np.float32)
    error[1:] *= np.sqrt(1 - correlation**2)
    for frame in range(1, frame_count):
        error[frame] += correlation * error[frame - 1]

    # An occlusion interval may start in the second before the first frame.
    frames = np.arange(-int(np.ceil(rate.max())), frame_count)[:, None, None]
    starts = rng.random((len(frames), batch_size, len(limbs)), np.float32) < 1 / (12 * rate)
    ends = np.where(starts, frames + rate * rng.uniform(0.2, 1, starts.shape), 0)
    occluded = np.zeros(error.shape[:-1], bool)
    occluded[..., list(limbs)] = (np.maximum.accumulate(ends) > frames)[len(frames) - frame_count :]

    error *= np.where(occluded, np.float32(0.08), np.float32(0.02))[..., None]
    return error.swapaxes(0, 1), np.where(occluded, np.float32(0.3), np.float32(0.85)).swapaxes(0, 1)


def resample_clip(clip: Clip, fps: float) -> np.ndarray:
    """Return the positions `(T, J, 3)` of `clip` at `fps`, by cubic spline."""
    time = np.arange(len(clip.positions)) / clip.fps
    return CubicSpline(time, clip.positions)(np.arange(int(time[-1] * fps + 1e-6) + 1) / fps)


def sample_camera_view(rng: np.random.Generator, positions: np.ndarray, path: np.ndarray | None = None) -> np.ndarray:
    """Transform world `positions` `(..., T, J, 3)` to the frames of random fixed cameras aimed at the mean pelvis.

    If `positions` is only a window of a clip, `path` `(..., n, 3)` is the pelvis trajectory of the whole clip.
    """
    path, batch_shape = positions[..., 0, :] if path is None else path, positions.shape[:-3]
    angles = rng.uniform((0, -5, 0), (360, 30, 0), (*batch_shape, 3)).astype(positions.dtype)
    rotation = camera.make_orbit_rotation(angles[..., 0], angles[..., 1], angles[..., 2])
    path = camera.rotate_points(path, rotation)
    origin = path.mean(-2)
    origin[..., 2] = path[..., 2].min(-1) - rng.uniform(3, 5, batch_shape)
    points = camera.rotate_points(positions.reshape(*batch_shape, -1, 3), rotation) - origin[..., None, :]
    return points.reshape(positions.shape)


def project_with_noise(positions: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Project camera-frame `positions` `(..., J, 3)` to pixels, adding the `error` of `sample_detector_noise`."""
    return (camera.project_points(positions) + error / positions[..., :1, 2:]) * _FOCAL + _CENTRE


def simulate_sequence(rng: np.random.Generator, name: str, positions: np.ndarray, fps: float = FPS) -> Sequence:
    """Run the simulated detector on camera-frame `positions` `(T, 17, 3)`."""
    (error,), (confidence,) = sample_detector_noise(rng, (1, len(positions), positions.shape[1]), fps)
    keypoints = np.dstack([project_with_noise(positions, error), confidence]).astype(np.float32)
    positions = positions.astype(np.float32)
    return Sequence(name, keypoints, positions - positions[:, :1], INTRINSICS, fps, positions[:, 0])


def slow_sequence(sequence: Sequence, slowdown: float) -> Sequence:
    """Return the second paper's slow motion: keypoints and ground truth interpolated linearly, noise included."""
    frames = np.arange(len(sequence.truth))
    samples = np.arange(int(frames[-1] * slowdown + 1e-6) + 1) / slowdown
    arrays = {"keypoints": sequence.keypoints, "truth": sequence.truth, "pelvis": sequence.pelvis}
    splines = {name: make_interp_spline(frames, values, k=1) for name, values in arrays.items()}
    return replace(sequence, **{name: spline(samples).astype(np.float32) for name, spline in splines.items()})


def sequences(
    clips: list[Clip], seed: int, slowdown: float = 1, kind: str = "interpolated", fps: float = FPS
) -> list[Sequence]:
    """Simulate a sequence for each clip of `select_protocol_clips`, lasting `slowdown` times as long.

    The `kind` "interpolated" interpolates the detections; "filmed" slows the motion and then adds noise at its usual
    rate per frame. A clip's camera depends only on its name and `seed`, so all speeds and subsets share it.
    """
    if kind not in KINDS:
        raise ValueError(f"Unknown kind of slow motion {kind!r}: expected one of {', '.join(KINDS)}.")
    if not (slowdown > 0 and fps > 0):
        raise ValueError(f"Expected a positive slowdown and fps, got {slowdown} and {fps}.")
    capture_slowdown, results = slowdown if kind == "filmed" else 1, []
    for clip in select_protocol_clips(clips):
        rng = np.random.default_rng([seed, zlib.crc32(clip.name.encode())])
        positions = sample_camera_view(rng, resample_clip(clip, fps * capture_slowdown))
        sequence = simulate_sequence(rng, clip.name, positions, fps)
        results.append(sequence if capture_slowdown == slowdown else slow_sequence(sequence, slowdown))
    return results
