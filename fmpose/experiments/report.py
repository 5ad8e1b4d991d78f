"""Display and save the tables, figures and verdicts of a notebook. `docs/reproducing.md` shows the usage."""

import io
import json
import os
import re
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from fmpose import files
from fmpose.experiments import gallery, parameters, published, records
from fmpose.utils.devices import describe_hardware
from fmpose.utils.extras import require_extra
from fmpose.visualization import plots

with require_extra("notebooks"):
    import matplotlib.pyplot as plt
    import PIL.Image
    from IPython.display import Image, Markdown, display
    from matplotlib.figure import Figure

_MAX_INLINE_PNG_BYTES = 100_000  # a larger figure is displayed as JPEG, which keeps stored notebooks under 1 MB


class Report:
    """The output of one run of the notebook `name`. Creating it displays the recorded run, if that is another run.

    `data` labels every caption with the data and budget. `device` is the notebook's parameter of that name.
    `is_full_size` declares that the results do not depend on `profile`, so the recorded run would only repeat them.

    Nothing is written before `finish`. The record is replaced only if `parameters.RECORDING_VARIABLE` is `name`.
    """

    def __init__(
        self, name: str, profile: str, data: str = "", *, device: str = "", is_full_size: bool = False
    ) -> None:
        self._start_time = time.monotonic()
        self._root = parameters.find_checkout()
        self._subdirectory = _select_subdirectory(name, profile)
        self._device = device
        self._is_smoke = profile == "smoke" and not is_full_size
        self._contents: dict[str, bytes] = {}
        self._displayed_tables: set[str] = set()
        self.verdicts: dict[str, str] = {}
        """The verdict on each claim so far, including those that a smoke run does not display."""
        self.record = records.Record(name, profile, data, _read_title(self._root, name))
        plots.use_style()
        recorded = records.load_record(self._root, name) if self._subdirectory and not is_full_size else None
        if recorded and not (recorded.profile == profile and recorded.data.startswith(data)):
            self._display_recorded_run(recorded)
        if self._is_smoke:
            _display_markdown("## Live run", "The `smoke` profile checks the code. It is too small for a verdict.")
        elif self._subdirectory and not is_full_size:
            _display_markdown(f"## Live run, `{profile}` profile")

    def published(self, name: str) -> None:
        """Display and save the table `name` of `fmpose.experiments.published`."""
        self._add_table(published.load_as_text(name), f"published_{name}", f"**Published**: {published.SOURCES[name]}.")

    def results(self, frame: pd.DataFrame, name: str = "") -> None:
        """Save the rows behind a table or figure, such as one for each seed, as CSV."""
        stem = "_".join(filter(None, [self.record.name, name]))
        text = _flatten_table(frame).to_csv(index=False, float_format="%.6g", lineterminator="\n")
        self._add_file(Path("papermill_runs", self._subdirectory, f"{stem}.csv"), text.encode())

    def table(
        self,
        frame: pd.DataFrame,
        name: str = "",
        *,
        caption: str = "",
        digits: int = 1,
        data: str = "",
        published: pd.DataFrame | None = None,
        source: str = "",
    ) -> None:
        """Display `frame` with `digits` decimals, and save it as Markdown and LaTeX. `data` overrides the label.

        The columns of `published` are joined on the index and marked as published; `source` cites them.
        """
        cells, caption = _format_cells(frame, digits), self._label_caption(caption, data)
        if published is not None:
            published = _format_cells(published, digits).add_suffix(" (published)").rename_axis(frame.index.names)
            cells = pd.concat([part.rename(index=str) for part in (cells, published)], axis="columns", sort=False)
            caption += f" Published: {source}." if source else ""
        self._add_table(cells.fillna(""), name or "table", caption)

    def figure(self, figure: Figure, name: str = "", *, caption: str = "", data: str = "") -> None:
        """Display and close `figure`, and save it as PNG and PDF. `data` overrides the label."""
        caption, png, pdf = self._label_caption(caption, data), io.BytesIO(), io.BytesIO()
        # Without these metadata, equal figures give equal files.
        figure.savefig(png, format="png", bbox_inches="tight", metadata={"Software": None})
        figure.savefig(pdf, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})
        plt.close(figure)
        self._add_file(self._get_gallery_path(f"{name or 'figure'}.png"), png.getvalue(), caption)
        self._add_file(self._get_gallery_path(f"{name or 'figure'}.pdf"), pdf.getvalue())
        _display_figure(png.getvalue(), caption)

    def verdict(self, claim: str, verdict: str, evidence: str = "") -> None:
        """Add a computed verdict to `verdicts`. Except in a smoke run, display and save it too."""
        self.verdicts[claim] = verdict
        if not self._is_smoke:
            self.record.verdicts[claim] = {"verdict": verdict, "evidence": evidence}
            _display_markdown(f"*{claim}*: {self.record.format_verdict(claim)}")

    def skip_verdict(self, claim: str, reason: str) -> None:
        """Display why `claim` gets no verdict, for example because a sweep lacks its rows."""
        _display_markdown(f"*{claim}*: verdict skipped; {reason.removesuffix('.')}.")

    def finish(self, note: str = "", *, finding: str = "") -> None:
        """Write all files, and display the hardware, the running time and `note`.

        `finding` summarises the run in the gallery's index, which otherwise lists the first verdicts.
        """
        record = self.record
        record.note, record.finding, record.hardware = note, finding, describe_hardware(self._device)
        record.seconds = round(time.monotonic() - self._start_time)
        previous = records.load_record(self._root, record.name, self._subdirectory)
        record_path = records.get_record_path(record.name, self._subdirectory)
        contents = {record_path: json.dumps(asdict(record), indent=1).encode() + b"\n"} | self._contents
        with ExitStack() as drafts:  # no file is replaced until all are written
            for path, content in contents.items():
                drafts.enter_context(files.write_atomically(self._root / path)).write_bytes(content)
        for path in previous.files.keys() - record.files.keys() if previous else ():
            (self._root / path).unlink(missing_ok=True)
        if not self._subdirectory:
            gallery.write_gallery(self._root)
        _display_markdown(record.format_cost())

    def _display_recorded_run(self, recorded: records.Record) -> None:
        _display_markdown("## Recorded run", recorded.finding, recorded.format_verdicts())
        for path in recorded.list_files(".md", ".png"):
            _display_markdown("---")
            if path.endswith(".png"):
                _display_figure((self._root / path).read_bytes(), recorded.files[path])
            else:
                self._display_table((self._root / path).read_text(encoding="utf-8"))
        _display_markdown(recorded.format_cost())

    def _display_table(self, markdown: str) -> None:
        if markdown not in self._displayed_tables:
            self._displayed_tables.add(markdown)
            _display_markdown(markdown)

    def _label_caption(self, caption: str, data: str) -> str:
        label = "; ".join(filter(None, ["smoke profile" * self._is_smoke, data or self.record.data]))
        return " ".join(filter(None, [caption and f"{caption.removesuffix('.')}.", label and f"*({label})*"]))

    def _get_gallery_path(self, file_name: str) -> Path:
        return Path("figures", self._subdirectory, self.record.name, file_name)

    def _add_table(self, frame: pd.DataFrame, name: str, caption: str) -> None:
        cells = _flatten_table(frame).astype(str)
        rows = cells.map(lambda text: text.replace("|", r"\|")).to_markdown(index=False, disable_numparse=True)
        latex = cells.to_markdown(index=False, tablefmt="latex_booktabs", disable_numparse=True)
        markdown = f"{caption}\n\n{rows}\n".lstrip()
        self._add_file(self._get_gallery_path(f"{name}.md"), markdown.encode())
        self._add_file(self._get_gallery_path(f"{name}.tex"), f"% {' '.join(caption.split())}\n{latex}\n".encode())
        self._display_table(markdown)

    def _add_file(self, path: Path, content: bytes, caption: str = "") -> None:
        self._contents[path.as_posix()], self.record.files[path.as_posix()] = content, caption


