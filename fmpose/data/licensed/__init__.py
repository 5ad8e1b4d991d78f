"""The papers' own datasets, for those who hold their licences. `docs/datasets.md` gives files and protocols."""

from types import ModuleType

import numpy as np

from fmpose.data.datasets import DATASETS, Dataset
from fmpose.data.frames import Frames
from fmpose.data.licensed import h36m, loaders, mpi3dhp, pw3d, sources, tables
from fmpose.data.licensed.recordings import sequences

READERS: dict[str, ModuleType] = {reader.SOURCE.name: reader for reader in (h36m, mpi3dhp, pw3d)}
_READERS_BY_PREFIX: dict[str, ModuleType] = {"cross": mpi3dhp, "wild": pw3d}
_STRIDE = 16  # rows between scored frames
_WILD_TRAIN_FRACTION = 0.97


def load_frames(split: str) -> Frames:
    """Load `split` from the prepared heatmaps, else from the official table, else from the loader files."""
    reader = _READERS_BY_PREFIX.get(split.partition("_")[0], h36m)
    source, part = reader.SOURCE, "train" if split.endswith(("train", "validation")) else "test"
    directory, groups = f"loader_{source.name}", reader.LOADER_FILES.get(split) or reader.LOADER_FILES[part]
    official_path = source.find_path(reader.TABLE)
    if (path := source.get_prepared_path(part)).exists():
        table = tables.open_prepared_table(path)
        labels = table["labels"]
    elif official_path and (official := tables.open_official_table(official_path, part)):
        table, labels = official, reader.read_table_labels(official)
    elif any(source.find_path(f"{directory}/{name}") for name in groups):
        paths = [source.require_path(f"{directory}/{name}", site=sources.FMPOSE_SITE) for name in groups]
        labels, cells = loaders.read_loaders(paths, groups)
        rows = _select_rows(labels, split) if part == "train" else np.arange(len(labels))  # test files are subsampled
        return loaders.LoaderFrames(*sources.unpack_labels(labels[rows]), rows, cells, paths)
    else:
        cause = f"{official_path} has no {part}set" if official_path else f"FMPose's {reader.TABLE} is missing"
        raise FileNotFoundError(
            f"No {part} heatmaps for {source.title}: {cause}. Get the dataset from {source.site}, unpack it in "
            f"{source.directory} and run: fmpose prepare {source.name} --weights FILE. Or put FMPose's "
            f"{directory}/{next(iter(groups))} there (see {sources.FMPOSE_SITE})."
        )
    rows = _select_rows(labels, split)
    return tables.TableFrames(*sources.unpack_labels(labels[rows]), table, rows)


def _select_rows(labels: np.ndarray, split: str) -> np.ndarray:
    """Return the indices into `labels` of `split`. Validation frames are held out of the training part."""
    rows = np.arange(len(labels))
    if split.startswith("wild"):
        is_held_out = rows >= int(_WILD_TRAIN_FRACTION * len(rows))
    else:
        is_held_out = h36m.is_validation(labels["clip"], labels["group"])
    if split.endswith("train"):
        rows = rows[~is_held_out]
    elif split.endswith("validation"):
        rows = rows[is_held_out][::_STRIDE]
    elif split == "test":
        rows = rows[::_STRIDE]
    elif split == "ambiguous":
        rows = rows[labels["ambiguous"]]
    if not len(rows):
        raise ValueError(f"Expected frames for the {split} split, but the files hold none. Is the copy complete?")
    return rows


DATASETS.register(h36m.SOURCE.name)(
    Dataset(
        h36m.SOURCE.title,
        load_frames=load_frames,
        load_sequences=sequences,
        split_titles={prefix: reader.SOURCE.title for prefix, reader in _READERS_BY_PREFIX.items()},
        averages_actions=True,
    )
)
