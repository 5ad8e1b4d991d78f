"""Video frames of 2D keypoints beside 3D poses and their hypotheses, drawn with OpenCV for speed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fmpose import camera
from fmpose.skeleton import JOINTS, LEFT, PARENTS, RIGHT
from fmpose.utils.extras import require_extra
from fmpose.visualization import plots

with require_extra("video"):
    import cv2

_HEIGHT, _PANEL_WIDTH, _MAX_IMAGE_WIDTH = 432, 320, 864  # pixels
_PIXELS_PER_METRE = 160
_PROJECTION = camera.make_orbit_rotation(*np.array([-50.0, 12, 0]))[:2]  # an oblique view, which shows depth
_TEXT_COLOUR, _GRID_COLOUR, _WHITE = (40, 40, 40), (222, 222, 222), (255, 255, 255)
# Purple, red, brown, pink, olive and grey: none is a colour of the bones.
PERSON_COLOURS = ((117, 62, 180), (200, 30, 45), (125, 80, 45), (215, 70, 160), (115, 120, 10), (85, 85, 85))
_BONES = np.array(list(enumerate(PARENTS))[1:])
_BONES_BY_COLOUR = [
    (tuple(bytes.fromhex(colour[1:])), _BONES[[plots.get_joint_colour(joint) == colour for joint in JOINTS[1:]]])
    for colour in (plots.MIDDLE, plots.LEFT, plots.RIGHT)
]
_TORSO = np.array([(LEFT[0], RIGHT[0]), (LEFT[3], RIGHT[3]), (LEFT[0], LEFT[3]), (RIGHT[0], RIGHT[3])])


class Subject(NamedTuple):
    """One person in one frame."""

    person_index: int
    keypoints: np.ndarray  # (17, 2) pixels; NaN where missing
    head: np.ndarray  # (2,) pixels
    poses: np.ndarray  # (1 + H, 17, 3) the point estimate, then the hypotheses; metres, world axes, root-relative
    pelvis: np.ndarray  # (3,) metres, world frame: y up, floor at y = 0
    is_filled: bool


def draw_frame(
    image: np.ndarray | None, box: np.ndarray, subjects: Sequence[Subject], panel_count: int, caption: str
) -> np.ndarray:
    """Return an RGB frame: the keypoints of all `subjects` over `image`, and 3D panels for the first `panel_count`.

    `box` `(2, 2)`, the minimum and maximum corner in keypoint pixels, sets the aspect ratio of the left pane. If
    `image` is None, that region is drawn blank.
    """
    extent = box[1] - box[0]
    width = 2 * round(np.clip(_HEIGHT * extent[0] / extent[1], _PANEL_WIDTH, _MAX_IMAGE_WIDTH) / 2)
    canvas = np.full((_HEIGHT, width + panel_count * _PANEL_WIDTH, 3), 255, np.uint8)
    scale, offset = _letterbox_image(canvas[:, :width], image, extent)
    for panel_index, subject in enumerate(subjects):
        points = (np.vstack([subject.keypoints, subject.head]) - box[0]) * scale + offset
        _draw_keypoints(canvas[:, :width], points[:-1], points[-1], subject.person_index)
        if panel_index < panel_count:
            _draw_panel(canvas[:, width + panel_index * _PANEL_WIDTH :][:, :_PANEL_WIDTH], subject)
    _draw_label(canvas, caption, (8, 20))
    return canvas


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """Return the RGB `image` as the content of a file with `suffix`."""
    parameters = [] if suffix.lower() == ".png" else [cv2.IMWRITE_JPEG_QUALITY, 75]  # small enough for notebooks
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), parameters)[1].tobytes()


def _letterbox_image(pane: np.ndarray, image: np.ndarray | None, extent: np.ndarray) -> tuple[float, np.ndarray]:
    """Centre `image`, or a blank of size `extent`, in `pane`. Return its scale and its top left corner."""
    extent = extent if image is None else np.array(image.shape[1::-1])
    scale = (pane.shape[1::-1] / extent).min()
    w, h = np.maximum(np.round(extent * scale).astype(int), 1)
    x, y = (pane.shape[1] - w) // 2, (pane.shape[0] - h) // 2
    pane[y : y + h, x : x + w] = 242 if image is None else cv2.resize(image, (w, h), interpolation=cv2.INTER_AREA)
    return scale, np.array([x, y])


def _draw_keypoints(pane: np.ndarray, points: np.ndarray, head: np.ndarray, person_index: int) -> None:
    """Draw the 2D skeleton, with an outline and a label above `head` in the person's colour."""
    person_colour = _get_person_colour(person_index)
    for thickness, outline_colour in ((4, person_colour), (2, None)):
        _draw_lines(pane, points[_TORSO], outline_colour or _BONES_BY_COLOUR[0][0], thickness)
        for colour, bones in _BONES_BY_COLOUR:
            _draw_lines(pane, points[bones], outline_colour or colour, thickness)
    _draw_label(pane, str(person_index), head - (4 * len(str(person_index)), 14), person_colour)


