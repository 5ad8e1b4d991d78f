"""Tables with a row of heatmaps for each frame. They reach 50 GB, so only the requested bytes are read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmpose.data.errors import expect_content
from fmpose.data.frames import Frames
from fmpose.utils.extras import require_extra


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of one structured `dtype` that start at the byte `offsets` `(N,)` of the file `path`."""

    path: Path
    dtype: np.dtype
    offsets: np.ndarray

    def read_column(self, name: str, rows: np.ndarray | slice) -> np.ndarray:
        """Return the column `name` of `rows`."""
        if name not in (self.dtype.names or ()):
            raise ValueError(f"{self.path}: expected a column {name!r}, got {self.dtype.names}.")
        column, column_offset = self.dtype.fields[name][:2]  # type: ignore[index]
        offsets = (self.offsets[rows] + column_offset).tolist()
        values = np.empty((len(offsets), column.itemsize), np.uint8)
        with self.path.open("rb", buffering=0) as file:  # a memory map would read ahead, through all the heatmaps
            for offset, value in zip(offsets, values, strict=True):
                file.seek(offset)
                if file.readinto(value) != len(value):
                    raise ValueError(f"{self.path}: expected a complete table, but it is truncated.")
        return values.view(column.base).reshape(-1, *column.shape)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.read_column(name, slice(None))


def open_official_table(path: Path, part: str) -> Table | None:
    """Open the table of `part`, "train" or "test", in one of FMPose's PyTables files; None if it is absent or empty.

    h5py only locates the rows. It cannot convert `hardsubset`, which PyTables stores as an array of bit fields, and
    it would read the whole file for any one column.
    """
    with require_extra("datasets"):
        import h5py

    chunks: list[tuple[int, int]] = []
    with expect_content(path, f"a table /dataset/{part}set"), h5py.File(path, "r", locking=False) as file:
        if not len(table := file["dataset"].get(f"{part}set", ())):
            return None
        if table.id.get_create_plist().get_nfilters() or table.dtype.hasobject:
            raise ValueError(f"{path}: expected an uncompressed table; unpack it with ptrepack --complevel 0.")
        table.id.chunk_iter(lambda chunk: chunks.append((chunk.chunk_offset[0], chunk.byte_offset)))
        offsets = np.array(sorted(chunks))[:, 1:] + np.arange(table.chunks[0]) * table.id.get_type().get_size()
        return Table(path, table.dtype, offsets.ravel()[: len(table)])


def open_prepared_table(path: Path) -> Table:
    """Open a table that `fmpose prepare` wrote."""
    with expect_content(path, "heatmaps from `fmpose prepare`"):
        rows = np.load(path, mmap_mode="r")
    return Table(path, rows.dtype, rows.offset + np.arange(len(rows)) * rows.itemsize)


@dataclass(frozen=True, eq=False)
class TableFrames(Frames):
    """Frames whose heatmaps stay on disk."""

    table: Table
    rows: np.ndarray  # (N,) indices into `table`

    def heatmaps(self, index: np.ndarray) -> np.ndarray:
        return self.table.read_column("heatmap", self.rows[index]).astype(np.float32)
