import contextlib
import json
import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fmpose
from fmpose import camera, files
from fmpose.data import sample
from fmpose.footage.readers import READERS, is_keypoint_input, read_keypoints
from fmpose.footage.readers.records import KeypointRecords
from fmpose.footage.tracking import track
from fmpose.skeleton import LAYOUTS

COCO = LAYOUTS["coco17"]
SIZE = (640, 480)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=8)


# A standing person who faces the camera: the x offset of the left side, and y, in pixels.
BODY = {
    "head": (0, 100), "eye": (4, 112), "ear": (9, 115), "nose": (0, 116), "neck": (0, 118), "thorax": (0, 134),
    "shoulder": (21, 138), "spine": (0, 168), "elbow": (27, 172), "wrist": (30, 203), "pelvis": (0, 200),
    "hip": (13, 200), "knee": (14, 250), "ankle": (15, 299), "heel": (13, 305), "big_toe": (19, 311),
}  # fmt: skip


def make_poses(frames=range(12), joints=17, x=200, seed=0, layout=None):
    """Return one person's joints (x, y, score) by frame number, moving 1.25 pixels per frame."""
    names = LAYOUTS[layout or {18: "openpose18", 25: "body25", 26: "halpe26", 33: "mediapipe33"}.get(joints, "coco17")]
    body = np.tile([0.0, 120, 0], (len(names) if layout else joints, 1))
    for index, name in enumerate(names):
        offset, body[index, 1] = BODY.get(name.removeprefix("left_").removeprefix("right_"), (5, 120))
        body[index, 0] = -offset if name.startswith("right") else offset
    body = (body + np.random.default_rng(seed).uniform((38, -2, 0.6), (42, 2, 1), body.shape)).round(3)
    return {f: body + np.array([x + 1.25 * f, 0, 0]) for f in frames}


