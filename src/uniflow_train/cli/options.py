"""The arguments and options that several verbs share."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings

Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
Workers = Annotated[int | None, Option(min=1, help="Processes.", show_default="one per core")]
Recording = Annotated[
    Path, Argument(help="A rosbag2 folder, a .db3, .mcap or ROS 1 .bag file, or a folder of .pcd, .ply or .bin.")
]
Topics = Annotated[list[str] | None, Option(help="The cloud topic, if the bag has several. Repeat it to join LiDARs.")]
Rate = Annotated[float | None, Option(min=1, max=100, help="Sweeps per second, for a folder of files.")]
Poses = Annotated[Path | None, Option(help="A KITTI or TUM pose file, as a folder's odometry.")]
BinFloats = Annotated[
    int | None, Option(min=3, max=64, help="Floats a point in .bin files.", show_default="4; in .pcd.bin 5")
]
Shard = Annotated[str, Option(metavar="I/N", help="Only every N-th scene, from the I-th. I counts from 0.")]
FlowTopic = Annotated[str | None, Option(help="The cloud topic, if not /flow/points.")]


def parse_shard(text: str) -> tuple[int, int]:
    """Read --shard."""
    numbers = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not numbers or int(numbers[1]) >= int(numbers[2]):
        raise UniflowError(f"--shard cannot be {text}: give I/N with I from 0 to N - 1, such as 0/8")
    return int(numbers[1]), int(numbers[2])


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's **settings into one option per field of Settings, which also checks them."""
    signature, kinds = inspect.signature(command), {"body_box_m": tuple[float, float, float, float, float, float]}
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[kinds.get(name, type(field.default)), Option(help=field.description)],
        )
        for name, field in Settings.model_fields.items()
    ]
    own = list(signature.parameters.values())[:-1]
    command.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
    return command