def _get_person_colour(person_index: int) -> tuple:
    return PERSON_COLOURS[person_index % len(PERSON_COLOURS)]


def _draw_panel(panel: np.ndarray, subject: Subject) -> None:
    """Draw the pose over its hypotheses and a floor grid, which moves so that the pelvis stays centred."""
    pelvis, centre = subject.pelvis, np.array(panel.shape[1::-1]) / 2
    pelvis_offset = np.array([0, min(pelvis[1] - 1, 0.15), 0])  # the view is centred 1 m up, or follows a higher pelvis

    def project_points(points: np.ndarray) -> np.ndarray:
        return (points + pelvis_offset) @ _PROJECTION.T * _PIXELS_PER_METRE + centre

    for line_axis, offset_axis in ((0, 2), (2, 0)):
        grid = np.full((3, 2, 3), -pelvis[1])
        grid[..., line_axis] = -0.75, 0.75
        grid[..., offset_axis] = (0.25 - pelvis[offset_axis]) % 0.5 + np.array([[-0.75], [-0.25], [0.25]])
        _draw_lines(panel, project_points(grid), _GRID_COLOUR, 1)
    points = project_points(subject.poses)
    for colour, bones in _BONES_BY_COLOUR:
        _draw_lines(panel, points[1:, bones], tuple(0.3 * value + 0.7 * 255 for value in colour), 1)
    for colour, bones in _BONES_BY_COLOUR:
        _draw_lines(panel, points[0, bones], colour, 3)
    title = f"person {subject.person_index}{', filled' if subject.is_filled else ''}"
    _draw_label(panel, title, (8, 20), _get_person_colour(subject.person_index))
    _draw_label(panel, "right blue, left orange; grid 0.5 m", (8, _HEIGHT - 8))


def _draw_lines(image: np.ndarray, endpoints: np.ndarray, colour: tuple, thickness: int) -> None:
    """Draw the line segments `endpoints` `(..., 2, 2)` to 1/16 pixel, except those with a NaN."""
    endpoints = endpoints.reshape(-1, 2, 2)
    fixed_point = np.round(16 * endpoints[np.isfinite(endpoints).all((1, 2))].clip(-1e5, 1e5)).astype(np.int32)
    cv2.polylines(image, list(fixed_point), False, colour, thickness, cv2.LINE_AA, 4)


def _draw_label(image: np.ndarray, text: str, corner: np.ndarray | tuple, background: tuple = _WHITE) -> None:
    (w, h), baseline = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)
    x, y = np.clip(corner, (0, h), np.array(image.shape[1::-1]) - (w, 0)).astype(int).tolist()
    cv2.rectangle(image, (x - 3, y - h - 3), (x + w + 3, y + baseline), background, cv2.FILLED)
    colour = _TEXT_COLOUR if background == _WHITE else _WHITE
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
