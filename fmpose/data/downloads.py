"""Downloads from publishers into the data directory."""

from pathlib import Path

import pooch
from tqdm import tqdm

from fmpose import files


def fetch_file(url: str, sha256: str | None, name: str = "") -> Path:
    """Return the file of `url`, as `name` in the data directory. Only if absent is it downloaded and checked."""
    path = files.get_data_directory() / (name or url.rpartition("/")[2])
    if not path.exists():
        # pooch's own progress bar is a widget in a notebook, which papermill cannot show.
        with tqdm(desc=path.name, total=1, unit="B", unit_scale=True, disable=None) as progress_bar:
            downloader = pooch.HTTPDownloader(progressbar=progress_bar, chunk_size=2**20, timeout=60)
            try:
                pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
            except OSError as error:  # includes the exceptions of `requests`
                raise OSError(f"Could not download {url} ({error}). Try again, or save it as {path}.") from error
    return path
