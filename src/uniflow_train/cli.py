"""The `uniflow_train` command. Each verb imports what it needs, so that help is quick and extras stay optional."""

import inspect
import math
import os
import signal
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from uniflow_core.errors import UniflowError, missing_module
from uniflow_core.settings import Settings

if TYPE_CHECKING:
    from uniflow_train.bags.predict import Report

app = typer.Typer(
    help="LiDAR scene flow, offline: estimate, draw, simulate and train.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Force = Annotated[bool, Option("--force", help="Replace an existing output.")]


def _with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's **settings into one option per field of Settings, which also checks them."""
    signature = inspect.signature(command)
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[type(field.default), Option(help=field.description)],
        )
        for name, field in Settings.model_fields.items()
    ]
    own = list(signature.parameters.values())[:-1]
    command.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
    return command


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="Folder to write.")] = Path("demo"), force: Force = False
) -> None:
    """Simulate a drive, estimate its flow, and write the bags and pictures."""
    from uniflow_train import demo as module

    _summarise(module.demo(output, force), output / module.FLOW)
    print(f"Open {output / module.PICTURE} or {output / module.ANIMATION}; the input is {output / module.DRIVE}")


@app.command()
@_with_settings
def predict(
    bag: Annotated[Path, Argument(help="A rosbag2 folder, or a .db3, .mcap or ROS 1 .bag file.")],
    output: Annotated[Path, Option("--output", "-o", help="The rosbag2 folder to write.")],
    topic: Annotated[list[str] | None, Option(help="The cloud topic, if the bag has several.")] = None,
    force: Force = False,
    **settings: Any,
) -> None:
    """Write a bag with every point's velocity on /flow/points."""
    checked = Settings.checked(**settings)
    if topic and len(topic) > 1:
        raise UniflowError("several LiDARs cannot be joined from a bag: give one --topic")
    from uniflow_train.bags.predict import predict as run

    _summarise(run(bag, output, checked, topic[0] if topic else None, force), output)


@app.command()
def view(
    source: Annotated[Path, Argument(help="A bag with flow fields, or a scene's .h5 file.")],
    output: Annotated[Path, Option("--output", "-o", help="A .png, or a .gif of up to 300 sweeps.")] = Path("flow.png"),
    sweep: Annotated[int | None, Option(min=0, help="The sweep to draw, or to start from, counted from 0.")] = None,
    range_m: Annotated[float, Option(help="Half the picture's width.")] = 45.0,
    topic: Annotated[str | None, Option(help="The cloud topic, if not /flow/points.")] = None,
    force: Force = False,
) -> None:
    """Draw flow from above."""
    if not 0 < range_m < math.inf:
        raise UniflowError(f"--range-m cannot be {range_m}: give a positive number of metres")
    from uniflow_train.view import view as run

    count = run(source, output, sweep, range_m, topic, force)
    print(f"Drew {count} sweep{'s' * (count > 1)} into {output}")


@app.command()
def info(path: Annotated[Path | None, Argument(help="A bag, store, scene or weights file.")] = None) -> None:
    """Say what a file holds; alone, what this installation runs on."""
    from uniflow_train.info import describe

    rows = describe(path)
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        print(f"{label:{width}}  {value}")


@app.command()
def simulate(
    output: Annotated[Path, Option("--output", "-o", help="The store to write.")],
    scenes: Annotated[int, Option(min=1, help="How many; each takes about 7 MB.")] = 20,
    seed: Annotated[int, Option(min=0, help="The first scene's seed. The others count up from it.")] = 0,
    sweeps: Annotated[int, Option(min=2, max=100, help="Sweeps per scene.")] = 6,
    beams: Annotated[int | None, Option(min=16, max=128, help="Use one spinning unit with this many.")] = None,
    workers: Annotated[int, Option(min=1, help="Processes.", show_default="one per core")] = os.cpu_count() or 1,
    force: Force = False,
) -> None:
    """Write simulated scenes, with exact flow labels, into a store."""
    from uniflow_train.simulation.drive import DriveOptions
    from uniflow_train.simulation.generate import simulate_store

    simulate_store(output, range(seed, seed + scenes), DriveOptions(sweeps=sweeps, beams=beams), workers, force)
    print(f"Wrote {scenes} scene{'s' * (scenes > 1)} into {output}")


@app.command()
def train(
    config: Annotated[Path, Argument(help="A YAML file such as config/train_default.yaml.")],
    force: Annotated[bool, Option("--force", help="Start again, instead of resuming the output's run.")] = False,
) -> None:
    """Train a model, or resume its training."""
    from uniflow_train.training.config import read_config

    checked = read_config(config)
    from uniflow_train.training.trainer import train as run

    if weights := run(checked, force):
        print(f"Wrote {weights}")


def _summarise(report: "Report", output: Path) -> None:
    for warning in report.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    size, median_ms = report.points // report.clouds, 1e3 * statistics.median(report.seconds)
    print(f"Wrote {report.clouds} clouds of about {size:,} points into {output}, at a median {median_ms:.0f} ms each")


def main() -> None:
    """Run the command line, turning what the user can mend into one line."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwind, so that drafts are removed.
    try:
        app(prog_name="uniflow_train")
    except UniflowError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {missing_module(error, 'install uniflow_ros there with its `train` extra')}")
    except OSError as error:
        sys.exit(f"error: {error}: check the path, its permissions and the free space")
