from itertools import islice

import av
import numpy as np
import pytest

import fmpose
from fmpose import camera
from fmpose.data import sample
from fmpose.files import ASSETS
from fmpose.footage import video
from fmpose.skeleton import H36M


@pytest.fixture(scope="session")
def motion_3d():
    """Two seconds of motion capture at 12 Hz, `(24, 17, 3)` in the camera frame, off the optical axis."""
    world = sample.clips()[0].positions[:24]
    rotation = camera.make_orbit_rotation(*np.array([40.0, 10, 0]))
    return camera.rotate_points(world - world[0, 0], rotation) + np.array([1.2, 0, 5])


@pytest.fixture(scope="session")
def motion_2d(motion_3d):
    """`motion_3d` in a 1920x1080 image with a focal length of 1500 pixels."""
    return camera.project_points(motion_3d, camera.make_intrinsics(1500, (960, 540)))


@pytest.fixture(scope="session")
def make_walk():
    """Returns a function from times `(n,)` to a walk `(n, 17, 3)` with planted feet, in a level camera's frame.

    The walker moves right at 1.3 m/s from `x` metres, `z` metres from the camera, on a floor 1 m below it.
    """

    def compute_walk(time, x=-2.0, z=5.0):
        bones = np.zeros((len(time), 17, 3))
        bones[:, [1, 4, 11, 14], 2] = -0.11, 0.11, 0.17, -0.17
        bones[:, 7:11, 1] = -0.24, -0.25, -0.11, -0.11
        for knee, elbow, offset in ((2, 12, 0), (5, 15, 0.5)):
            phase = (time + offset) % 1
            swing = np.clip((phase - 0.6) / 0.4, 0, 1)
            forward = 1.3 * (0.3 - phase + (1 - np.cos(np.pi * swing)) / 2)
            down = 0.8 - 0.12 * np.sin(np.pi * swing)
            leg, bend = np.arctan2(forward, down), np.arccos(np.minimum(np.hypot(forward, down) / 0.86, 1))
            for joint, length, angle in ((knee, 0.43, leg + bend), (knee + 1, 0.43, leg - bend),
                                         (elbow, 0.29, 0.7 * leg), (elbow + 1, 0.25, 0.7 * leg + 0.4)):  # fmt: skip
                bones[:, joint, 0], bones[:, joint, 1] = length * np.sin(angle), length * np.cos(angle)
        pelvis = np.array([x, 0.13, z]) + np.outer(time, [1.3, 0, 0])
        return H36M.accumulate_bones(bones[:, 1:]) + pelvis[:, None]

    return compute_walk


@pytest.fixture(scope="session")
def demo_images():
    return [frame.image for frame in islice(video.read_frames(ASSETS / "demo.mp4"), 10, 18)]


@pytest.fixture
def lift_keypoints(tmp_path):
    def lift_array(points, **options):
        np.save(tmp_path / "points.npy", points)
        return fmpose.lift(tmp_path / "points.npy", **{"layout": "h36m17", "fps": 12, "hypotheses": 50} | options)

    return lift_array


@pytest.fixture
def write_lossless_video(tmp_path):
    def write_images(name, images, rate=30, rotation=0):
        with av.open(str(tmp_path / name), "w") as container:
            stream = container.add_stream("libx264rgb", rate, {"crf": "0", "preset": "ultrafast"}, pix_fmt="rgb24")
            stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
            stream.set_display_rotation(rotation)
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")))
            container.mux(stream.encode())
        return tmp_path / name

    return write_images