def write_file(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8", newline="")
    return path


def stack_frames(poses):
    return np.array([poses.get(f, np.nan * poses[max(poses)]) for f in range(max(poses) + 1)])


def flatten_pose(pose):
    return pose.ravel().tolist()


def make_instance(pose, box=(190, 90, 300, 310), score=0.9):
    points, scores = pose[:, :2].tolist(), pose[:, 2].tolist()
    return {"keypoints": points, "keypoint_scores": scores, "bbox": [box], "bbox_score": score}


def write_openpose(directory, poses):
    for f, pose in poses.items():
        people = [{"person_id": [-1], "pose_keypoints_2d": flatten_pose(pose), "face_keypoints_2d": []}]
        write_file(directory / f"my_clip_2_{f:012}_keypoints.json", {"version": 1.3, "people": people})
    return directory


def write_alphapose(directory, poses):
    entries = [
        {"image_id": f"{f}.jpg", "keypoints": flatten_pose(p), "score": 3.1, "idx": [0.0]} for f, p in poses.items()
    ]
    return write_file(directory / "alphapose-results.json", sorted(entries, key=lambda entry: entry["image_id"]))


def write_alphapose_open(directory, poses):
    images = {f"{f}.jpg": {"people": [{"pose_keypoints_2d": flatten_pose(p)}]} for f, p in poses.items()}
    return write_file(directory / "a.json", dict(sorted(images.items())))


def write_alphapose_cmu_directory(directory, poses):
    for f, pose in poses.items():
        write_file(directory / f"{f}.json", {"bodies": [{"joints": flatten_pose(pose)}]})
    return directory


def write_coco_results(directory, poses):
    return write_file(
        directory / "a.json", [{"image_id": f, "keypoints": flatten_pose(p), "score": 1} for f, p in poses.items()]
    )


def write_mmpose(directory, poses):
    return write_file(
        directory / "a.json", [{"frame_id": f, "instances": [make_instance(p)]} for f, p in poses.items()]
    )


def write_mmpose_demo(directory, poses):
    frames = [{"frame_id": f + 1, "instances": [make_instance(p[::-1])]} for f, p in poses.items()]
    meta = {"keypoint_id2name": dict(enumerate(COCO[::-1]))}
    return write_file(directory / "a.json", {"meta_info": meta, "instance_info": frames})


def convert_to_fractions(pose):
    return np.where(pose == -1, -1, pose / (*SIZE, 1))


def write_yolo(directory, poses, tail=" 0.93 1"):
    (directory / "labels").mkdir()
    for f, pose in poses.items():
        line = "0 0.5 0.5 0.2 0.4 " + " ".join(map(str, flatten_pose(convert_to_fractions(pose)))) + tail
        write_file(directory / "labels" / f"clip_{f + 1}.txt", line + "\n")
    return directory


def write_videopose3d_raw(directory, poses):
    frames = np.empty((max(poses) + 1, 2), object)
    for f in range(len(frames)):
        frames[f, 0] = []
        frames[f, 1] = np.insert(poses[f] * (1, 1, 0.05), 2, 0, axis=1).T[None] if f in poses else []
    np.savez_compressed(directory / "a.mp4.npz", boxes=[], segments=[], keypoints=frames, metadata={"w": 640, "h": 480})
    return directory / "a.mp4.npz"


def write_npy(directory, poses):
    np.save(directory / "a.npy", stack_frames(poses))
    return directory / "a.npy"


def write_npz(directory, poses):
    np.savez(directory / "a.npz", keypoints=stack_frames(poses)[..., :2], scores=stack_frames(poses)[..., 2])
    return directory / "a.npz"


def make_table(poses, names=COCO):
    columns = [f"{name}_{field}" for name in names for field in ("x", "y", "score")]
    return pd.DataFrame(map(flatten_pose, poses.values()), pd.Index(poses, name="frame"), columns)


def write_wide_csv(directory, poses):
    return write_file(directory / "a.csv", make_table(poses).to_csv())


def write_fractional_csv(directory, poses):
    return write_wide_csv(directory, {f: convert_to_fractions(pose) for f, pose in poses.items()})


def write_long_csv(directory, poses):
    rows = [(f, name, *pose[j]) for j, name in enumerate(COCO) for f, pose in poses.items()]
    text = pd.DataFrame(rows, columns=["frame", "joint", "x", "y", "confidence"]).to_csv(index=False)
    return write_file(directory / "a.csv", text)


def write_deeplabcut(directory, *people):
    levels = {"scorer": ["DLC_resnet50"], "individuals": ["ann", "bo"], "bodyparts": COCO}
    levels["coords"] = ["x", "y", "likelihood"]
    if len(people) == 1:
        del levels["individuals"]
    values = np.hstack([stack_frames(poses).reshape(-1, 51) for poses in people])
    columns = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return write_file(directory / "a.csv", pd.DataFrame(values, columns=columns).to_csv())


WRITERS = [
    write_openpose, write_alphapose, write_alphapose_open, write_alphapose_cmu_directory, write_coco_results,
    write_mmpose, write_mmpose_demo, write_yolo, write_videopose3d_raw, write_npy, write_npz, write_wide_csv,
    write_fractional_csv, write_long_csv, write_deeplabcut,
]  # fmt: skip
every_format = pytest.mark.parametrize("write", WRITERS)


def read_file(path, **options):
    return read_keypoints(path, **{"layout": "coco17", "fps": 30, "size": SIZE} | options)


def get_positions(detections):
    """Return positions (frames, J, 2) for a file with one person per frame."""
    rows = np.full((detections.frames, detections.peaks.shape[1], 2), np.nan)
    rows[detections.frame] = detections.peaks[..., :2]
    return rows


def assert_positions(detections, poses):
    np.testing.assert_allclose(get_positions(detections), stack_frames(poses)[..., :2], atol=1e-3)


def get_error_message(path, **options):
    with pytest.raises(ValueError) as caught:
        read_file(path, **options)
    message = str(caught.value)
    assert path.name in message and "\n" not in message
    return message


@every_format
@seeded
@given(later=st.sets(st.integers(1, 25), min_size=1), seed=st.integers(0, 99))
def test_records_are_indexed_by_frame_number(write, later, seed):
    poses = make_poses([0, *later], seed=seed)
    with tempfile.TemporaryDirectory() as directory:
        assert_positions(read_file(write(Path(directory), poses)), poses)


@pytest.mark.parametrize(
    "write",
    [
        write_openpose,
        write_alphapose,
        write_coco_results,
        write_mmpose_demo,
        write_yolo,
        write_videopose3d_raw,
        write_deeplabcut,
    ],
)
def test_leading_empty_frames_are_kept(tmp_path, write):
    assert_positions(read_file(write(tmp_path, make_poses(range(5, 12)))), make_poses(range(5, 12)))


@every_format
def test_every_placeholder_means_missing(tmp_path, write):
    poses, expected = make_poses(), make_poses()
    placeholders = [(0, 0, 0), (-1, -1, -1), (-1, -1, 0.9), (0, 0, 0.3), (np.nan, np.nan, 1), (9000, -700, 0.01)]
    for f, placeholder in enumerate(placeholders):
        poses[f][9], expected[f][9] = placeholder, np.nan
    assert_positions(read_file(write(tmp_path, poses)), expected)


@pytest.mark.parametrize("write", [w for w in WRITERS if w not in (write_coco_results, write_npy, write_npz)])
def test_video_frames_require_fps(tmp_path, write):
    assert "--fps" in get_error_message(write(tmp_path, make_poses()), fps=None)


@pytest.mark.parametrize("write", [write_coco_results, write_npy, write_npz])
def test_unrelated_frames_are_stills_without_fps(tmp_path, write):
    detections = read_file(write(tmp_path, make_poses()), fps=None)
    assert detections.time is None
    assert_positions(detections, make_poses())


def test_a_fractional_rate_is_kept(tmp_path):
    np.testing.assert_allclose(
        np.diff(read_file(write_alphapose(tmp_path, make_poses()), fps=29.97).time), 1 / 29.97, rtol=1e-12
    )


@pytest.mark.parametrize("write", [write_yolo, write_fractional_csv])
def test_fractional_coordinates_require_size(tmp_path, write):
    assert "--size" in get_error_message(write(tmp_path, make_poses()), size=None)


@pytest.mark.parametrize("write", [write_npy, write_npz, write_openpose])
def test_17_unnamed_joints_require_layout(tmp_path, write):
    assert "--layout h36m17 or coco17" in get_error_message(write(tmp_path, make_poses()), layout=None)


def test_a_layout_of_another_length_is_rejected(tmp_path):
    assert "--layout body25 or body25b" in get_error_message(write_openpose(tmp_path, make_poses(joints=25)))


@pytest.mark.parametrize(
    ("write", "joints", "layout"),
    [
        (write_openpose, 25, "body25"), (write_alphapose_open, 18, "openpose18"), (write_alphapose, 17, "coco17"),
        (write_alphapose, 26, "halpe26"), (write_alphapose, 136, "halpe26"), (write_mmpose, 133, "body25"),
        (write_yolo, 17, "coco17"),
    ],
)  # fmt: skip
def test_a_producer_implies_its_layout(tmp_path, write, joints, layout):
    assert read_file(write(tmp_path, make_poses(joints=joints)), layout=None).layout == layout


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (2, -1)])
def test_normalised_openpose_becomes_pixels(tmp_path, scale, offset):
    poses = {f: convert_to_fractions(p) * (scale, scale, 1) + (offset, offset, 0) for f, p in make_poses().items()}
    assert_positions(read_file(write_openpose(tmp_path, poses)), make_poses())


