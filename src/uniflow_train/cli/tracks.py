"""The verb that lists a recording's tracks, and counts them at lines."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from uniflow_core.common.errors import printable
from uniflow_train.cli.options import Force, Hindsight, Recording, with_reading
from uniflow_train.cli.printing import counted, say, tell
from uniflow_train.results.tracks.lines import DIRECTIONS, Line, parse_lines

if TYPE_CHECKING:
    from uniflow_train.recordings.recording import Reading
    from uniflow_train.results.tracks.tables import Crossing


@with_reading
def tracks(
    reading: "Reading",
    bag: Recording,
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    line: Annotated[
        list[str] | None,
        Option(metavar="NAME:X1,Y1,X2,Y2", help="Count crossings here, in the odometry's frame. It can be repeated."),
    ] = None,
    hindsight: Hindsight = False,
    force: Force = False,
) -> None:
    """Write a recording's or a flow bag's tracks as tables and a picture, and count them at lines."""
    lines = parse_lines(line or ())
    from uniflow_train.results.tracks.command import PICTURE, make_tracks

    classes, crossings, report = make_tracks(bag, output, reading, lines, hindsight, force)
    tell(report)
    if lines:
        _print_counts(lines, crossings)
    advice = "" if lines else f"; to count them, choose a --line on {output / PICTURE}"
    say(f"Wrote {counted(classes.total(), 'track')} into {output}{advice}")


def _print_counts(lines: Sequence[Line], crossings: Sequence["Crossing"]) -> None:
    from uniflow_core.common.types import CLASS_NAMES

    counts = Counter((each.line, each.direction, each.kind) for each in crossings)
    kinds = list(CLASS_NAMES.values())
    width = max(len("line"), *(len(printable(line.name)) for line in lines))
    print(f"{'line':{width}}  {'direction':{len(DIRECTIONS[0])}}", *kinds, "total", sep="  ")
    for line in lines:
        for direction in DIRECTIONS:
            row = {kind: counts[line.name, direction, kind] for kind in kinds}
            cells = (f"{count:{len(name)}}" for name, count in (row | {"total": sum(row.values())}).items())
            print(f"{printable(line.name):{width}}", direction, *cells, sep="  ")