def summarise_seeds(frame: pd.DataFrame, by: str | list[str], digits: int = 1) -> pd.DataFrame:
    """Format each numeric column except `seed` as "mean ± standard deviation" for each group of `by`, in row order."""

    def format_mean(values: pd.Series) -> str:
        deviation = f" ± {values.std():.{digits}f}" if values.count() > 1 else ""
        return f"{values.mean():.{digits}f}{deviation}" if values.count() else ""

    numeric = frame.set_index(by).select_dtypes("number").drop(columns="seed", errors="ignore")
    return numeric.groupby(by, sort=False).agg(format_mean)


def _select_subdirectory(name: str, profile: str) -> str:
    """Return the subdirectory of `figures/` and `papermill_runs/` for this run; "" if it replaces the record."""
    if os.environ.get(parameters.RECORDING_VARIABLE) == name:
        return ""
    injected = parameters.read_injected()
    return parameters.name_subdirectory(profile, *injected) if injected else f"{profile}-interactive"


def _read_title(root: Path, name: str) -> str:
    """Return the first Markdown heading of the notebook's script, or `name` if it has none."""
    script = root / "notebooks" / f"{name}.py"
    heading = re.search(r"^# # (.+)", script.read_text(encoding="utf-8") if script.exists() else "", re.MULTILINE)
    return heading[1] if heading else name


def _flatten_table(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with one level of column names, and its index as columns unless it is unnamed and integer."""
    is_row_number = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    index_names = [name or " " * (1 + level) for level, name in enumerate(frame.index.names)]
    flat = frame.reset_index(drop=is_row_number, names=index_names)
    headings = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in flat.columns]
    return flat.set_axis([heading.strip() for heading in headings], axis="columns")


def _format_cells(frame: pd.DataFrame, digits: int) -> pd.DataFrame:
    def format_cell(value: Any) -> str:
        return "" if pd.isna(value) else f"{value:.{digits}f}" if pd.api.types.is_float(value) else str(value)

    return frame.map(format_cell)


def _display_figure(png: bytes, caption: str) -> None:
    jpeg = io.BytesIO()
    if len(png) > _MAX_INLINE_PNG_BYTES:
        PIL.Image.open(io.BytesIO(png)).convert("RGB").save(jpeg, "jpeg", quality=85, subsampling=0)
    display(Image(jpeg.getvalue() or png), Markdown(caption))


def _display_markdown(*paragraphs: str) -> None:
    display(Markdown("\n\n".join(filter(None, paragraphs))))