def test_one_openpose_file_is_one_still(tmp_path):
    (file,) = write_openpose(tmp_path, make_poses([7])).iterdir()
    assert_positions(read_file(file, fps=None), {0: make_poses()[7]})


def test_two_videos_in_one_directory_are_rejected(tmp_path):
    for file in list(write_openpose(tmp_path, make_poses()).iterdir()):
        write_file(tmp_path / file.name.replace("my_clip", "other"), file.read_text())
    assert "one video" in get_error_message(tmp_path)


@pytest.mark.parametrize("ids", [(0, 1, 3), (0, 0, 0), ([[7.0], [7.0]], [2.0], []), ("a", "b", None)])
def test_track_ids_are_labels(tmp_path, ids):
    people = [make_poses(x=x) for x in (50, 250, 450)]
    entries = [
        {"image_id": f"{f}.jpg", "keypoints": flatten_pose(people[k][f]), "idx": ids[k]}
        for f in range(12)
        for k in np.roll(range(3), f)
    ]
    detections = sorted(
        track(read_file(write_file(tmp_path / "a.json", entries))), key=lambda person: person.peaks[0, 0, 0]
    )
    np.testing.assert_allclose(
        [person.peaks[..., :3] for person in detections], list(map(stack_frames, people)), atol=1e-3
    )


