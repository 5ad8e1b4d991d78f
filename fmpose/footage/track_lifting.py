"""The 3D stage of the pipeline: from one person's 2D track to a `Person`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fmpose import camera
from fmpose import peaks as pk
from fmpose.footage import scene
from fmpose.footage.lifted_tracks import LiftSettings
from fmpose.footage.scene import Person
from fmpose.footage.tracking import Track
from fmpose.inference.feet import predict_feet
from fmpose.inference.fusion import fuse_views
from fmpose.inference.lifter import Lifter
from fmpose.inference.result import LiftingResult
from fmpose.models.features import rectify_peaks
from fmpose.skeleton import INPUT_JOINTS, JOINTS, find_flip_indices, get_layout_names

# Most layouts lack these joints. Each counts as observed if all the joints that determine it are.
_HIPS, _SHOULDERS = ("left_hip", "right_hip"), ("left_shoulder", "right_shoulder")
_DERIVED_JOINTS = {"pelvis": _HIPS, "spine": _HIPS + _SHOULDERS, "thorax": _SHOULDERS}
_DERIVED_JOINTS |= {"neck": _SHOULDERS, "head": ("nose",)}


@dataclass(frozen=True)
class TrackLifter:
    """Lifts the tracks of one view."""

    lifter: Lifter
    settings: LiftSettings
    time: np.ndarray  # (N,) seconds; NaN for stills
    size: tuple[int, int] | None

    @property
    def intrinsics(self) -> np.ndarray:
        return camera.make_intrinsics(self.settings.focal, self.settings.centre)

    @property
    def joint_names(self) -> tuple[str, ...]:
        return get_layout_names(self.settings.layout)

    def lift_track(self, track: Track, stature: float | None, other_views: Sequence[LiftingResult] = ()) -> Person:
        """Lift `track`, fuse it with `other_views` of the same rows, and condition it on `stature` in metres."""
        time, peaks = self._get_time(track.start, track.peaks), self.undo_mirroring(track.peaks)
        result = self.lift_peaks(peaks, time)
        result = fuse_views([result, *other_views]) if other_views else result
        result = result.condition_on(stature=stature) if stature else result
        rotation, joints = self._compute_view_rotation(peaks), pk.select_joints(peaks, self.joint_names, JOINTS)
        pose, spread = camera.rotate_points(result.pose, rotation), result.spread.astype(np.float32)
        pelvis = scene.locate_pelvis(pose, joints, self.intrinsics, scene.compute_frame_rate(time)).astype(np.float32)
        is_absent = np.isnan(pelvis[:, 0])
        pose[is_absent] = spread[is_absent] = rotation[is_absent] = np.nan
        keypoints = joints[..., pk.POSITION].astype(np.float32)
        if self.settings.is_mirrored:  # `keypoints` are pixels of the input
            keypoints[..., 0] = 2 * self.settings.centre[0] - keypoints[..., 0]

        def sample_hypotheses(rows: np.ndarray) -> np.ndarray:
            return camera.rotate_points(result.sample(rows), rotation[rows, None])

        feet = predict_feet(pose, peaks, self.joint_names, self.intrinsics, time).astype(np.float32)
        observed = self._find_observed_joints(peaks) & ~(track.filled | is_absent)[:, None]
        person = Person(track.start, pose, spread, pelvis, track.filled & ~is_absent, keypoints, sample_hypotheses)
        return replace(person, feet=feet, observed=observed, peaks=peaks, stature=stature)

    def restore_track(self, person: Person) -> Person:
        """Return a saved `person` with a sampler, and with the fields that format 1 lacks.

        The hypotheses are the deviations of a second lifting, about the saved pose and scaled to the saved spread.
        That reproduces them if the model is the same. Format 1 has no 2D input, so its pose is projected.
        """
        time, peaks = self._get_time(person.start, person.pose), person.peaks
        if peaks is None:
            peaks = pk.convert_keypoints(camera.project_points(person.pose + person.pelvis[:, None], self.intrinsics))
            feet = predict_feet(person.pose, peaks, JOINTS, self.intrinsics, time).astype(np.float32)
            observed = np.isfinite(person.pose[..., 0]) & ~person.filled[:, None]
            keypoints = np.full_like(person.pose[..., :2], np.nan)
            person = replace(person, keypoints=keypoints, feet=feet, observed=observed, peaks=peaks)

        @cache
        def lift_again() -> LiftingResult:
            result = self.lift_peaks(peaks, time)
            return result.condition_on(stature=person.stature) if person.stature else result

        def sample_hypotheses(rows: np.ndarray) -> np.ndarray:
            result, rotation = lift_again(), self._compute_view_rotation(peaks[rows])
            deviations = camera.rotate_points(result.sample(rows) - result.pose[rows, None], rotation[:, None])
            scale = np.nan_to_num(person.spread[rows] / result.spread[rows].clip(1e-6), nan=1)
            return person.pose[rows, None] + scale[:, None, :, None] * deviations

        return replace(person, sample=sample_hypotheses)

    def lift_peaks(self, peaks: np.ndarray, time: np.ndarray | None) -> LiftingResult:
        settings = self.settings
        intrinsics = self.intrinsics if settings.is_calibrated else None
        return self.lifter.from_peaks(
            peaks, settings.layout, hypotheses=settings.hypotheses, seed=settings.seed, time=time, intrinsics=intrinsics
        )

    def undo_mirroring(self, peaks: np.ndarray) -> np.ndarray:
        """Return `peaks` `(n, J, 9)` as an unmirrored camera would see them, in float32."""
        if self.settings.is_mirrored:
            reflection = np.array([[-1, 0, 2 * self.settings.centre[0]], [0, 1, 0], [0, 0, 1]])
            peaks = pk.transform_peaks(peaks[:, find_flip_indices(self.joint_names)], reflection)
        return peaks.astype(np.float32, copy=False)

    def _get_time(self, start: int, rows: np.ndarray) -> np.ndarray | None:
        return None if np.isnan(self.time[0]) else self.time[start : start + len(rows)]

    def _compute_view_rotation(self, peaks: np.ndarray) -> np.ndarray:
        """Return the rotations `(n, 3, 3)` from the frame of `lift_peaks` to the camera frame.

        Assumed intrinsics only rotate the pose rigidly, so that padding an image changes no joint angle.
        """
        if self.settings.is_calibrated:
            return np.tile(np.eye(3, dtype=np.float32), (len(peaks), 1, 1))
        joints = pk.select_joints(peaks, self.joint_names, INPUT_JOINTS)
        return rectify_peaks(joints, self.intrinsics)[1].mT.astype(np.float32)

    def _find_observed_joints(self, peaks: np.ndarray) -> np.ndarray:
        """Return the mask `(n, 17)` of the joints that were detected inside the image."""
        joints = pk.select_joints(peaks, self.joint_names, INPUT_JOINTS)
        points = joints[..., pk.POSITION]
        is_inside = (points >= 0) & (points <= self.size) if self.size else np.isfinite(points)
        observed = is_inside.all(-1) & ~(joints[..., pk.SCORE] < pk.MIN_SCORE)
        for name, sources in _DERIVED_JOINTS.items():
            if name not in self.joint_names:
                observed[:, JOINTS.index(name)] = observed[:, [INPUT_JOINTS.index(k) for k in sources]].all(1)
        return observed[:, : len(JOINTS)]
