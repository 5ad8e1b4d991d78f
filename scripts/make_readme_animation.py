"""Write `docs/demo.webp`: the shipped clip beside its 3D pose and hypotheses, as `fmpose lift --render` draws them."""

import tempfile
from itertools import islice
from pathlib import Path

from PIL import Image

import fmpose
from fmpose.files import ASSETS, write_atomically
from fmpose.footage.video import read_frames

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "demo.webp"
FRAME_STEP, MAX_WIDTH, MAX_BYTES = 2, 900, 1_000_000

with tempfile.TemporaryDirectory() as directory:
    video_path = fmpose.lift(ASSETS / "demo.mp4").render(Path(directory) / "demo.mp4")
    frames = list(islice(read_frames(video_path), 0, None, FRAME_STEP))
images = [Image.fromarray(frame.image) for frame in frames]
for image in images:
    image.thumbnail((MAX_WIDTH, MAX_WIDTH), Image.Resampling.LANCZOS)
duration_ms = round(1000 * (frames[1].time - frames[0].time))
with write_atomically(OUTPUT_PATH) as temporary_path:
    images[0].save(temporary_path, save_all=True, append_images=images[1:], duration=duration_ms, loop=0, quality=55)
    if (byte_count := temporary_path.stat().st_size) >= MAX_BYTES:
        raise SystemExit(f"The animation has {byte_count:,} bytes; expected fewer than {MAX_BYTES:,}.")
print(f"{OUTPUT_PATH}: {len(images)} frames, {byte_count:,} bytes")