def test_coco_annotations_give_a_still_per_image_and_read_flags_as_flags(tmp_path):
    pose = make_poses()[0]
    pose[:, 2], pose[3, 2], pose[4] = 2, 1, 0
    document = {
        "images": [{"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480} for i in (10**11, 42, 7)],
        "annotations": [
            {"image_id": 7, "category_id": 1, "keypoints": flatten_pose(pose)},
            {"image_id": 42, "category_id": 1, "keypoints": [0] * 51, "iscrowd": 1},
        ],
        "categories": [{"id": 1, "keypoints": COCO}],
    }
    detections = read_keypoints(write_file(tmp_path / "a.json", document))
    assert (detections.frames, list(detections.frame), detections.time, detections.size) == (3, [2], None, SIZE)
    np.testing.assert_array_equal(detections.peaks[0, :, 2], np.where(np.arange(17) == 4, np.nan, 1))


def test_coco_results_may_leave_every_score_at_zero(tmp_path):
    assert_positions(
        read_file(write_coco_results(tmp_path, {f: pose * (1, 1, 0) for f, pose in make_poses().items()})), make_poses()
    )


def test_mmpose_whole_image_fallback_is_ignored(tmp_path):
    frames = [{"frame_id": f, "instances": [make_instance(pose)]} for f, pose in make_poses().items()]
    frames[4]["instances"] = [make_instance(make_poses()[4], (0, 0, *SIZE), 1.0)]
    assert_positions(read_file(write_file(tmp_path / "a.json", frames)), make_poses([*range(4), *range(5, 12)]))


def test_a_directory_of_mmpose_images_is_stills_in_natural_order(tmp_path):
    for f, pose in make_poses().items():
        write_file(tmp_path / f"photo{f}.json", [make_instance(pose)])
    assert_positions(read_keypoints(tmp_path), make_poses())


@pytest.mark.parametrize("tail", ["", " 0.93", " 4", " 0.93 4"])
def test_yolo_last_column_is_a_track_id_only_if_integer(tmp_path, tail):
    detections = read_file(write_yolo(tmp_path, make_poses(), tail))
    assert_positions(detections, make_poses())
    assert (detections.label >= 0).all() == tail.endswith("4")


def test_yolo_labels_written_twice_are_one_person(tmp_path):
    for file in (write_yolo(tmp_path, make_poses()) / "labels").iterdir():
        write_file(file, file.read_text() * 2)
    assert len(track(read_file(tmp_path))) == 1


def test_videopose3d_dataset_provides_layout_and_size(tmp_path):
    metadata = {"layout_name": "coco", "video_metadata": {"a.mp4": {"w": 640, "h": 480}}}
    content = {"a.mp4": {"custom": [stack_frames(make_poses())[..., :2].astype(np.float32)]}}
    np.savez_compressed(tmp_path / "a.npz", positions_2d=content, metadata=metadata)
    detections = read_keypoints(tmp_path / "a.npz", fps=30)
    assert (detections.layout, detections.size) == ("coco17", SIZE)
    assert_positions(detections, make_poses())


def test_a_pickle_that_calls_a_function_is_rejected(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    np.savez(tmp_path / "a.npz", positions_2d={"a": Call()}, metadata={})
    assert "mkdir" in get_error_message(tmp_path / "a.npz")
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize("columns", [[0, 1, 3], [0, 1, 3, 2]], ids=["xyz", "xyz and visibility"])
def test_mediapipe_depth_is_not_a_score(tmp_path, columns):
    poses = make_poses(joints=33)
    array = np.dstack([convert_to_fractions(stack_frames(poses)), np.tile(np.linspace(-0.5, 0.5, 33), (12, 1))])
    np.save(tmp_path / "a.npy", array[..., columns])
    assert_positions(read_file(tmp_path / "a.npy", layout=None), poses)


@pytest.mark.parametrize("unit", [1, 1000])
def test_3d_poses_are_rejected(tmp_path, unit):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(0, 0.3 * unit, (12, 17, 3)))
    assert "expected 2D joints" in get_error_message(tmp_path / "a.npy")


def test_an_array_may_have_an_axis_of_people(tmp_path):
    np.save(tmp_path / "a.npy", np.stack([stack_frames(make_poses()), stack_frames(make_poses(x=400))], axis=1))
    assert [len(person.peaks) for person in track(read_file(tmp_path / "a.npy"))] == [12, 12]


@pytest.mark.parametrize("write", [write_npy, write_wide_csv, write_long_csv, write_deeplabcut])
def test_single_person_format_keeps_identity_across_a_long_gap(tmp_path, write):
    poses = make_poses([*range(5), *range(40, 45)])
    (person,) = track(read_file(write(tmp_path, poses)))
    np.testing.assert_allclose(person.peaks[..., :3], stack_frames(poses), atol=1e-3)


def test_deeplabcut_individuals_are_people(tmp_path):
    first, second = make_poses(range(2, 12)), make_poses(range(1, 12), x=400)
    detections = read_file(write_deeplabcut(tmp_path, first, second))
    for label, poses in enumerate((first, second)):
        assert list(detections.frame[detections.label == label]) == list(poses)
        np.testing.assert_allclose(detections.peaks[detections.label == label, :, :3], list(poses.values()), atol=1e-3)


def test_deeplabcut_labelled_images_are_stills(tmp_path):
    index = pd.MultiIndex.from_tuples([("labeled-data", "clip", f"img{7 * f:03}.png") for f in range(12)])
    columns = pd.MultiIndex.from_product([["me"], COCO, ["x", "y"]])
    columns.names = ["scorer", "bodyparts", "coords"]
    text = pd.DataFrame(stack_frames(make_poses())[..., :2].reshape(12, -1), index, columns).to_csv()
    assert_positions(read_keypoints(write_file(tmp_path / "a.csv", text)), make_poses())


SPREADSHEETS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: '"' + text.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1],
    "tabs": lambda text: text.replace(",", "\t"),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "capitals": str.upper,
    "a title": lambda text: "Squat, trial 2.1,,\n\n" + text,
    "spaces": lambda text: text.replace(",", " , "),
    "empty rows and columns": lambda text: text.replace("\n", ",,\n") + ",,,,\n\n",
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("write", [write_wide_csv, write_long_csv, write_deeplabcut])
@pytest.mark.parametrize("change", SPREADSHEETS)
def test_a_csv_from_a_spreadsheet_reads_like_the_clean_one(tmp_path, write, change):
    path = write(tmp_path, make_poses())
    detections = read_file(write_file(path, SPREADSHEETS[change](path.read_text())))
    np.testing.assert_allclose(detections.peaks[..., :3], stack_frames(make_poses()), atol=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace(".", ","), "more cells"),
        (lambda text: text.replace("\n3,", "\n,"), "line 5 has joints but no frame"),
        (lambda text: text.replace("\n3,", "\n3,abc"), "line 5, got 'abc"),
        (lambda text: text.replace("\n3,", "\n3.5,"), "whole frame numbers"),
        (lambda text: text.replace("left_eye_x", "nose_x"), "two columns"),
        (lambda text: text.replace("left_", "a").replace("right_", "b"), "names such as left_knee"),
        (lambda text: text.partition("\n")[0], "no rows"),
        (lambda text: text.partition("\n")[2], "expected a header"),
        (lambda text: "\0".join(text), "UTF-16"),
    ],
)
def test_invalid_csv_error_names_the_cause(tmp_path, change, cause):
    assert cause in get_error_message(
        write_file(tmp_path / "a.csv", change(make_table(make_poses()).to_csv())), layout=None
    )


@pytest.mark.parametrize("marks", [",.", ".,", "\xa0,"])
def test_thousands_separator_before_a_decimal_mark_is_parsed(tmp_path, marks):
    text = (
        make_table(make_poses(x=980))
        .to_csv(sep=";", float_format="{:,.3f}".format)
        .translate(str.maketrans(",.", marks))
    )
    assert_positions(read_file(write_file(tmp_path / "a.csv", text), size=None), make_poses(x=980))


