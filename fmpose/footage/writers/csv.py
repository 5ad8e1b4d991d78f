"""CSV export: one row for each person in each frame in which they are present.

Lengths are metres. Joints are in each frame's camera frame, and the pelvis's path in that of the reference camera.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fmpose.footage.scene import PeopleLike
from fmpose.footage.writers import WRITERS
from fmpose.skeleton import JOINTS

_COLUMNS = [f"path_{axis}_m" for axis in "xyz"]
_COLUMNS += [f"{joint}_{component}_m" for joint in JOINTS for component in ("x", "y", "z", "spread")]


@WRITERS.register(".csv")
def write_csv(path: Path, people: PeopleLike) -> None:
    photo_names = np.array([_escape_formulas(name) for name in people.photos])
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        for index, person in enumerate(people.tracks):
            rows = np.flatnonzero(person.present)
            frames = rows + person.start
            time = people.time[frames].round(6)
            labels = pd.DataFrame({"person": index, "frame": frames, "time_s": time, "filled": person.filled[rows]})
            if people.photos:
                labels["photo"] = photo_names[frames]
            joints = np.dstack([person.pose[rows], person.spread[rows]]).reshape(len(rows), -1)
            pelvis = np.vecdot(person.reference_rotation[rows], person.pelvis[rows, None])
            values = np.hstack([pelvis, joints], dtype=float).round(5)
            labels.join(pd.DataFrame(values, columns=_COLUMNS)).to_csv(file, index=False, header=index == 0)


def _escape_formulas(text: str) -> str:
    """Prefix an apostrophe wherever a spreadsheet would parse a formula: at the start or after a separator."""
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", text)
