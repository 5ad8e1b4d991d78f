import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from fmpose import files
from fmpose.data import accad, acclaim, cmu, sample
from fmpose.data.downloads import fetch_file
from fmpose.skeleton import H36M, JOINTS

# Each bone with its parent and its direction; all are one unit long.
BONES = {
    **{
        side + bone: (parent.format(side), direction)
        for side, out in (("l", "1 0 0"), ("r", "-1 0 0"))
        for bone, parent, direction in (
            ("hipjoint", "root", out), ("femur", "{}hipjoint", "0 -1 0"), ("tibia", "{}femur", "0 -1 0"),
        )
    },
    "thorax": ("root", "0 1 0"), "upperneck": ("thorax", "0 1 0"), "head": ("upperneck", "0 1 0"),
    **{
        side + bone: (parent.format(side), out)
        for side, out in (("l", "1 0 0"), ("r", "-1 0 0"))
        for bone, parent in (("clavicle", "thorax"), ("humerus", "{}clavicle"), ("wrist", "{}humerus"))
    },
}  # fmt: skip
ASF = (
    ":bonedata\n"
    + "".join(
        f"begin\nname {name}\ndirection {direction}\nlength 1\n"
        + ("axis 0 90 0 XYZ\ndof rx\nend\n" if name == "ltibia" else "axis 0 0 0 XYZ\nend\n")
        for name, (_, direction) in BONES.items()
    )
    + ":hierarchy\nbegin\n"
    + "".join(f"{parent} {name}\n" for name, (parent, _) in BONES.items())
    + "end\n"
)
# The root moves a unit along x in each frame, and the left knee is bent by a right angle.
AMC = ":FULLY-SPECIFIED\n:DEGREES\n" + "".join(f"{n + 1}\nroot {n} 2 0 0 0 0\nltibia 90\n" for n in range(21))


def require_data(name):
    path = files.get_data_directory() / name
    if not path.exists():
        pytest.skip(f"{name} is not in the data directory")
    return path


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_cmu_archive(*names):
    members = {}
    for name in names:
        subject = name.partition("_")[0]
        directory = f"all_asfamc/subjects/{subject}"
        members |= {f"{directory}/{subject}.asf": ASF, f"{directory}/{name}.amc": AMC}
    return make_zip(members)


def set_download(monkeypatch, source, url, sha256):
    monkeypatch.setattr(source, "URL", url)
    monkeypatch.setattr(source, "SHA256", sha256)


