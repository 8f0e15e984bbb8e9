"""The blocks of `docs/` between `<!-- bench NAME -->` and `<!-- /bench -->`."""

import re
import sys

from benchmarks.harness.report import ROOT
from structpred.files import write_text

DOCS_DIRECTORY = ROOT / "docs"


def _find_block(name):
    """Return the page that holds a block, and the match of the block's content."""
    pattern = rf"(?s)(?<=<!-- bench {re.escape(name)} -->).*?(?=<!-- /bench -->)"
    for page in sorted(DOCS_DIRECTORY.glob("*.md")):
        if match := re.search(pattern, page.read_text(encoding="utf-8")):
            return page, match
    sys.exit(f"error: no page of {DOCS_DIRECTORY} has <!-- bench {name} --> and <!-- /bench -->")


def read_block(name):
    return _find_block(name)[1][0]


def write_block(name, text):
    page, match = _find_block(name)
    prefix, suffix = match.string[: match.start()], match.string[match.end() :]
    with write_text(page) as file:
        file.write(f"{prefix}\n\n{text.strip()}\n\n{suffix}")
