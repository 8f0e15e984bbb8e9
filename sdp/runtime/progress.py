"""Progress bars, which are displayed only on a terminal."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")


def track_progress(items: Sequence[Item], title: str, quiet: bool = False) -> Iterable[Item]:
    console = Console(stderr=True)
    if quiet or not console.is_terminal:
        return items
    return progress.track(items, title, console=console, transient=True)
