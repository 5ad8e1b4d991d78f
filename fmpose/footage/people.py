"""The result of `fmpose.lift`: its exports, its joint angles and its display in a notebook."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from fmpose.footage import joint_angles, outputs, scene, world
from fmpose.footage.lifted_tracks import LiftedTracks
from fmpose.footage.writers import ANGLE_WRITERS, WRITERS
from fmpose.utils.registry import Registry


class People(LiftedTracks):
    """P people over N frames, the largest first, NaN where they are absent. `people[i]` selects one person."""

    def __repr__(self) -> str:
        rate = scene.compute_frame_rate(self.time)
        people = "1 person" if len(self) == 1 else f"{len(self)} people"
        frames = "1 frame" if len(self.time) == 1 else f"{len(self.time)} frames"
        return f"{people} in {frames}" + (f" at {round(rate, 3):g} Hz" if rate else "")

    def _repr_mimebundle_(self, **_: object) -> dict:
        bundle: dict = {}
        with suppress(ModuleNotFoundError):  # without the extras, a notebook shows the repr
            from fmpose.footage import rendering

            bundle["image/jpeg"] = rendering.encode_still(self, ".jpg")
            from fmpose.visualization import viewer

            first = world.compute_world_tracks(self.tracks, self.time)[0].rotation[self.tracks[0].present.argmax()]
            starts = [person.start for person in self.tracks]
            bundle |= viewer.build_mimebundle(self.tracks, starts=starts, time=self.time, rotation=first)
        return bundle

    def compute_joint_angles(self) -> pd.DataFrame:
        """Return the columns person, frame, time, angle, degrees, and lower and upper: the 90% interval."""
        return joint_angles.compute_joint_angles(self.tracks, self.time)

    def save(self, path: str | Path) -> list[Path]:
        """Write the format of the suffix of `path` (see `WRITERS`). Return the files: TRC and BVH may need several."""
        return self._write_files(path, WRITERS)

    def save_joint_angles(self, path: str | Path) -> list[Path]:
        """Write the joint angles as `.csv`, OpenSim's `.mot` or a `.png` plot. Return the files."""
        return self._write_files(path, ANGLE_WRITERS)

    def render(self, path: str | Path, progress: bool = False) -> Path:
        """Draw the footage beside the 3D poses, as an image or a video. A notebook displays the returned path."""
        from fmpose.footage import rendering

        path = outputs.validate_output(path, outputs.RENDER_SUFFIXES, self.sources)
        return rendering.render_people(path, self, progress)

    def _write_files(self, path: str | Path, writers: Registry[Callable]) -> list[Path]:
        path = outputs.validate_output(path, writers.entries, self.sources)
        return outputs.write_output(path, lambda temporary_path: writers[path.suffix.lower()](temporary_path, self))
