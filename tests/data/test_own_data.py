import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from fmpose.data import own_data, sample
from fmpose.skeleton import H36M, JOINTS, LAYOUTS

WORLD = sample.clips()[0].positions[:200]
COCO_ORDER = [JOINTS.index(name) if name in JOINTS else 10 for name in LAYOUTS["coco17"]]


def read_npz(directory, **arrays):
    np.savez(directory / "data.npz", **arrays)
    return own_data.read_clips(directory / "data.npz")


def write_bvh(path, unit, prefix="", encoding="utf-8", newline="\n"):
    """Write a T-pose with 0.4 m thighs and shins that moves 0.1 m along x per frame. `unit` is in metres."""

    def format_chain(links, branches=""):
        (name, offset), *rest = links
        header = f"{'End Site' if name is None else f'JOINT {prefix}{name}'}\n{{\nOFFSET "
        channels = "" if name is None else "CHANNELS 3 Zrotation Yrotation Xrotation\n"
        children = format_chain(rest) if rest else ""
        return f"{header}{' '.join(str(x / unit) for x in offset)}\n{channels}{children}{branches}}}\n"

    legs, arms, end = "", "", (None, (0, 0.1, 0))
    for side, x in (("Left", 1), ("Right", -1)):
        leg = [(f"{side}UpLeg", (0.1 * x, 0, 0)), (f"{side}Leg", (0, -0.4, 0)), (f"{side}Foot", (0, -0.4, 0))]
        arm = [(f"{side}Arm", (0.2 * x, 0.2, 0)), *((side + name, (0.3 * x, 0, 0)) for name in ("ForeArm", "Hand"))]
        legs, arms = legs + format_chain([*leg, end]), arms + format_chain([*arm, end])
    trunk = format_chain([("Spine1", (0, 0.3, 0)), ("Head", (0, 0.3, 0)), end], arms)
    root = "OFFSET 0 0 0\nCHANNELS 6 Xposition Yposition Zposition Zrotation Yrotation Xrotation\n"
    frames = "".join(f"{0.1 * frame / unit} {1 / unit} 0{' 0' * 45}\n" for frame in range(3))
    text = f"HIERARCHY\nROOT {prefix}Hips\n{{\n{root}{legs}{trunk}}}\nMOTION\nFrames: 3\nFrame Time: 0.04\n{frames}"
    path.write_text(text, encoding=encoding, newline=newline)


@pytest.mark.parametrize(
    ("unit", "options"),
    [(1, {}), (0.01, {"prefix": "mixamorig:"}), (0.001, {"newline": "\r\n"}), (0.0254, {"encoding": "utf-8-sig"})],
)
def test_bvh_directory_is_read_in_metres(tmp_path, unit, options):
    for name in ("take10.bvh", "take2.BVH"):
        write_bvh(tmp_path / name, unit, **options)
    (tmp_path / "._take2.bvh").write_bytes(b"\0")
    first, _ = own_data.read_clips(tmp_path)
    assert (first.name, first.fps) == (str(tmp_path / "take2.BVH"), 25)
    assert_allclose(first.positions[2, JOINTS.index("left_ankle")], [0.3, 0.2, 0], atol=1e-5)


@pytest.mark.parametrize(("unit", "prefix", "message"), [(0.1, "", "no usual unit"), (1, "rig_", "lacks LeftUpLeg")])
def test_unsupported_bvh_error_names_the_cause(tmp_path, unit, prefix, message):
    write_bvh(tmp_path / "take.bvh", unit, prefix)
    with pytest.raises(ValueError, match=rf"take\.bvh.*{message}"):
        own_data.read_clips(tmp_path)


@pytest.mark.parametrize("degrees", [(0, 0, 0), (90, 0, 0), (180, 0, 0), (0, 0, 90)])
def test_vertical_axis_becomes_y_without_reflection(tmp_path, degrees):
    (clip,) = read_npz(tmp_path, poses=WORLD @ Rotation.from_euler("xyz", degrees, degrees=True).as_matrix().T)
    assert_allclose(clip.positions[..., 1], WORLD[..., 1], atol=1e-5)
    assert_allclose(*(np.linalg.det(H36M.compute_bones(x)[:, [0, 1, 7]]) for x in (clip.positions, WORLD)), atol=1e-5)


def test_explicit_up_keeps_inverted_poses(tmp_path):
    (clip,) = read_npz(tmp_path, poses=WORLD * [1, -1, -1], up="+y")
    assert_allclose(clip.positions, WORLD * [1, -1, -1], atol=1e-6)


def test_clips_are_split_at_names_and_missing_frames(tmp_path):
    poses, keypoints = WORLD.copy(), np.arange(200.0)[:, None, None] * np.ones((17, 2))
    poses[50:52, 3] = np.nan
    clips = read_npz(
        tmp_path, poses=poses, clip=np.repeat(["a", "b"], 100), fps=12, keypoints=keypoints, layout="coco17"
    )
    assert [(clip.name, clip.keypoints[0, 0, 0], clip.fps) for clip in clips] == [
        ("a", 0, 12),
        ("a", 52, 12),
        ("b", 100, 12),
    ]
    assert_array_equal(clips[1].positions, (WORLD - WORLD[:, :1])[52:100])


@pytest.mark.parametrize(
    ("labels", "held_out"),
    [
        ({}, range(160, 200)),
        ({"clip": np.arange(200) // 20}, [*range(80, 100), *range(180, 200)]),
        ({"clip": np.arange(200) % 5}, range(4, 200, 5)),
        ({"clip": np.arange(200) // 20, "subject": np.repeat(["Al", "Bo"], 100)}, range(100, 200)),
    ],
    ids=["one clip", "clips", "shuffled clips", "subjects"],
)
def test_validation_holds_out_whole_subjects_or_clips(tmp_path, labels, held_out):
    train, validation = own_data.split_clips(read_npz(tmp_path, poses=WORLD, **labels))
    assert_allclose(np.concatenate([clip.positions for clip in validation]), WORLD[held_out], atol=1e-6)
    assert_allclose(np.concatenate([clip.positions for clip in train]), np.delete(WORLD, held_out, 0), atol=1e-6)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"poses": 1000 * WORLD}, "expected metres"),
        ({"poses": WORLD * [1, 1, -1]}, "left-handed"),
        ({"poses": WORLD[:, H36M.flip_indices]}, "left and right are exchanged"),
        ({"poses": WORLD[:, COCO_ORDER]}, "skeleton.JOINTS"),
        ({"poses": WORLD * np.nan}, "finite poses"),
        ({"positions": WORLD}, "`poses`.*'positions'"),
        ({"poses": np.concatenate([WORLD, WORLD * [1, -1, -1]])}, "set `up`"),
        ({"poses": WORLD, "up": "north"}, "set `up`"),
        ({"poses": WORLD, "clip": ["a", "b"]}, "200 values"),
        ({"poses": WORLD, "fps": -30}, "positive `fps`"),
        ({"poses": WORLD, "keypoints": WORLD[..., :2]}, "`layout`"),
        ({"poses": WORLD, "keypoints": WORLD[1:, :, :2], "layout": "h36m17"}, "all 200 poses"),
    ],
)
def test_invalid_npz_error_names_the_cause(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=rf"data\.npz.*{message}"):
        read_npz(tmp_path, **arrays)
