"""Fine-tune the default model on ACCAD's training clips, and score it before and after on data that it did not see.

python scripts/measure_fine_tuning.py
"""

import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import fmpose
from fmpose.data import accad, datasets, sequences
from fmpose.data.downloads import fetch_file
from fmpose.experiments import evaluation
from fmpose.inference import scoring
from fmpose.training.own_data import train_on_data

with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(fetch_file(accad.URL, accad.SHA256)) as archive:
    prefixes = tuple(f"Male1_{clip.name}_" for clip in accad.load_clips("train"))
    archive.extractall(directory, [member for member in archive.namelist() if Path(member).name.startswith(prefixes)])
    start, output = time.process_time(), Path(directory) / "accad.safetensors"
    print(train_on_data("default", directory, output, init="default").round(3))
    print(f"Fine-tuning took {time.process_time() - start:.0f} CPU-seconds.")
    lifters = {"before": fmpose.load(), "after": fmpose.load(output)}

rng = np.random.default_rng(0)
videos = [
    sequences.simulate_sequence(rng, clip.name, sequences.sample_camera_view(rng, clip.positions), clip.fps)
    for clip in accad.load_clips("test")
]
tests = {
    "ACCAD test frames": lambda lifter: evaluation.evaluate(lifter, datasets.frames("cmu", "wild_test")),
    "ACCAD test sequences": lambda lifter: scoring.score_sequences(lifter, videos, stride=8),
    "CMU test, 500 frames": lambda lifter: evaluation.evaluate(lifter, datasets.frames("cmu", "test"), limit=500),
}
rows = {
    (data, name): evaluation.summary(run(lifter)) for data, run in tests.items() for name, lifter in lifters.items()
}
print(pd.DataFrame(rows).T[["single_mpjpe", "mpjpe", "within_spread", "ece"]].round(3))
