"""Human3.6M as keypoint sequences, for the second paper: from the CDF files, or from VideoPose3D's `.npz` files."""

from collections.abc import Iterator

import numpy as np

from fmpose import camera
from fmpose.data.errors import expect_content
from fmpose.data.licensed import h36m
from fmpose.data.sequences import FPS, Sequence
from fmpose.utils import pickles
from fmpose.utils.extras import require_extra

_INTRINSICS = {  # in the order of VideoPose3D's lists
    "54138969": np.array([[1145.05, 0, 512.54], [0, 1143.78, 515.45], [0, 0, 1]]),
    "55011271": np.array([[1149.68, 0, 508.85], [0, 1147.59, 508.06], [0, 0, 1]]),
    "58860488": np.array([[1149.14, 0, 519.82], [0, 1148.80, 501.40], [0, 0, 1]]),
    "60457274": np.array([[1145.51, 0, 514.97], [0, 1144.77, 501.88], [0, 0, 1]]),
}
# The paper scores on S5, a training subject in the standard split. Here no model is trained on S5.
_SUBJECTS = {"train": ("S1", "S6", "S7", "S8"), "validation": ("S8",), "test": ("S5",)}
_DETECTORS = ("gt", "cpn_ft_h36m_dbb", "detectron_ft_h36m")  # those in Human3.6M's joint order
_View = tuple[str, str, str, np.ndarray, np.ndarray]  # subject, take, camera, pixels (T, 17, 2), metres (T, 17, 3)


def sequences(split: str, keypoints: str = "gt") -> list[Sequence]:
    """Return every view of the "train", "validation" or "test" takes; "test" is subject S5's "Posing".

    `keypoints` is "gt" for the projected ground truth, or NAME for VideoPose3D's `data_2d_h36m_NAME.npz`.
    """
    if split not in _SUBJECTS or keypoints not in _DETECTORS:
        expected = f"a split among {', '.join(_SUBJECTS)} and keypoints among {', '.join(_DETECTORS)}"
        raise ValueError(f"Expected {expected}, got {split!r} and {keypoints!r}.")
    read_views = _read_archive_views if h36m.SOURCE.find_path("data_3d_h36m.npz") else _read_cdf_views
    detections = None if keypoints == "gt" else _read_archive(f"data_2d_h36m_{keypoints}.npz", "positions_2d")
    results = []
    for subject, take, camera_id, pixels, positions in read_views(_SUBJECTS[split]):
        is_held_out = h36m.is_validation(clip := f"{subject} {take}", action := take.split()[0])
        if not {"train": not is_held_out, "validation": is_held_out, "test": action == "Posing"}[split]:
            continue
        if detections is not None:  # a video can be longer than its poses
            pixels = detections[subject][take][list(_INTRINSICS).index(camera_id)][: len(positions), :, :2]
        points = np.dstack([pixels, np.ones(positions.shape[:2])]).astype(np.float32)
        poses, pelvis = (positions - positions[:, :1]).astype(np.float32), positions[:, 0].astype(np.float32)
        results.append(Sequence(f"{clip}.{camera_id}", points, poses, _INTRINSICS[camera_id], FPS, pelvis))
    if not results:
        raise ValueError(f"Expected {split} takes of {', '.join(_SUBJECTS[split])}, found none. Is the copy complete?")
    return results


def _read_cdf_views(subjects: tuple[str, ...]) -> Iterator[_View]:
    for subject in subjects:
        for stem, pixels, positions in h36m.read_views(subject):
            yield subject, *h36m.parse_stem(stem), pixels[:, h36m.JOINT_INDICES], positions


def _read_archive(name: str, key: str) -> dict:
    path = h36m.SOURCE.require_path(name, site="https://github.com/facebookresearch/VideoPose3D")
    with expect_content(path, f"VideoPose3D's {key}"):
        return pickles.load_npz(path)[key].item()


def _read_archive_views(subjects: tuple[str, ...]) -> Iterator[_View]:
    world = _read_archive("data_3d_h36m.npz", "positions_3d")
    projections = _read_archive("data_2d_h36m_gt.npz", "positions_2d")
    for subject in subjects:
        takes = {take: positions[:, h36m.JOINT_INDICES] for take, positions in world[subject].items()}
        for index, (camera_id, intrinsics) in enumerate(_INTRINSICS.items()):
            pixels = {take: projections[subject][take][index] for take in takes}
            rotation, translation = _fit_extrinsics(intrinsics, list(takes.values()), list(pixels.values()))
            for take, positions in takes.items():
                yield subject, take, camera_id, pixels[take], camera.rotate_points(positions, rotation) + translation


def _fit_extrinsics(intrinsics: np.ndarray, world: list, pixels: list) -> tuple[np.ndarray, np.ndarray]:
    """Fit the world-to-camera rotation and translation, which the archives lack, jointly with the lens distortion."""
    with require_extra("video"):
        import cv2

    stride = sum(map(len, world)) // 500 + 1
    points, targets = ([np.vstack(list(np.concatenate(x)[::stride]), dtype=np.float32)] for x in (world, pixels))
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_FOCAL_LENGTH | cv2.CALIB_FIX_PRINCIPAL_POINT
    error, *_, rvecs, tvecs = cv2.calibrateCamera(points, targets, (1000, 1000), intrinsics.copy(), None, flags=flags)
    if not error < 2:
        raise ValueError(f"Expected data_2d_h36m_gt.npz to show data_3d_h36m.npz, but they differ by {error:.0f} px.")
    return cv2.Rodrigues(rvecs[0])[0], tvecs[0].ravel()
