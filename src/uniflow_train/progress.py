"""Progress bars, on standard error and only on a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track

from uniflow_core.common.errors import printable

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items while showing how many are done. A sequence needs no `total`."""
    console = Console(stderr=True)
    text = escape(printable(description))  # It may name a file.
    yield from track(items, text, total, console=console, transient=True, disable=not console.is_terminal)