def test_unit_row_is_skipped(tmp_path):
    assert_positions(
        read_file(
            write_file(
                tmp_path / "a.csv", make_table(make_poses()).to_csv().replace("\n", "\n" + ",px,px," * 17 + "\n", 1)
            )
        ),
        make_poses(),
    )


def test_ambiguous_comma_is_rejected(tmp_path):
    text = make_table(make_poses()).astype(int).filter(regex="_[xy]$").to_csv(sep=";").replace("\n3;", "\n3;1,")
    assert "line 5, got '1,2" in get_error_message(write_file(tmp_path / "a.csv", text))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_joint_names_identify_the_layout_in_any_order(tmp_path, layout):
    poses = make_poses(layout=layout)
    text = make_table(poses, LAYOUTS[layout]).iloc[:, ::-1].to_csv()
    detections = read_file(write_file(tmp_path / "a.csv", text), layout=None)
    assert detections.layout == layout
    assert_positions(detections, poses)


@pytest.mark.parametrize("form", ["{S}{part}_{f}", "{side} {part} {f} (px)", "{f}_{part}_{S}", "{side}{part}{f}"])
def test_common_joint_spellings_are_recognized(tmp_path, form):
    limbs = [name.split("_") for name in COCO[5:]]
    columns = [form.format(side=s, S=s[0].upper(), part=p.title(), f=f) for s, p in limbs for f in ("X", "Y", "conf")]
    text = make_table(make_poses()).iloc[:, 15:].set_axis(columns, axis=1).to_csv()
    detections = read_file(write_file(tmp_path / "a.csv", text), layout=None)
    np.testing.assert_allclose(detections.peaks[:, 5:, :3], stack_frames(make_poses())[:, 5:], atol=1e-3)


def test_openpose_neck_is_the_thorax(tmp_path):
    names = [{"thorax": "Neck", "pelvis": "MidHip"}.get(name, name) for name in LAYOUTS["body25"]]
    assert_positions(
        read_file(write_file(tmp_path / "a.csv", make_table(make_poses(joints=25), names).to_csv()), layout=None),
        make_poses(joints=25),
    )


def test_a_misspelt_limb_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="left_knee.*leftnee"):
        read_file(
            write_file(tmp_path / "a.csv", make_table(make_poses()).to_csv().replace("left_knee", "left_nee")),
            layout=None,
        )


def test_mediapipe_columns_may_be_numbered(tmp_path):
    poses = make_poses(joints=33)
    values = np.insert(convert_to_fractions(stack_frames(poses)), 2, -0.4, axis=2).reshape(12, -1)
    text = pd.DataFrame(values, columns=[f"{f}{j}" for j in range(33) for f in "xyzv"]).sort_index(axis=1).to_csv()
    assert_positions(read_file(write_file(tmp_path / "a.csv", text), layout=None), poses)


@pytest.mark.parametrize(("name", "unit"), [("time", 1), ("Time (s)", 1), ("timestamp_ms", 1000)])
def test_a_time_column_replaces_the_rate(tmp_path, name, unit):
    time = np.arange(12) ** 1.2 / 30
    text = make_table(make_poses()).set_axis(pd.Index(time * unit, name=name)).to_csv()
    np.testing.assert_allclose(read_file(write_file(tmp_path / "a.csv", text), fps=None).time, time)


def test_ambiguous_time_unit_is_rejected(tmp_path):
    text = make_table(make_poses()).assign(time=np.arange(12) * 33).to_csv()
    assert "time_ms" in get_error_message(write_file(tmp_path / "a.csv", text), fps=None)


def test_a_long_table_of_several_people_needs_a_person_column(tmp_path):
    first, second = (pd.read_csv(write_long_csv(tmp_path, make_poses(x=x))).assign(person=f"x={x}") for x in (100, 400))
    both = pd.concat([first, second])
    assert len(track(read_file(write_file(tmp_path / "a.csv", both.to_csv())))) == 2
    assert "person" in get_error_message(write_file(tmp_path / "a.csv", both.drop(columns="person").to_csv()))


@every_format
@pytest.mark.parametrize("fraction", [0, 0.4])
def test_empty_or_truncated_file_error_names_the_file(tmp_path, write, fraction):
    path = write(tmp_path, make_poses())
    file = max(p for p in tmp_path.rglob("*") if p.is_file())
    if write is write_yolo and not fraction:
        path = file  # among others, an empty label file is an empty frame
    data = file.read_bytes()
    file.write_bytes(
        data[
            : data.rfind(b",", 0, int(fraction * len(data)))
            if write is write_long_csv and fraction
            else int(fraction * len(data))
        ]
    )
    with pytest.raises(ValueError, match=file.name):
        read_file(path)


@pytest.mark.parametrize("suffix", [".json", ".csv", ".txt", ".npy", ".npz", ".xlsx"])
@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"Dear reader,\nhello.\n", b'{"a": [1]}', b"[]"])
def test_wrong_format_error_names_the_file(tmp_path, suffix, content):
    (tmp_path / f"a{suffix}").write_bytes(content)
    get_error_message(tmp_path / f"a{suffix}")


@every_format
def test_a_file_without_people_is_rejected(tmp_path, write):
    assert "no person" in get_error_message(write(tmp_path, {f: 0 * pose for f, pose in make_poses().items()}))


