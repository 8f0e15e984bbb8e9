"""The Python code in the README and the guides runs, and its assertions hold."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE_BLOCK.search(path.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in CODE_BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # so that errors name their line
        exec(compile(lines_above + block[1], page, "exec"), names)
