import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from matplotlib.figure import Figure

from fmpose.experiments import parameters
from fmpose.experiments.report import Report, summarise_seeds


@pytest.fixture(autouse=True)
def outputs(tmp_path, monkeypatch):
    """An empty checkout in `tmp_path`. Returns the list of displayed Markdown, with "<image>" for each image."""
    displayed = []

    def collect_outputs(*items):
        displayed.extend(item.data if isinstance(item.data, str) else "<image>" for item in items)

    monkeypatch.setattr(parameters, "find_checkout", lambda: tmp_path)
    monkeypatch.setattr("fmpose.experiments.report.display", collect_outputs)
    with plt.rc_context():
        yield displayed


@pytest.fixture
def report():
    return Report("demo", "cpu")


def run_notebook(name, profile, error, *, is_recording=False, finding="", **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(parameters.RECORDING_VARIABLE, name if is_recording else "another_notebook")
        report = Report(name, profile, f"{profile} data", **options)
    report.published("table6")
    report.table(pd.DataFrame({"error": [error]}), caption="Errors")
    report.figure(Figure((1, 1)), caption="A curve.", data="real video")
    report.verdict("A | B", "holds", f"By {error} mm")
    report.finish(finding=finding)
    return report


def read_rows(path):
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line[2:-2].split(" | ")] for line in lines]


def test_run_outside_papermill_never_replaces_the_record(report, tmp_path):
    report.table(pd.DataFrame({"a": [1]}))
    report.finish()
    assert {file.relative_to(tmp_path).parts[1] for file in tmp_path.rglob("*.*")} == {"cpu-interactive"}


def test_table_keeps_its_index_integers_and_gaps(report, tmp_path):
    report.table(pd.DataFrame({"H": [1, 200], "error": [1.26, None]}, index=["a|b", "c"]))
    report.finish()
    assert read_rows(tmp_path / "figures/cpu-interactive/demo/table.md") == [
        ["", "H", "error"],
        [r"a\|b", "1", "1.3"],
        ["c", "200", ""],
    ]


def test_table_joins_levels_of_headings(report, tmp_path):
    frame = pd.DataFrame({"k": [8, 8], "set": ["all", "hard"], "error": [1.0, 2.0]})
    report.table(frame.pivot(index="k", columns="set"))
    report.finish()
    assert read_rows(tmp_path / "figures/cpu-interactive/demo/table.md") == [
        ["k", "error all", "error hard"],
        ["8", "1.0", "2.0"],
    ]


def test_table_joins_published_values_on_the_index(report, outputs, tmp_path):
    measured = pd.DataFrame({"MPJPE": [50.04, 48.0], "calls": [4, 10]}, pd.Index([2, 5], name="steps"))
    published = pd.DataFrame({"MPJPE": ["44.2 ± 0.2", "42.3"]}, ["5", "10"])
    report.table(measured, caption="Errors", published=published, source="FMPose, Table 9")
    report.finish()
    assert read_rows(tmp_path / "figures/cpu-interactive/demo/table.md") == [
        ["steps", "MPJPE", "calls", "MPJPE (published)"],
        ["2", "50.0", "4", ""],
        ["5", "48.0", "10", "44.2 ± 0.2"],
        ["10", "", "", "42.3"],
    ]
    assert "Errors. Published: FMPose, Table 9." in "".join(outputs)


def test_smoke_run_displays_recorded_run_first_and_nothing_twice(outputs):
    run_notebook("demo", "paper", 41.5, is_recording=True)
    outputs.clear()
    report = run_notebook("demo", "smoke", 130.5)
    recorded, live = "\n".join(outputs).split("## Live run")
    assert all(part in recorded for part in ("**Published**", "| 41.5", "(paper data)", "<image>", "By 41.5 mm"))
    assert all(part in live for part in ("| 130.5", "(smoke profile; smoke data)", "<image>", "Ran on"))
    assert not any(part in live for part in ("**Published**", "41.5", "holds"))
    assert report.verdicts == {"A | B": "holds"}


@pytest.mark.parametrize(("profile", "is_full_size"), [("smoke", True), ("paper", False)])
def test_run_that_repeats_the_record_does_not_display_it(outputs, profile, is_full_size):
    run_notebook("demo", "paper", 41.5, is_recording=True)
    outputs.clear()
    run_notebook("demo", profile, 41.5, is_full_size=is_full_size)
    assert outputs.count("<image>") == "".join(outputs).count("**holds**") == 1


def test_skipped_verdict_is_displayed_but_not_kept(report, outputs):
    report.skip_verdict("25 steps beat 5", "the sweep has no 25 steps")
    assert outputs[-1] == "*25 steps beat 5*: verdict skipped; the sweep has no 25 steps."
    assert report.verdicts == report.record.verdicts == {}


def test_gallery_lists_titles_findings_and_claims_in_paper_order(tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/table2_ambiguous.py").write_text("# %% [markdown]\n# # Table 2: ambiguous frames\n")
    for name in ("a_new_notebook", "figure2_qualitative", "table2_ambiguous"):
        run_notebook(name, "cpu", 1.0, is_recording=True, finding=f"Finding of {name}.")
    index = (tmp_path / "figures/README.md").read_text(encoding="utf-8")
    assert re.findall(r"Finding of (\w+)", index) == ["table2_ambiguous", "figure2_qualitative", "a_new_notebook"]
    assert r"| [Table 2: ambiguous frames](table2_ambiguous/README.md) | A \| B | **holds** | By 1.0 mm |" in index
    assert 'src="table2_ambiguous/figure.png"' in index
    page = (tmp_path / "figures/table2_ambiguous/README.md").read_text(encoding="utf-8")
    assert "A curve. *(real video)* [figure.pdf](figure.pdf)" in page
    assert (tmp_path / "figures/table2_ambiguous/figure.pdf").read_bytes().startswith(b"%PDF")


def test_summarise_seeds_keeps_order_and_omits_deviation_of_one_seed():
    frame = pd.DataFrame({"k": [48, 48, 8], "seed": [0, 1, 0], "error": [1.0, 3.0, 5.0]})
    assert list(summarise_seeds(frame, "k").itertuples()) == [(48, "2.0 ± 1.4"), (8, "5.0")]


@pytest.mark.parametrize(("given", "is_default"), [({"jobs": 4, "dataset": "cmu"}, True), ({"dataset": "h36m"}, False)])
def test_changed_parameter_gets_its_own_subdirectory(given, is_default):
    assert (parameters.name_subdirectory("cpu", given, {"jobs": 1, "dataset": "cmu"}) == "cpu") == is_default


@pytest.mark.parametrize(
    ("text", "default", "value"),
    [("false", True, False), ("[3,4]", [1], [3, 4]), ("1e-4", 0.1, 1e-4), ("007", "", "007")],
)
def test_typed_value_takes_its_defaults_kind(text, default, value):
    assert parameters.parse_value(text, default) == value
