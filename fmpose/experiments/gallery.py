"""The gallery: an index of the recorded runs with all their verdicts, and a page for each run."""

from pathlib import Path

from fmpose import files
from fmpose.experiments.records import Record, load_record

# Notebooks in the order of the papers. One that is not listed goes at the end of the last section.
SECTIONS = {
    "FMPose": [
        "flow_matching", "table1_accuracy", "table2_ambiguous", "figure2_qualitative", "table3_cross_dataset",
        "table4_finetuning", "table5_ablations", "figure4_adjacency", "table6_solvers", "table7_diffpose",
        "table8_top_k", "table9_solver_steps", "compute_scaling",
    ],
    "Adaptive receptive fields": ["optical_flow", "slow_motion", "adaptive_receptive_field"],
    "Beyond the papers": [
        "quickstart", "calibration", "distribution", "shipped_weights", "real_data", "your_own_footage", "speed",
    ],
}  # fmt: skip
_INTRODUCTION = """# Gallery

The tables, figures and verdicts of the recorded runs, in the papers' order. Each verdict is on this benchmark, at
the budget that its page states; [Claims](#claims) lists them all with their evidence.
`fmpose reproduce` writes these pages; see [Reproducing](../docs/reproducing.md)."""


def write_gallery(root: Path) -> None:
    """Write `figures/README.md` and each `figures/NAME/README.md` from the recorded runs in the checkout `root`."""
    listed = [name for names in SECTIONS.values() for name in names]
    unlisted = sorted({path.stem for path in root.glob("papermill_runs/*.json")} - set(listed))
    records = {name: record for name in listed + unlisted if (record := load_record(root, name))}
    sections = {heading: list(names) for heading, names in SECTIONS.items()}
    list(sections.values())[-1].extend(unlisted)

    blocks = [_INTRODUCTION]
    for heading, names in sections.items():
        if rows := [_format_index_row(records[name]) for name in names if name in records]:
            blocks += [f"## {heading}", _format_table(("Preview", "Finding"), rows)]
    claims = [
        (_format_link(record), claim, f"**{entry['verdict']}**", entry["evidence"])
        for record in records.values()
        for claim, entry in record.verdicts.items()
    ]
    blocks += ["## Claims", _format_table(("Notebook", "Claim", "Verdict", "Measured (95% interval)"), claims)]

    pages = {"": blocks} | {name: _format_page(root, record) for name, record in records.items()}
    for directory, page in pages.items():
        with files.write_atomically(root / "figures" / directory / "README.md") as draft:
            draft.write_text("\n\n".join(filter(None, page)) + "\n", encoding="utf-8")


def _format_link(record: Record) -> str:
    return f"[{record.title}]({record.name}/README.md)"


def _format_table(headings: tuple[str, ...], rows: list) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in (headings, ("---",) * len(headings), *rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _format_index_row(record: Record) -> tuple[str, str]:
    thumbnail = "".join(
        f'<a href="{record.name}/README.md"><img src="{Path(path).relative_to("figures").as_posix()}" width="280"></a>'
        for path in record.list_files(".png")[:1]
    )
    verdicts = [f"{claim}: **{entry['verdict']}**." for claim, entry in record.verdicts.items()]
    return thumbnail, f"**{_format_link(record)}**<br>{record.finding or '<br>'.join(verdicts[:3])}"


def _format_page(root: Path, record: Record) -> list[str]:
    links = f"[Gallery](../README.md) · [Executed notebook](../../papermill_runs/{record.name}.ipynb)"
    blocks = [f"# {record.title}", links, record.finding, record.format_verdicts()]
    for path in map(Path, record.list_files(".md", ".png")):
        export = path.with_suffix(".tex" if path.suffix == ".md" else ".pdf")
        link = f"[{export.name}]({export.name})" if export.as_posix() in record.files else ""
        if path.suffix == ".md":
            blocks += ["---", (root / path).read_text(encoding="utf-8").strip(), link]
        else:
            blocks += ["---", f"![{path.stem}]({path.name})", f"{record.files[path.as_posix()]} {link}".strip()]
    return [*blocks, "---", record.format_cost()]
