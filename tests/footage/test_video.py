from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from fmpose import limits
from fmpose.files import ASSETS
from fmpose.footage import video

IMAGE = np.zeros((64, 32, 3), np.uint8)  # portrait, and different under every rotation and flip
IMAGE[:32, :16] = 255
NOISE = np.random.default_rng(0).integers(0, 255, (60, 32, 32, 3), np.uint8)


def encode_video(path, images, rate=30, prepare=lambda stream: None, options=None, codec="h264", indices=None):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        prepare(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts = indices[index] if indices else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def matches_image(image):
    return image.shape == IMAGE.shape and np.abs(image.astype(int) - IMAGE).mean() < 8


def read_times(path, **options):
    return [frame.time for frame in video.read_frames(path, **options)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_a_clip_with_a_rotation_tag_reads_like_the_upright_copy(tmp_path, quarter_turns, mirrored):
    stored = np.rot90(IMAGE[:, ::-1] if mirrored else IMAGE, -quarter_turns)
    path = encode_video(
        tmp_path / "a.mp4", [stored], prepare=lambda s: s.set_display_rotation(90 * quarter_turns, mirrored)
    )
    assert matches_image(next(video.read_frames(path)).image)


def test_a_tag_that_is_not_utf8_is_ignored(tmp_path):
    path = encode_video(tmp_path / "a.mp4", [IMAGE], prepare=lambda stream: stream.metadata.update(handler_name="cafX"))
    assert b"cafX" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafX", "café".encode("latin-1")))
    assert matches_image(next(video.read_frames(path)).image)


def test_non_square_pixels_are_made_square(tmp_path):
    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert matches_image(
        next(video.read_frames(encode_video(tmp_path / "a.mp4", [IMAGE[:, ::2]], prepare=set_aspect_ratio))).image
    )


def test_a_photo_is_rotated_by_its_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # rotate clockwise to view
    Image.fromarray(np.rot90(IMAGE)).save(tmp_path / "a.JPG", exif=exif)
    (frame,) = video.read_frames(tmp_path / "a.JPG")
    assert matches_image(frame.image) and frame.time is None


def test_a_16_bit_photo_keeps_its_greys(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "a.png")
    assert (next(video.read_frames(tmp_path / "a.png")).image == 128).all()


def test_a_directory_is_read_in_natural_order_without_hidden_files(tmp_path):
    for number in (10, 2, 1):
        Image.new("L", (4, 4), number).save(tmp_path / f"{number}.png")
    (tmp_path / "._1.png").write_text("macOS resource fork")
    assert [(image[0, 0, 0], time) for image, time in video.read_frames(tmp_path, 2)] == [(1, 0), (2, 0.5), (10, 1)]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_a_fractional_rate_is_exact(tmp_path, suffix):
    path = encode_video(tmp_path / f"a{suffix}", [IMAGE] * 40, Fraction(30000, 1001))
    np.testing.assert_allclose(read_times(path), np.arange(40) * 1001 / 30000, atol=1e-9)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_rate_keeps_each_frames_time(tmp_path, suffix):
    timestamps = [0, 0.03, 0.07, 0.1, 0.25, 0.28, 1.0]
    video.write_video(tmp_path / f"a{suffix}", [video.Frame(IMAGE, time) for time in timestamps], 30)
    np.testing.assert_allclose(read_times(tmp_path / f"a{suffix}"), timestamps, atol=1e-3)


def test_fps_replaces_a_videos_own_times(tmp_path):
    assert read_times(encode_video(tmp_path / "a.mp4", [IMAGE] * 3), fps=240) == [0, 1 / 240, 2 / 240]


@pytest.mark.parametrize("name", ["a.mp4", "a.jpg", "a.heic", "a.nfo"])
@pytest.mark.parametrize("content", [b"", b"some notes\n" * 500, (ASSETS / "demo.mp4").read_bytes()[:50_000]], ids=len)
def test_empty_truncated_or_wrong_file_gives_a_one_line_error(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=rf"\A.*{name}: .*\Z"):
        read_times(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "h264", {"movflags": "faststart"}), ("a.mkv", "h264", {}), ("a.avi", "h264", {}),
        ("a.flv", "h264", {}),
    ],
)  # fmt: skip
@pytest.mark.parametrize("fraction", [0.3, 0.66, 0.9])
def test_a_truncated_video_that_still_opens_is_rejected(tmp_path, name, codec, options, fraction):
    path = encode_video(tmp_path / name, NOISE, options=options, codec=codec)
    assert len(read_times(path)) == len(NOISE)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(ValueError, match=name):
        read_times(path)


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "h264"), ("a.mpg", "mpeg2video"), ("a.wmv", "wmv2")])
def test_a_truncated_stream_without_a_duration_is_read_up_to_its_end(tmp_path, name, codec):
    path = encode_video(tmp_path / name, NOISE, codec=codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 15 < len(read_times(path)) < 45


def write_pages(path, **options):
    first, *others = (Image.new("RGB", (8, 8), (value,) * 3) for value in (10, 90, 170, 250))
    first.save(path, save_all=True, append_images=others, **options)
    return path


@pytest.mark.parametrize("suffix", [".webp", ".gif", ".png", ".avif"])
def test_an_animation_gives_every_frame_at_its_own_time(tmp_path, suffix):
    path = write_pages(tmp_path / f"a{suffix}", duration=[40, 40, 200, 40])
    images, times = zip(*video.read_frames(path), strict=True)
    np.testing.assert_allclose([image.mean() for image in images], [10, 90, 170, 250], atol=3)
    assert times == (0, 0.04, 0.08, 0.28)


@pytest.mark.parametrize("suffix", [".webp", ".gif", ".png", ".tif"])
@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.8])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_multi_frame_image_is_rejected(tmp_path, suffix, fraction):
    path = write_pages(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(ValueError, match=path.name):
        read_times(path)


def test_a_directory_gives_every_page_of_every_image_format(tmp_path):
    write_pages(tmp_path / "1.tiff")
    Image.new("L", (8, 8), 60).save(tmp_path / "2.jfif")
    write_pages(tmp_path / "3.jpg", format="MPO")  # a phone's JPEG with a gain map: one photo
    images, times = zip(*video.read_frames(tmp_path), strict=True)
    np.testing.assert_allclose([image.mean() for image in images], [10, 90, 170, 250, 60, 10], atol=2)
    assert set(times) == {None} and video.list_frame_names(tmp_path) == ["1.tiff"] * 4 + ["2.jfif", "3.jpg"]


def test_heic_is_read_as_a_photo(tmp_path):
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(IMAGE)).save(tmp_path / "a.HEIC")
    (frame,) = video.read_frames(tmp_path / "a.HEIC")
    assert matches_image(frame.image)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mpeg4"), ("a.avi", "mjpeg"), ("a.mp4", "h264"), ("a.ts", "h264"), ("a.wmv", "wmv2")]
)
def test_dropped_frames_leave_a_gap_in_time(tmp_path, name, codec):
    def select_pixel_format(stream):
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"

    indices = [*range(10), *range(40, 50)]
    path = encode_video(tmp_path / name, NOISE[:20], prepare=select_pixel_format, codec=codec, indices=indices)
    np.testing.assert_allclose(read_times(path), np.array(indices) / 30, atol=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
@pytest.mark.parametrize("fps", [None, 5])
@pytest.mark.parametrize(("start", "end"), [(0.1, 1), (3.25, 4), (4, None), (None, 0.5), (99, None)])
def test_start_and_end_select_frames_by_time(tmp_path, suffix, fps, start, end):
    path = encode_video(tmp_path / f"a{suffix}", NOISE, 10, lambda stream: setattr(stream.codec_context, "gop_size", 8))
    expected = [frame for frame in video.read_frames(path, fps) if (start or 0) <= frame.time < (end or np.inf)]
    np.testing.assert_equal(list(video.read_frames(path, fps, start, end)), expected)


def test_start_requires_fps_for_photos(tmp_path):
    path = write_pages(tmp_path / "a.tif")
    assert read_times(path, fps=2, start=1) == [1, 1.5]
    with pytest.raises(ValueError, match="--fps"):
        read_times(path, start=1)


@pytest.mark.parametrize(("max_side", "shape"), [(16, (16, 8, 3)), (500, IMAGE.shape)])
def test_max_side_only_scales_down(tmp_path, max_side, shape):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    for path in (tmp_path / "a.png", encode_video(tmp_path / "a.mp4", [IMAGE])):
        assert next(video.read_frames(path, max_side=max_side)).image.shape == shape


def test_an_image_above_the_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "pixels in an image", 100)
    with pytest.raises(ValueError, match="Too many pixels"):
        read_times(encode_video(tmp_path / "a.mp4", [IMAGE]))
