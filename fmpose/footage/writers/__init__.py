"""Export formats, one module each.

A writer takes `(path, people)` and writes `path`. A format that holds one person without gaps also writes siblings
named `{stem}_person{index}_frame{first_frame}{suffix}`. `People.save` makes the write atomic.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fmpose.utils.registry import Registry

WRITERS = Registry[Callable[[Path, Any], None]]("output format", __name__)  # by lower-case suffix, such as ".csv"
ANGLE_WRITERS = Registry[Callable[[Path, Any], None]]("joint angle format", __name__)
MOTION_SUFFIXES = (".trc", ".bvh")  # the formats that use the world frame and require a frame rate
