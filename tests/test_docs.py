import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("CONTRIBUTING.md"), *sorted((ROOT / "docs").glob("*.md"))]
GALLERY_PAGES = sorted(ROOT.glob("figures/**/README.md"))
EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```", flags=re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    text = page.read_text(encoding="utf-8")
    examples = list(EXAMPLE_PATTERN.finditer(text))
    assert len(examples) == text.count("```python"), "an example is indented or not closed, so it would not be run"
    namespace = {"__name__": "__main__"}
    for example in examples:
        padding = "\n" * text.count("\n", 0, example.start(1))  # aligns traceback line numbers with the page
        exec(compile(padding + example[1], str(page), "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", [*PAGES, *GALLERY_PAGES], ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
