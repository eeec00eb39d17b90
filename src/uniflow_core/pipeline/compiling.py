"""The first start on a machine: compiling all of a pipeline's kernels at once, and saying so."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uniflow_core.common.compile_ahead import Task, compile_ahead
from uniflow_core.common.kernel import Kernel, before_compiling
from uniflow_core.common.kernel_identity import name_of
from uniflow_core.common.settings import EstimatorSettings

KERNELS = Path(__file__).with_name("kernels.jsonl")
"""What every pipeline calls and, after an empty line, what the shipped model adds.

`python test/core/test_kernel_list.py` writes it. Were it out of date, a first start would only be slower.
"""


@contextmanager
def compiling(settings: EstimatorSettings, inform: Callable[[str], None] | None = None) -> Iterator[None]:
    """Within this, the first kernel that the cache lacks sets off the compiling of all that will be needed.

    Progress goes to `inform`, or if there is much to do, to standard error. Of nested uses, the outermost counts.
    """
    if before_compiling.get():
        yield
        return
    common, shipped = (part.splitlines() for part in KERNELS.read_text().split("\n\n"))
    is_told = False

    def compile_all(wanted: Kernel) -> None:
        nonlocal common, shipped, is_told
        lines, common = common, []
        if not settings.model or any(f'"{name_of(wanted)}"' in line for line in shipped):
            lines, shipped = lines + shipped, []
        if not compile_ahead(list(_tasks(lines)), inform or print_progress) and inform and not is_told:
            inform("compiling a few kernels for this CPU")
            is_told = True

    token = before_compiling.set(compile_all)
    try:
        yield
    finally:
        before_compiling.reset(token)


def _tasks(lines: list[str]) -> Iterator[Task]:
    for line in lines:
        with suppress(ImportError, AttributeError, KeyError):  # It has been renamed or changed since.
            if isinstance((task := Task.parse(line)).kernel, Kernel):
                yield task


def print_progress(line: str) -> None:
    """Say something on standard error."""
    print(f"uniflow: {line}", file=sys.stderr, flush=True)
