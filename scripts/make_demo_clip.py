"""Cut fmpose/assets/demo.mp4, three seconds of one person walking, from the demo video of Sports2D."""

import tempfile
from itertools import islice
from pathlib import Path

import cv2

from fmpose.files import ASSETS
from fmpose.footage import video
from fmpose.footage.detectors import wheels

SOURCE = {"Sports2D/Demo/demo.mp4": "d9a66417185647b112304b57093f0c180f37a768e6a14daca75ca541f3b78039"}

with tempfile.TemporaryDirectory() as directory:
    wheels.extract_members("sports2d==0.8.34", SOURCE, Path(directory))
    frames = islice(video.read_frames(Path(directory) / "demo.mp4"), 66, 156)
    cropped = (cv2.resize(image[478:994, 336:1536], (800, 344), interpolation=cv2.INTER_AREA) for image, _ in frames)
    video.write_video(ASSETS / "demo.mp4", (video.Frame(image, None) for image in cropped), rate=30)
