import base64
import io
import re
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.ndimage import binary_erosion

import fmpose
from fmpose import camera
from fmpose.footage import video
from fmpose.footage.people import People
from fmpose.footage.writers import WRITERS
from fmpose.skeleton import JOINTS
from fmpose.visualization import render


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_save_uses_writer_registered_outside_package(tmp_path, monkeypatch, lift_keypoints, motion_2d):
    monkeypatch.setitem(WRITERS.entries, ".xyz", None)  # removes the entry after the test

    @WRITERS.register(".xyz")
    def write_xyz(path, people):
        np.savetxt(path, people.pelvis[0])

    people = lift_keypoints(motion_2d)
    assert people.save(tmp_path / "a.xyz") == [tmp_path / "a.xyz"]
    assert_allclose(np.loadtxt(tmp_path / "a.xyz"), people.pelvis[0], equal_nan=False)


def test_failed_save_replaces_no_file(tmp_path, lift_keypoints, motion_2d):
    first, second = (lift_keypoints(motion_2d[:count]).tracks[0] for count in (4, 2))
    (tmp_path / "a.trc").write_text("earlier")
    before = read_directory(tmp_path)
    with pytest.raises(ValueError, match="Too many frames"):
        People([first, replace(second, start=3)], np.array([0, 0.1, 0.2, 0.3, 1e9])).save(tmp_path / "a.trc")
    assert read_directory(tmp_path) == before


def test_every_output_keeps_ntsc_frame_rate(tmp_path, write_lossless_video, demo_images):
    people = fmpose.lift(write_lossless_video("a.mkv", demo_images[:5], Fraction(30000, 1001)), hypotheses=10)
    npz, csv, trc, bvh = (people.save(tmp_path / f"a.{suffix}")[0] for suffix in ("npz", "csv", "trc", "bvh"))
    rendered = [frame.time for frame in video.read_frames(people.render(tmp_path / "b.mp4"))]
    for time in (np.load(npz)["time"], pd.read_csv(csv)["time_s"], rendered):
        assert_allclose(time, np.arange(5) * 1001 / 30000, atol=1e-6)
    assert "\n29.97003\t29.97003\t5\t" in trc.read_text() and "Frame Time: 0.033366666" in bvh.read_text()


def test_notebook_display_has_panel_for_each_person(lift_keypoints, motion_2d):
    one, two = lift_keypoints(motion_2d), lift_keypoints(np.stack([motion_2d, motion_2d / 2], 1), size=(1920, 1080))
    assert (repr(one), repr(two)) == ("1 person in 24 frames at 12 Hz", "2 people in 24 frames at 12 Hz")
    image = np.array(Image.open(io.BytesIO(two._repr_mimebundle_()["image/jpeg"])))
    assert image.shape == (432, 768 + 2 * 320, 3)
    is_blue = np.abs(image - np.array([1, 115, 178])).max(-1) < 40
    assert all(panel.sum() > 100 for panel in np.hsplit(is_blue, [768, 768 + 320]))


def test_exports_from_keypoints_import_no_extra(tmp_path, motion_2d):
    np.save(tmp_path / "a.npy", motion_2d)
    script = (
        "import sys, fmpose\npeople = fmpose.lift('a.npy', layout='h36m17', fps=12)\n"
        "for suffix in ('csv', 'trc', 'bvh'): people.save(f'a.{suffix}')\nprint(*sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not set(process.stdout.split()) & {"cv2", "av", "PIL", "matplotlib", "ai_edge_litert", "pybvh"}


@pytest.mark.parametrize("mirror", [False, True])
def test_labels_are_above_each_head_in_person_colour(tmp_path, lift_keypoints, make_walk, mirror):
    time, intrinsics = np.arange(9) / 12, camera.make_intrinsics(1500, (960, 540))
    points = camera.project_points(np.stack([make_walk(time, -1.5, 4), make_walk(time, -0.9, 6)], axis=1), intrinsics)
    heads = points[4, :, JOINTS.index("head")] * 432 / 1080
    points[..., 7:11, :] = np.nan  # as from a detector without spine and head joints
    people = lift_keypoints(points, size=(1920, 1080), mirror=mirror)
    image = np.array(Image.open(people.render(tmp_path / "a.png")))[:, :768]
    for head, colour in zip(heads, render.PERSON_COLOURS, strict=False):
        y, x = np.nonzero(binary_erosion((image == colour).all(-1), np.ones((2, 8))))
        x, y = x[y < y.min() + 20].mean(), y[y < y.min() + 20].mean()
        assert abs(x - head[0]) < 15 and 0 < head[1] - y < 35


def test_rendered_video_displays_inline(tmp_path, lift_keypoints, motion_2d):
    path = lift_keypoints(motion_2d[:3]).render(tmp_path / "a.mp4")
    bundle = path._repr_mimebundle_()
    assert base64.b64decode(re.search(r'<video src="data:video/mp4;base64,(.*?)"', bundle["text/html"])[1]) == (
        path.read_bytes()
    )
    assert Image.open(io.BytesIO(bundle["image/jpeg"])).height == 432
    assert path == tmp_path / "a.mp4" and not hasattr(path.parent, "_repr_mimebundle_")


@pytest.mark.parametrize(("frames", "expected_message"), [(slice(0, 8, 2), "step 1"), (slice(30, 40), "Nobody")])
def test_select_frames_rejects_step_and_empty_range(lift_keypoints, motion_2d, frames, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        lift_keypoints(motion_2d).select_frames(frames)
