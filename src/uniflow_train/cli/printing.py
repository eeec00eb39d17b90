"""What several verbs print."""

import statistics
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from uniflow_core.common.errors import printable

if TYPE_CHECKING:
    from uniflow_train.recordings.report import Report


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def say(line: str) -> None:
    print(printable(line))


def warn(line: str) -> None:
    print(f"warning: {printable(line)}", file=sys.stderr)


def tell(report: "Report") -> None:
    for choice in report.choices:
        say(choice)
    for warning in report.warnings():
        warn(warning)
    if report.shares:
        ground, moving, unestimated, aligned = (
            f"{statistics.fmean(each):.1%}" for each in zip(*report.shares, strict=True)
        )
        say(f"points: {ground} ground, {moving} moving, {unestimated} not estimated; {aligned} of the scene aligns")


def summarise(report: "Report", output: Path, hindsight: bool = False) -> None:
    tell(report)
    size = report.points // report.clouds
    median_ms = 1e3 * statistics.median(report.seconds)
    way = "with hindsight" if hindsight else f"at a median {median_ms:.0f} ms each"
    say(f"Wrote {report.clouds} clouds of about {size:,} points into {output}, {way}")
