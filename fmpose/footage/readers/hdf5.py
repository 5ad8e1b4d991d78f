"""DeepLabCut's `.h5` files, which pandas writes. `pandas.read_hdf` is not used: it unpickles without restriction."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmpose import limits
from fmpose.footage.readers import READERS
from fmpose.footage.readers.records import KeypointRecords, ReadOptions
from fmpose.footage.readers.tables import match_columns, parse_table
from fmpose.utils import pickles
from fmpose.utils.extras import require_extra


@READERS.register(".h5", ".hdf5")
def read_deeplabcut(path: Path, options: ReadOptions) -> KeypointRecords:
    """Read predictions in pandas' table format, whose columns are (scorer, optional individual, body part, field)."""
    with require_extra("datasets"):
        import h5py
    with h5py.File(path) as file:
        dataset: Any = next((file[f"{key}/table"] for key in file if f"{key}/table" in file), None)
        if dataset is None or dataset.dtype.names != ("index", "values_block_0"):
            raise ValueError("expected DeepLabCut's predictions, got another HDF5 file: export the keypoints as CSV")
        limits.check_limit("bytes unpacked", dataset.nbytes)
        keys, rows = pickles.parse_pickle(dataset.attrs["values_block_0_kind"]), dataset[:]
    labels = [("", "frame")] + [(key[1] if len(key) > 3 else "", f"{key[-2]} {key[-1]}") for key in keys]
    if not (columns := match_columns(labels)):
        raise ValueError("expected DeepLabCut's x and y columns for each body part in this HDF5 table")
    table = pd.DataFrame(np.column_stack([rows["index"], rows["values_block_0"]]))
    return parse_table(table, [title for _, title in labels], columns, options.fps)