@pytest.mark.parametrize(
    "write", [write_alphapose, write_mmpose_demo, write_wide_csv, write_long_csv, write_deeplabcut]
)
@settings(seeded, max_examples=25)
@given(position=st.floats(0, 1), length=st.integers(0, 40), text=st.text('[]{},;:"\n-.0e', max_size=4))
def test_corruption_gives_detections_or_a_value_error(write, position, length, text):
    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(UserWarning):
        path = write(Path(directory), make_poses(range(3)))
        original = path.read_text()
        start = int(position * len(original))
        try:
            detections = read_file(write_file(path, original[:start] + text + original[start + length :]))
        except ValueError as error:
            assert path.name in str(error) and "\n" not in str(error)
        else:
            assert detections.frame.min() >= 0 and detections.frame.max() < detections.frames == len(detections.time)


@pytest.mark.parametrize(
    "write",
    [write_openpose, write_alphapose, write_coco_results, write_mmpose, write_yolo, write_wide_csv, write_long_csv],
)
def test_a_huge_frame_number_is_rejected_before_allocation(tmp_path, write):
    path = write(tmp_path, {0: make_poses()[0], 10**11: make_poses()[1]})
    tracemalloc.start()
    try:
        assert "Too many frames" in get_error_message(path)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_too_many_people_are_rejected(tmp_path):
    crowd = [{"image_id": 1, "keypoints": flatten_pose(make_poses()[0])}] * 1001
    assert "Too many people" in get_error_message(write_file(tmp_path / "a.json", crowd))


def test_deep_nesting_is_rejected_but_brackets_in_text_are_not(tmp_path):
    assert "nesting" in get_error_message(write_file(tmp_path / "a.json", "[" * 100_000))
    assert (
        read_file(
            write_file(tmp_path / "a.json", [{"image_id": '"[' * 99, "keypoints": flatten_pose(make_poses()[0])}])
        ).frames
        == 1
    )


def test_an_array_that_claims_a_huge_size_is_rejected(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 17, 3)})
    assert "bytes unpacked" in get_error_message(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.jpg", "notes.txt", "meta.json"], False), (["a.png", "a_keypoints.json"], True), (["a_1.txt"], True),
        (["LICENSE", "results.JSON"], True), (["clip.mp4"], False),
    ],
)  # fmt: skip
def test_a_directory_of_photos_is_distinguished_from_one_of_keypoints(tmp_path, names, expected):
    for name in names:
        (tmp_path / name).touch()
    assert is_keypoint_input(tmp_path) == expected


@pytest.mark.parametrize(("name", "frames"), [("openpose_body25", 121), ("alphapose_halpe26", 809)])
def test_a_real_file_is_one_upright_person_throughout(name, frames):
    path = files.get_data_directory() / "keypoints" / name
    if not path.exists():
        pytest.skip(f"keypoints/{name} is not in the data directory")
    detections = read_keypoints(path, fps=30)
    (person,) = track(detections)
    assert (detections.layout, person.start, len(person.peaks)) == (name.split("_")[1], 0, frames)
    heights = [
        person.peaks[:, LAYOUTS[detections.layout].index(j), 1] for j in ("nose", "pelvis", "left_knee", "left_ankle")
    ]
    assert (np.diff(np.nanmedian(heights, axis=1)) > 0).all()


def test_registered_reader_is_used_by_lift(tmp_path, request):
    @READERS.register(".xy")
    def read_xy(path, options):
        keypoints = np.loadtxt(path).reshape(-1, 17, 2)
        return KeypointRecords(keypoints, np.arange(len(keypoints)), is_video=True, layout="h36m17")

    request.addfinalizer(lambda: READERS.entries.pop(".xy"))
    world = sample.clips()[0].positions[:5]
    keypoints = camera.project_points((world - world[:1, :1]) * [1, -1, -1] + [0, 0, 4]) * 500 + [320, 240]
    np.savetxt(tmp_path / "a.xy", keypoints.reshape(5, -1))
    np.save(tmp_path / "a.npy", keypoints)
    actual = fmpose.lift(tmp_path / "a.xy", fps=12, hypotheses=2)
    expected = fmpose.lift(tmp_path / "a.npy", fps=12, layout="h36m17", hypotheses=2)
    np.testing.assert_allclose(actual.pose, expected.pose, atol=1e-5, equal_nan=False)


def assert_same_peaks(actual, expected, atol=1e-3):
    assert actual.layout == expected.layout and actual.frame.tolist() == expected.frame.tolist()
    np.testing.assert_allclose(actual.peaks, expected.peaks, atol=atol)


@pytest.mark.parametrize("layout", ["body25", "body25b"])
def test_25_openpose_joints_are_identified_by_geometry(tmp_path, layout):
    path = write_openpose(tmp_path, make_poses(layout=layout))
    assert read_file(path, layout=None).layout == layout
    assert f"probably in layout {layout}:" in get_error_message(
        path, layout={"body25": "body25b"}.get(layout, "body25")
    )


@pytest.mark.parametrize(
    "names",
    [
        [f"marker_{letter}" for letter in "abcdefghijklmnopq"],
        [*COCO[:11], *np.reshape(COCO[11:], (3, 2))[:, ::-1].flat],
    ],
    ids=["unknown names", "legs exchanged"],
)
def test_layout_overrides_joint_names(tmp_path, names):
    assert_positions(read_file(write_file(tmp_path / "a.csv", make_table(make_poses(), names).to_csv())), make_poses())


