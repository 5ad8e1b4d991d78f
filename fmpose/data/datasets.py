"""The dataset registry. `docs/benchmark.md` and `docs/datasets.md` define the splits of the built-in datasets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

from fmpose.data import sequences
from fmpose.data.clips import Clip
from fmpose.data.frames import Frames, simulate_frames
from fmpose.skeleton import H36M, Skeleton
from fmpose.utils.registry import Registry

SPLITS = ("train", "validation", "test", "ambiguous", "cross", "wild_train", "wild_validation", "wild_test")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Loaders, each called with a split name. Frames and sequences that have none are simulated from the clips."""

    title: str
    load_clips: Callable[[str], list[Clip]] | None = None
    load_frames: Callable[[str], Frames] | None = None
    load_sequences: Callable[[str], list[sequences.Sequence]] | None = None
    skeleton: Skeleton = H36M  # of the clips
    stride: int = 8  # poses between the simulated frames of a validation or test split
    view_counts: Mapping[str, int] = field(default_factory=dict)  # simulated views of each pose by split; default 1
    split_titles: Mapping[str, str] = field(default_factory=dict)  # by prefix, "cross" or "wild"; default `title`
    group_titles: Mapping[str, str] = field(default_factory=dict)  # by value of `Frames.group`
    averages_actions: bool = False  # whether tables also report the mean of the groups' means
    smoke_dataset: str | None = None  # the dataset that replaces this one in the smoke profile
    is_sample: bool = False  # whether it only serves regression tests, which validate on few frames

    def get_caption(self, *splits: str) -> str:
        """Return the label of results on `splits` (default: the main data)."""
        titles = dict.fromkeys(self.split_titles.get(split.partition("_")[0], self.title) for split in splits)
        return (" and ".join(titles) or self.title) + ("" if self.load_frames else ", simulated detector")


DATASETS = Registry[Dataset]("dataset", "fmpose.data")


def frames(dataset: str, split: str) -> Frames:
    """Return the single frames of `split`. Simulated views are the same on every call."""
    if split not in SPLITS:
        raise ValueError(f"Unknown split {split!r}: expected one of {', '.join(SPLITS)}.")
    return _load_frames(DATASETS[dataset], dataset, split)


@cache
def _load_frames(entry: Dataset, dataset: str, split: str) -> Frames:
    if entry.load_frames:
        return entry.load_frames(split)
    source = "test" if split == "ambiguous" else split
    stride, views = 1 if source.endswith("train") else entry.stride, entry.view_counts.get(source, 1)
    clips = load_clips(dataset, source)
    simulated = simulate_frames(clips, SPLITS.index(source), every=stride, views=views, skeleton=entry.skeleton)
    return simulated.select_ambiguous() if split == "ambiguous" else simulated


def load_clips(dataset: str, split: str) -> list[Clip]:
    """Return the world-frame motion capture of `split`."""
    if (load := DATASETS[dataset].load_clips) is None:
        raise ValueError(f"Dataset {dataset!r} has no motion clips: its load_clips is None.")
    return load(split)


def load_sequences(
    dataset: str, split: str, slowdown: float = 1, kind: str = "interpolated", fps: float = sequences.FPS
) -> list[sequences.Sequence]:
    """Return the keypoint sequences of `split`. The other parameters are those of `sequences.sequences`."""
    if (load := DATASETS[dataset].load_sequences) is None:
        return sequences.sequences(load_clips(dataset, split), int(split != "test"), slowdown, kind, fps)
    if (kind, fps) != ("interpolated", sequences.FPS):
        raise ValueError(
            f"Dataset {dataset!r} has recorded keypoints, which can only be slowed by interpolation at their own "
            f"frame rate; got kind={kind!r} and fps={fps}."
        )
    return [sequences.slow_sequence(sequence, slowdown) for sequence in load(split)]
