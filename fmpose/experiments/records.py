"""The record of a finished notebook run: its files, verdicts and hardware."""

import json
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path


@dataclass(slots=True)
class Record:
    """One run of a notebook."""

    name: str
    profile: str
    data: str = ""  # the label of its captions: the data and budget behind the results
    title: str = ""
    finding: str = ""
    hardware: str = ""
    seconds: int = 0
    note: str = ""
    files: dict[str, str] = field(default_factory=dict)  # the caption of each path in the checkout, in display order
    verdicts: dict[str, dict[str, str]] = field(default_factory=dict)  # "verdict" and "evidence" for each claim

    def list_files(self, *suffixes: str) -> list[str]:
        """List the paths in `files` that end in one of `suffixes`."""
        return [path for path in self.files if path.endswith(suffixes)]

    def format_cost(self) -> str:
        """Format the hardware, the running time and the note as Markdown."""
        duration = timedelta(seconds=self.seconds)
        return f"Ran on {self.hardware}, in {duration}, excluding cached work. {self.note}".strip()

    def format_verdict(self, claim: str) -> str:
        """Format the verdict on `claim` and its evidence as Markdown."""
        entry = self.verdicts[claim]
        return f"**{entry['verdict']}** on this benchmark, at this budget. {entry['evidence']}".strip()

    def format_verdicts(self) -> str:
        """Format all claims and verdicts as a Markdown list."""
        return "\n".join(f"- *{claim}*: {self.format_verdict(claim)}" for claim in self.verdicts)


def get_record_path(name: str, subdirectory: str = "") -> str:
    """Return the path of a notebook's record, relative to the checkout."""
    return Path("papermill_runs", subdirectory, f"{name}.json").as_posix()


def load_record(root: Path, name: str, subdirectory: str = "") -> Record | None:
    """Load a run from the checkout at `root`, or None if it is absent. Without `subdirectory`, the recorded run."""
    path = root / get_record_path(name, subdirectory)
    if not path.exists():
        return None
    return Record(**{key: value for key, value in json.loads(path.read_bytes()).items() if key in Record.__slots__})