@pytest.fixture
def serve_file(tmp_path, monkeypatch):
    """Serves a file on loopback, and makes `tmp_path` the data directory. `serve_file.requests` counts the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            serve.requests += 1
            self.send_response(serve.status)
            self.send_header("Content-Length", str(len(serve.content)))
            self.end_headers()
            self.wfile.write(serve.sent)

    def serve(name, content, sent=None, status=200):
        serve.content, serve.sent, serve.status, serve.requests = content, sent or content, status, 0
        return f"http://127.0.0.1:{server.server_port}/{name}", hashlib.sha256(content).hexdigest()

    monkeypatch.setenv("FMPOSE_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield serve
        server.shutdown()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ({"sent": b"who"}, OSError, "Could not download"),
        ({"sent": b"wrong"}, ValueError, "SHA256"),
        ({"status": 404}, OSError, "404.*save it as"),
    ],
    ids=["truncated", "modified", "missing"],
)
def test_failed_download_leaves_no_file(serve_file, tmp_path, fault, error, message):
    with pytest.raises(error, match=message):
        fetch_file(*serve_file("file.zip", b"whole", **fault))
    assert list(tmp_path.iterdir()) == []


def test_existing_file_is_not_downloaded(serve_file, tmp_path):
    (tmp_path / "file.zip").write_bytes(b"repacked")
    assert fetch_file(*serve_file("file.zip", b"whole")).read_bytes() == b"repacked"
    assert serve_file.requests == 0


def test_cmu_is_downloaded_once_and_split_without_duplicates(serve_file, tmp_path, monkeypatch):
    archive = make_cmu_archive("127_01", "33_01", "07_12", "07_02", "63_01", "02_01", "01_01")
    set_download(monkeypatch, cmu, *serve_file("allasfamc.zip", archive))
    assert [(clip.name, clip.fps) for clip in cmu.load_clips("train")] == [("07_02", 12), ("33_01", 6), ("127_01", 12)]
    (tmp_path / "allasfamc.zip").unlink()
    assert [clip.name for split in ("validation", "test") for clip in cmu.load_clips(split)] == ["02_01", "01_01"]
    assert serve_file.requests == 1


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_bone_rotates_about_local_axes(newline):
    ends = acclaim.compute_bone_ends(ASF.replace("\n", newline), AMC.replace("\n", newline), stride=10)
    # The shin's x axis is the world's -z, so a 90 degree rotation takes it from down to -x.
    np.testing.assert_allclose(ends["ltibia"] / 0.056444, [[0, 1, 0], [10, 1, 0], [20, 1, 0]], atol=1e-3)


@pytest.mark.parametrize(("source", "name"), [(cmu, "cmu.npz"), (cmu, "allasfamc.zip"), (accad, "Male1_bvh.zip")])
def test_truncated_file_error_names_file(serve_file, tmp_path, monkeypatch, source, name):
    set_download(monkeypatch, source, *serve_file(name, b"unused"))
    (tmp_path / name).write_bytes(make_cmu_archive("01_01")[:-30])
    with pytest.raises(ValueError, match=f"{name}: expected .* damaged"):
        source.load_clips("test")


@pytest.mark.parametrize("source", [cmu, accad])
def test_unknown_split_is_rejected(source):
    with pytest.raises(ValueError, match="Unknown split 'val'"):
        source.load_clips("val")


def test_conversion_of_original_files_gives_the_benchmark(tmp_path):
    members = {f"all_asfamc/subjects/x/{file.name}": file.read_bytes() for file in require_data("cmu_raw").iterdir()}
    stored = {clip.name: clip.positions for clip in cmu.read_clips(require_data("cmu.npz"))}
    (tmp_path / "raw.zip").write_bytes(make_zip(members))
    converted = cmu.convert_archive(tmp_path / "raw.zip")
    assert list(converted) == ["02_03", "05_03", "09_03", "127_08", "135_08"]
    for name, poses in converted.items():
        np.testing.assert_allclose(poses, stored[name], atol=0.0006)  # stored in whole millimetres


def test_cmu_splits_have_the_benchmarks_sizes():
    require_data("cmu.npz")
    poses = {
        split: sum(len(clip.positions) for clip in cmu.load_clips(split)) for split in ("train", "validation", "test")
    }
    assert (poses["train"], len(range(0, poses["test"], 8)), sum(poses.values())) == (334_107, 4_519, 381_913)


def test_sample_agrees_with_the_original_motion():
    require_data("cmu.npz")
    original = {clip.name: clip.positions for clip in cmu.load_clips("test")}
    errors = [np.linalg.norm(clip.positions - original[clip.name], axis=-1).mean(axis=0) for clip in sample.clips()]
    assert np.max(errors) < 0.013


def test_sample_has_expected_bone_lengths():
    assert [(clip.name, clip.fps) for clip in sample.clips()] == [("01_01", 12), ("01_03", 12)]
    lengths = dict(
        zip(JOINTS[1:], np.linalg.norm(H36M.compute_bones(sample.clips()[0].positions), axis=-1).T, strict=True)
    )
    np.testing.assert_allclose(lengths["left_knee"], 0.404, atol=0.003)
    np.testing.assert_allclose(lengths["left_wrist"], 0.295, atol=0.003)


def test_accad_is_downloaded_and_split_by_clip_number(request, monkeypatch):
    archive = require_data("Male1_bvh.zip").read_bytes()
    set_download(monkeypatch, accad, *request.getfixturevalue("serve_file")("Male1_bvh.zip", archive))
    train, test = ({clip.name for clip in accad.load_clips(split)} for split in ("train", "test"))
    assert (len(train), len(test), len(accad.load_clips("all"))) == (46, 23, 69)
    assert {"B12", "C03"} <= test - train


def test_accad_actor_stands_upright_in_metres():
    require_data("Male1_bvh.zip")
    standing = accad.load_clips()[0]
    assert (standing.name, standing.fps) == ("A1", 30)
    joints = dict(zip(JOINTS, standing.positions[0], strict=True))
    assert 1.6 < joints["head"][1] - joints["left_ankle"][1] < 1.9
