"""BlazePose's detections on rendered mannequins, with ground truth. Each shard is cached."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from joblib import Parallel, delayed
from mannequin import MANNEQUIN_COUNT, Mannequin, compute_length, normalize_vectors
from renderer import IMAGE_SIZE, Renderer

from fmpose import camera, files
from fmpose.data import cmu, sequences
from fmpose.footage.detectors.blazepose import BlazePose
from fmpose.footage.detectors.roi_tracking import FLIP_INTERVAL, detect_flipped
from fmpose.simulation import pose_augmentation
from fmpose.training.synthetic_frames import load_training_poses

FPS = 24
_TRAINING_COUNT = 160  # mannequins; the others are for validation
_VIEW_WIDTH = 2.5  # metres across the image, at the pelvis

get_mannequin = cache(Mannequin)


@cache
def _create_tools() -> tuple[Renderer, BlazePose]:
    return Renderer(get_mannequin(0).faces), BlazePose()


def _detect_clip(mannequin: Mannequin, poses: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Render world `poses` `(T, 17, 3)` from a random camera; return camera-frame COCO keypoints and detections."""
    renderer, detector = _create_tools()
    distance = rng.uniform(2.5, 6)
    transforms = camera.make_orbit_rotation(
        *rng.uniform((0, -10), (360, 35)), np.array(rng.normal(0, 5))
    ) @ mannequin.compute_transforms(poses, rng)
    transforms[..., 2, 3] += distance
    keypoints, focal = mannequin.compute_keypoints(transforms)[:, :17], IMAGE_SIZE * distance / _VIEW_WIDTH
    offsets = focal * camera.project_points(keypoints[0])
    roi = IMAGE_SIZE / 2 + np.outer([0, 1.15 * compute_length(offsets).max()], normalize_vectors(offsets[5:7].mean(0)))
    peaks, flipped, presence = [], [], []
    for frame, segments in enumerate(transforms):
        image = renderer.render_image(segments, focal)
        if not frame:  # on real footage, the roi is BlazePose's own
            roi = detector.detect_joints(image, roi).roi
        detection = detector.detect_joints(image, roi)
        roi = detection.roi if detection.presence > 0.5 else roi
        peaks.append(detection.peaks)
        flipped.append(
            detect_flipped(detector, image, detection, len(poses) > 1 and frame % round(FLIP_INTERVAL * FPS) == 0)
        )
        presence.append(detection.presence)
    intrinsics = camera.make_intrinsics(focal, (IMAGE_SIZE / 2, IMAGE_SIZE / 2))
    detections = {"peaks": np.array(peaks), "flipped": np.array(flipped), "presence": np.array(presence)}
    return {"keypoints": keypoints, "intrinsics": intrinsics, **detections}


def _generate_frames(rng: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
    pool, cumulative = load_training_poses("cmu")
    poses = pose_augmentation.mix_body_parts(pool[np.searchsorted(cumulative, rng.random(500)), None], rng, 0.2, 0.15)
    for group in pose_augmentation.perturb_joint_angles(
        poses, rng, 0.7 * rng.standard_exponential(500).clip(0, 3)
    ).reshape(-1, 5, 1, 17, 3):
        mannequin = get_mannequin(int(rng.integers(_TRAINING_COUNT)))
        _create_tools()[0].randomize_scene(mannequin, rng)
        yield from (_detect_clip(mannequin, pose, rng) for pose in group)


def _generate_clips(rng: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
    clips = [
        clip
        for clip in sequences.select_dense_clips(cmu.load_clips("validation"))
        if len(clip.positions) > 2.2 * clip.fps
    ]
    subjects = np.array([cmu.parse_subject(clip.name) for clip in clips])
    for subject in np.unique(subjects).repeat(4):
        poses = sequences.resample_clip(clips[rng.choice(np.flatnonzero(subjects == subject))], FPS)
        mannequin = get_mannequin(int(rng.integers(_TRAINING_COUNT, MANNEQUIN_COUNT)))
        _create_tools()[0].randomize_scene(mannequin, rng)
        yield _detect_clip(mannequin, poses[rng.integers(len(poses) - 2 * FPS) :][: 2 * FPS], rng)


def load_shard(split: str, index: int) -> dict[str, np.ndarray]:
    """Return the stacked arrays of `_detect_clip` for 500 "train" frames, or 20 two-second "validation" clips."""
    path = files.get_cache_directory() / "mannequins" / f"{split}-{index}.npz"
    if not path.exists():
        clips = list(
            {"train": _generate_frames, "validation": _generate_clips}[split](
                np.random.default_rng([split == "train", index])
            )
        )
        with files.write_atomically(path) as temporary_path:
            np.savez(
                temporary_path, **{name: np.array([clip[name] for clip in clips], np.float32) for name in clips[0]}
            )
    with np.load(path) as stored:
        return dict(stored)


def load_shards(split: str, count: int, jobs: int) -> dict[str, np.ndarray]:
    """Concatenate the first `count` shards, without the clips in which BlazePose lost the mannequin."""
    shards = Parallel(jobs)(delayed(load_shard)(split, index) for index in range(count))
    joined = {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}
    return {name: values[(joined["presence"] > 0.5).all(1)] for name, values in joined.items()}