def test_layout_that_contradicts_the_geometry_is_rejected(tmp_path):
    text = make_table(make_poses(layout="h36m17"), LAYOUTS["h36m17"]).to_csv()
    assert "probably in layout h36m17" in get_error_message(write_file(tmp_path / "a.csv", text))


def test_deeplabcut_full_human_names_are_recognized(tmp_path):
    names = ["ankle1", "knee1", "hip1", "hip2", "knee2", "ankle2", "chin", "forehead"]
    names += ["wrist1", "elbow1", "shoulder1", "shoulder2", "elbow2", "wrist2"]
    expected = make_poses(layout="mpii16")
    text = make_table({f: np.delete(pose, [6, 7], 0) for f, pose in expected.items()}, names).to_csv()
    for pose in expected.values():
        pose[6:8] = np.nan
    assert_positions(read_file(write_file(tmp_path / "a.csv", text), layout=None), expected)


@pytest.mark.parametrize("write", [write_npy, write_npz, write_mmpose, write_alphapose])
def test_whole_body_keypoints_keep_the_body_and_feet(tmp_path, write):
    poses = make_poses(joints=133)
    detections = read_file(write(tmp_path, poses), layout=None)
    names = [*COCO, *(f"{side}_{part}" for side in ("left", "right") for part in ("big_toe", "small_toe", "heel"))]
    actual = detections.peaks[:, list(map(LAYOUTS[detections.layout].index, names)), :3]
    np.testing.assert_allclose(actual, stack_frames(poses)[:, :23], atol=1e-3)
    assert_positions(read_file(write(tmp_path, poses)), {f: pose[:17] for f, pose in poses.items()})


def test_named_heels_and_toes_are_kept_with_the_spine(tmp_path):
    poses, names = make_poses(layout="h36m21"), [*LAYOUTS["h36m17"], "LHeel", "RHeel", "left_toe", "right_foot_index"]
    assert_positions(read_file(write_file(tmp_path / "a.csv", make_table(poses, names).to_csv()), layout=None), poses)


@every_format
def test_y_up_is_rejected(tmp_path, write):
    poses = {f: pose * (1, -1, 1) + (0, 480, 0) for f, pose in make_poses().items()}
    assert "y probably points up" in get_error_message(write(tmp_path, poses))


@pytest.mark.parametrize(("size", "cause"), [((160, 90), "100% of the joints"), ((480, 640), "swapped")])
def test_size_that_excludes_the_joints_is_rejected(tmp_path, size, cause):
    assert cause in get_error_message(write_npy(tmp_path, make_poses(range(300))), size=size)


def test_legs_below_the_image_are_accepted(tmp_path):
    assert_positions(read_file(write_npy(tmp_path, make_poses()), size=(640, 190)), make_poses())


@pytest.mark.parametrize("write", [write_mmpose, write_npz, write_long_csv])
@pytest.mark.parametrize("scale", [0.01, 0.3, 6.5, 100, 255, 5000])
def test_score_scale_has_no_effect(tmp_path, write, scale):
    poses = make_poses()
    for pose in poses.values():
        pose[:, 2] = [0.9] * 11 + [0.4] * 2 + [0.08] * 4
    expected = read_file(write(tmp_path, poses))
    assert np.isnan(expected.peaks[:, 13:]).all()
    assert_same_peaks(read_file(write(tmp_path, {f: pose * (1, 1, scale) for f, pose in poses.items()})), expected)


@pytest.mark.parametrize("title", ["visibility", "visible", "is_visible", "presence"])
@pytest.mark.parametrize("dtype", [bool, int])
def test_visibility_column_applies_beside_a_score(tmp_path, title, dtype):
    expected = make_poses()
    table = make_table(expected).assign(**{f"left_wrist_{title}": (np.arange(12) != 3).astype(dtype)})
    expected[3][9] = np.nan
    detections = read_file(write_file(tmp_path / "a.csv", table.to_csv()))
    np.testing.assert_allclose(detections.peaks[..., :3], stack_frames(expected), atol=1e-3)


def test_visibility_array_applies_beside_scores(tmp_path):
    keypoints, visibility = stack_frames(make_poses()), np.ones((12, 17))
    visibility[3, 9] = 0
    np.savez(tmp_path / "a.npz", keypoints=keypoints[..., :2], scores=keypoints[..., 2], visibility=visibility)
    keypoints[3, 9] = np.nan
    np.testing.assert_allclose(read_file(tmp_path / "a.npz").peaks[..., :3], keypoints, atol=1e-3)


@pytest.mark.parametrize(
    ("columns", "fps"),
    [
        ({"time": np.arange(12) / 30, "filename": "a.mp4"}, None), ({"filename": "a.mp4"}, 30),
        ({"filename": "a.jpg"}, 30), ({"video": "trial 1"}, 30),
        ({"file": "trial 1", "person": 4}, 30), ({"frame": 0, "time": np.arange(12) / 30}, None),
    ],
)  # fmt: skip
def test_constant_column_does_not_merge_frames(tmp_path, columns, fps):
    path = write_file(tmp_path / "a.csv", make_table(make_poses()).assign(**columns).to_csv(index=False))
    detections = read_file(path, fps=fps)
    assert_positions(detections, make_poses())
    np.testing.assert_allclose(detections.time, np.arange(12) / 30)


