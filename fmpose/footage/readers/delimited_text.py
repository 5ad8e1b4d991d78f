"""CSV and TSV, with a plain header or DeepLabCut's stacked one, and TRC files in pixels."""

import csv
import re
import warnings
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd

from fmpose import limits
from fmpose.footage.readers import READERS
from fmpose.footage.readers.joint_names import normalize_name
from fmpose.footage.readers.records import KeypointRecords, ReadOptions
from fmpose.footage.readers.tables import JointColumns, match_columns, parse_numbers, parse_table

_DECIMAL_COMMA = r"(?:(?:0|\d{2,4}),\d+|\d,(?:\d\d?|\d{4,}))(?![\d.,])"  # 1,234 alone could be a thousand
_BLANK_LINE = re.compile(r"\n\s*\n")


@READERS.register(".csv", ".tsv", ".trc")
def read_table(path: Path, options: ReadOptions) -> KeypointRecords:
    text = path.read_text(encoding="utf-8-sig", errors="backslashreplace")
    if "\0" in text:
        raise ValueError("expected UTF-8 text, got UTF-16 or binary data: save it as CSV UTF-8")
    separator, header_line_count, header, columns = _find_header(text)
    table = _read_rows(path, text, separator, header_line_count, header)
    if text.startswith("PathFileType"):
        depth_columns = [index for index, title in enumerate(header) if title.lower().endswith(" z")]
        if any(np.nan_to_num(parse_numbers(table[index])).any() for index in depth_columns):
            raise ValueError("expected a TRC file in pixels, with Z = 0, got 3D markers: give 2D keypoints")
    return parse_table(table, header, columns, options.fps)


def _find_header(text: str) -> tuple[str, int, list[str], JointColumns]:
    """Return the separator, the number of lines before the data, the column titles and the joints' columns."""
    lines = [line[: csv.field_size_limit()] for line in text[: 2**20].split("\n", 50)[:50]]
    for (i, line), separator in product(enumerate(lines), ",;\t|"):
        header, people = _split_line(line, separator), []
        if header[0].lower() == "coords":  # DeepLabCut
            rows = (_split_line(previous, separator) + [""] * len(header) for previous in lines[:i])
            above = {normalize_name(row[0]): row for row in rows}
            start = next((k for k, field in enumerate(header) if k and field), 1)  # a path takes three columns
            titles = [f"{joint} {field}" for joint, field in zip(above.get("bodyparts", []), header, strict=False)]
            header, people = [""] * (start - 1) + ["frame"] + titles[start:], above.get("individuals", [])
        elif i and lines[i - 1].startswith("Frame#") and "X1" in header:  # TRC: each marker's name, then X1 Y1 Z1
            markers = filter(None, _split_line(lines[i - 1], separator)[2:])
            header = ["frame", "time_s", *(f"{marker} {axis}" for marker in markers for axis in "xyz")]
        if columns := match_columns(list(zip(people or [""] * len(header), header, strict=False))):
            next_line = "".join(lines[i + 1 : i + 2]).lower()
            has_units = re.search(r"\b(px|pixels?|s)\b", next_line) and not re.search(r"\d", next_line)
            return separator, i + 1 + bool(has_units), header, columns
    raise ValueError("expected a header with columns such as nose_x and nose_y, or joint, x and y, and found none")


def _split_line(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True)) or [""]]


def _read_rows(path: Path, text: str, separator: str, header_line_count: int, header: list[str]) -> pd.DataFrame:
    """Return the rows below the header, indexed by line number, with numeric columns parsed. `text` is the file's."""
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        start = sum(map(len, islice(file, header_line_count)))
        if not re.compile(r"\S").search(text, start):
            raise ValueError("it has a header but no rows")
        last_line = text[text.rfind("\n") + 1 :]
        if separator in last_line and last_line.count(separator) < max(i for i, title in enumerate(header) if title):
            raise ValueError("it is truncated in its last line")
        limits.check_limit("bytes unpacked", 8 * len(header) * text.count("\n"))
        decimal_comma = re.compile(('"-?' if separator == "," else r"(?<![\d.,])") + _DECIMAL_COMMA)
        decimal = "," if decimal_comma.search(text, start) else "."
        options = {"names": range(len(header) + 1), "skipinitialspace": True, "skip_blank_lines": False}
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                table = pd.read_csv(file, sep=separator, decimal=decimal, **options)
        except pd.errors.ParserError as error:
            raise ValueError(f"counting lines from below the header: {error}") from error
    if not isinstance(table.index, pd.RangeIndex) or table[len(header)].notna().any():
        raise ValueError(f"it has rows with more cells than the header's {len(header)}, perhaps from decimal commas")
    table.index += header_line_count + 1
    table.attrs = {"decimal": decimal}
    if _BLANK_LINE.search(text, start - 1) or last_line.isspace():  # a row of empty cells is kept
        return table[np.array([bool(line.strip()) for line in text[start:].split("\n")])[: len(table)]]
    return table
