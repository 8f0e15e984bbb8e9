"""MkDocs hooks: the README as the home page and the navigation, and the API reference."""

import re
from importlib import import_module
from inspect import ismodule
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_README = Path(__file__).parents[1] / "README.md"
_PACKAGES = "structpred", "structpred.nn", "sdp"
_LINK = r"\[([^]]+)\]\({}\)"


def on_config(config: MkDocsConfig) -> None:
    manual = _README.read_text(encoding="utf-8").partition("## Manual")[2]
    pages = dict.fromkeys(re.findall(r"\(docs/([\w-]+\.md)", manual))
    reference = [{package: f"api/{package}.md"} for package in _PACKAGES]
    config.nav = [{"Overview": "index.md"}, {"Manual": list(pages)}, {"API reference": reference}]


def on_files(files: Files, config: MkDocsConfig) -> None:
    readme = _README.read_text(encoding="utf-8")
    readme = re.sub(_LINK.format(r"(?!docs/|#|https:)[^)]+"), r"\1", readme).replace(
        "](docs/", "]("
    )
    files.append(File.generated(config, "index.md", content=readme))
    for package in _PACKAGES:
        files.append(File.generated(config, f"api/{package}.md", content=_list_exports(package)))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Links to source files stay text, since the site does not contain those files."""
    return re.sub(_LINK.format(r"\.\./[^)]+"), r"\1", markdown)


def _list_exports(package_name: str) -> str:
    package = import_module(package_name)
    exports = [getattr(package, name) for name in sorted(package.__all__)]
    paths = [f"{each.__module__}.{each.__name__}" for each in exports if not ismodule(each)]
    # What a package re-exports from the other is documented once, where it is defined.
    entries = [f"::: {path}" for path in paths if path.startswith(package_name)]
    return "\n\n".join([f"# `{package_name}`", *entries])