def test_rows_of_one_photo_are_people(tmp_path):
    table = make_table({0: make_poses()[0], 1: make_poses(x=400)[0]}).assign(filename="a.jpg")
    assert read_file(write_file(tmp_path / "a.csv", table.to_csv(index=False)), fps=None).frame.tolist() == [0, 0]


def test_table_of_several_videos_is_rejected(tmp_path):
    table = pd.concat(make_table(make_poses()).assign(video=name) for name in ("trial 1", "trial 2"))
    assert "one video" in get_error_message(write_file(tmp_path / "a.csv", table.to_csv()))


def test_gap_in_a_time_column_is_kept_with_fps(tmp_path):
    poses = make_poses([*range(10), *range(110, 120)])
    table = make_table(poses).assign(time=(np.array(list(poses)) / 30).round(3))
    assert_positions(read_file(write_file(tmp_path / "a.csv", table.to_csv(index=False))), poses)


@pytest.mark.parametrize(("cell", "cause"), [("", "line 5 has joints but no time"), ("x", "line 5"), (9, "after 9 s")])
def test_invalid_time_cell_is_located(tmp_path, cell, cause):
    table = make_table(make_poses()).assign(time=[cell if f == 3 else f / 30 for f in range(12)])
    assert cause in get_error_message(write_file(tmp_path / "a.csv", table.to_csv()), fps=None)


@pytest.mark.parametrize("tails", [[" 1"], [""], [" 1", " 2"], ["", ""]])
def test_yolo_frames_appended_to_one_file_are_a_sequence(tmp_path, tails):
    lines = [
        "0 0.5 0.5 0.2 0.4 " + " ".join(map(str, flatten_pose(convert_to_fractions(make_poses(x=x)[f])))) + tail
        for f in range(12)
        for x, tail in zip((100, 400), tails, strict=False)
    ]
    path = write_file(tmp_path / "a.txt", "\n".join(lines))
    assert read_file(path).frame.tolist() == np.repeat(range(12), len(tails)).tolist()
    assert "--fps" in get_error_message(path, fps=None)


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (1, 1), (2, 3)])
def test_array_axes_are_frames_then_people(tmp_path, shape):
    np.save(tmp_path / "a.npy", [[make_poses(x=50 + 150 * k)[f] for k in range(shape[1])] for f in range(shape[0])])
    assert np.bincount(read_file(tmp_path / "a.npy").frame).tolist() == [shape[1]] * shape[0]


def test_array_with_people_before_frames_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", stack_frames(make_poses())[None])
    assert "swap the first two axes" in get_error_message(tmp_path / "a.npy")


def write_trc(directory, poses, z=0):
    header = ["PathFileType\t4\t(X/Y/Z)\ta.trc", "DataRate\tUnits", "30\tpx", "Frame#\tTime\t" + "\t\t\t".join(COCO)]
    header += ["\t\t" + "\t".join(f"{axis}{j + 1}" for j in range(17) for axis in "XYZ"), ""]
    rows = [[f + 1, f / 30, *flatten_pose(pose * (1, 1, z))] for f, pose in poses.items()]
    return write_file(directory / "a.trc", "\n".join(header + ["\t".join(map(str, row)) for row in rows]))


def test_trc_is_read_only_if_planar(tmp_path):
    detections = read_keypoints(write_trc(tmp_path, make_poses()))
    assert_positions(detections, make_poses())
    np.testing.assert_allclose(detections.time, np.arange(12) / 30)
    assert "3D markers" in get_error_message(write_trc(tmp_path, make_poses(), z=1))


@pytest.mark.parametrize("person_count", [1, 2])
def test_deeplabcut_hdf5_reads_like_its_csv(tmp_path, person_count):
    pytest.importorskip("tables")
    path = write_deeplabcut(tmp_path, *[make_poses(), make_poses(x=400)][:person_count])
    table = pd.read_csv(path, header=list(range(2 + person_count)), index_col=0)
    table.to_hdf(tmp_path / "a.h5", key="df_with_missing", format="table")
    assert_same_peaks(read_file(tmp_path / "a.h5"), read_file(path))
    table.to_hdf(tmp_path / "b.h5", key="df_with_missing", format="fixed")
    assert "HDF5" in get_error_message(tmp_path / "b.h5")


def test_pickle_inside_hdf5_is_not_executed(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["df/table"] = np.zeros(1, [("index", int), ("values_block_0", float, 51)])
        file["df/table"].attrs["values_block_0_kind"] = np.bytes_(f"cos\nmkdir\n(V{tmp_path / 'called'}\ntR.")
    assert "mkdir" in get_error_message(tmp_path / "a.h5")
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(("name", "cause"), [("a.xlsx", "spreadsheet"), ("a.bvh", "3D motion"), ("a.zip", "archive")])
def test_lift_names_an_unsupported_format(tmp_path, name, cause):
    with pytest.raises(ValueError, match=cause):
        fmpose.lift(write_file(tmp_path / name, "content"))
