"""The verbs that estimate a recording, and show or export the result."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from uniflow_core.common.errors import UniflowError
from uniflow_train.cli.options import FlowTopic, Force, Hindsight, Recording, with_reading
from uniflow_train.cli.printing import counted, say, summarise, tell, warn
from uniflow_train.results.export.formats import Format

if TYPE_CHECKING:
    from uniflow_train.recordings.recording import Reading


def demo(
    output: Annotated[Path, Option("--output", "-o", help="Folder to write.")] = Path("demo"), force: Force = False
) -> None:
    """Simulate a drive, estimate its flow, and write the bags and pictures."""
    from uniflow_train.cli import demo as module

    summarise(module.demo(output, force), output / module.FLOW)
    say(f"Open {output / module.PICTURE} or {output / module.ANIMATION}; the input is {output / module.DRIVE}")


@with_reading
def predict(
    reading: "Reading",
    bag: Recording,
    output: Annotated[Path, Option("--output", "-o", help="The rosbag2 folder to write, or a .mcap file.")],
    hindsight: Hindsight = False,
    occupancy: Annotated[bool, Option("--occupancy", help="Also write /flow/predicted_occupancy.")] = False,
    force: Force = False,
) -> None:
    """Write a bag with every point's velocity on /flow/points."""
    from uniflow_train.results.predict import predict as run

    report = run(bag, output, reading.settings, reading.topics, force, reading.folder, hindsight, occupancy)
    summarise(report, output, hindsight)


@with_reading
def static_map(
    reading: "Reading",
    bag: Recording,
    output: Annotated[Path, Option("--output", "-o", help="A .pcd or .ply file, or a .yaml occupancy grid for Nav2.")],
    voxel_m: Annotated[
        float | None, Option(help="The side of a voxel or a cell, from 0.02 to 2.", show_default="0.2; in a grid 0.05")
    ] = None,
    force: Force = False,
) -> None:
    """Join a recording's sweeps into a map, without what moved."""
    from uniflow_train.results.mapping.command import make_map

    points, removed, report, grid = make_map(bag, output, reading, voxel_m, force)
    tell(report)
    if grid:
        say(f"Wrote {grid.summary()} into {output} and the .pgm beside it")
    else:
        say(f"Wrote {counted(points, 'point')} into {output}, without {removed:,} of movers and reflections")


def export(
    bag: Annotated[Path, Argument(help="A bag with flow fields, as `predict` writes.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    file_format: Annotated[
        str,
        Option("--format", metavar=f"[{'|'.join(Format)}]", help="The last two are pre-labels."),
    ] = Format.PCD.value,
    topic: FlowTopic = None,
    force: Force = False,
) -> None:
    """Write a file for each sweep, with objects.csv and the poses."""
    try:
        chosen = Format(file_format.strip(" .").lower().replace("_", "-").replace("semantickitti", "semantic-kitti"))
    except ValueError:
        raise UniflowError(f"--format cannot be {file_format}: give one of {', '.join(Format)}") from None
    from uniflow_train.results.export.command import export as run

    say(f"Wrote {counted(run(bag, output, chosen, warn, topic, force), 'sweep')} into {output}")


def view(
    source: Annotated[Path, Argument(help="A bag with flow fields, a scene's .h5 file, a map, or a PCD or PLY.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .png, a .gif of up to 300 sweeps, or Rerun's .rrd.", show_default="flow.png"),
    ] = None,
    live: Annotated[bool, Option("--live", help="Open Rerun's viewer, instead of writing a file.")] = False,
    sweep: Annotated[int | None, Option(min=0, help="The sweep to draw, or to start from, counted from 0.")] = None,
    range_m: Annotated[float | None, Option(help="Half the picture's width.", show_default="fits the scene")] = None,
    topic: FlowTopic = None,
    force: Force = False,
) -> None:
    """Draw flow and tracks, or a map, from above, or in 3D."""
    if range_m is not None and not 0 < range_m < math.inf:
        raise UniflowError(f"--range-m cannot be {range_m}: give a positive number of metres")
    if live and output:
        raise UniflowError("--live writes no file: leave out either it or --output")
    from uniflow_train.results import view as module

    selection = module.Selection(sweep, range_m, topic, warn)
    output = output or Path("flow.png")
    if live:
        say(f"Sent {counted(module.view_live(source, selection), 'sweep')} to Rerun's viewer")
    else:
        say(f"Drew {counted(module.view(source, output, selection, force), 'sweep')} into {output}")
