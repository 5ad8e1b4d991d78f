"""The figures that the two papers publish. None of them was measured here.

Errors and CPS are in millimetres, and PCK in per cent. GFPose uses the ground truth at inference, and FMPose's authors
mark its figures as not comparable.
"""

import pandas as pd

from fmpose import files

_ADAPTIVE_PAPER = "the paper on adaptive receptive fields"
_POSING = "Human3.6M, S5 Posing"
SOURCES = {
    "table1": "FMPose, Table 1; Human3.6M; best of H hypotheses, mm",
    "table2": "FMPose, Table 2; ambiguous Human3.6M; best of 200, mm and % PCK",
    "table3": "FMPose, Table 3; MPI-INF-3DHP; % PCK",
    "table4": "FMPose, Table 4; 3DPW; mm",
    "table5": "FMPose, Table 5; Human3.6M; best of 200, mm and % PCK",
    "table6": "FMPose, Table 6; Human3.6M; best of 200, mm and % PCK",
    "table7": "FMPose, Table 7; ambiguous Human3.6M; best of 200, mm; timed on an NVIDIA A40",
    "table8": "FMPose, Table 8; Human3.6M, mm, and MPI-INF-3DHP, % PCK",
    "table9": "FMPose, Table 9; Human3.6M; best of 200, mm",
    "slow_motion": f"{_ADAPTIVE_PAPER}, Tables 1 to 4; {_POSING}; mm",
    "adaptive_receptive_field": f"{_ADAPTIVE_PAPER}, section 4; Human3.6M, slowed on S5 Posing; mm",
}


def load_as_text(name: str) -> pd.DataFrame:
    """Load the table `name` of `SOURCES` as text, with standard deviations where the paper gives them."""
    if name not in SOURCES:
        raise ValueError(f"Unknown published table {name!r}: expected one of {', '.join(SOURCES)}.")
    return pd.read_csv(files.ASSETS / "published" / f"{name}.csv", dtype=str, keep_default_na=False)


def load_table(name: str) -> pd.DataFrame:
    """Load the table `name` of `SOURCES` as numbers, without the standard deviations."""

    def parse_means(column: pd.Series) -> pd.Series:
        is_numeric = column.str.fullmatch(r"[\d. ±]*").all()
        return pd.to_numeric(column.str.partition(" ±")[0]) if is_numeric else column

    return load_as_text(name).apply(parse_means)
