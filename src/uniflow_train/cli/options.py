"""The arguments and options that several verbs share."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings

if TYPE_CHECKING:
    from uniflow_train.recordings.recording import Reading

Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
Hindsight = Annotated[bool, Option("--hindsight", help="Use later sweeps as well as earlier ones.")]
Workers = Annotated[int | None, Option(min=1, help="Processes.", show_default="one per core")]
Recording = Annotated[
    Path, Argument(help="A rosbag2 folder, a .db3, .mcap or ROS 1 .bag file, or a folder of .pcd, .ply or .bin.")
]
Shard = Annotated[str, Option(metavar="I/N", help="Only every N-th scene, from the I-th. I counts from 0.")]
FlowTopic = Annotated[str | None, Option(help="The cloud topic, if not /flow/points.")]


def parse_shard(text: str) -> tuple[int, int]:
    """Read --shard."""
    numbers = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not numbers or int(numbers[1]) >= int(numbers[2]):
        raise UniflowError(f"--shard cannot be {text}: give I/N with I from 0 to N - 1, such as 0/8")
    return int(numbers[1]), int(numbers[2])


def _reading_options(
    *,
    topic: Annotated[
        list[str] | None, Option(help="The cloud topic, if the bag has several. Repeat it to join LiDARs.")
    ] = None,
    rate: Annotated[float | None, Option(min=1, max=100, help="Sweeps per second, for a folder of files.")] = None,
    poses: Annotated[Path | None, Option(help="A KITTI or TUM pose file, as a folder's odometry.")] = None,
    bin_floats: Annotated[
        int | None, Option(min=3, max=64, help="Floats a point in .bin files.", show_default="4; in .pcd.bin 5")
    ] = None,
    **settings: Any,
) -> "Reading":
    checked = Settings.checked(**settings)
    from uniflow_train.recordings.folders import FolderOptions
    from uniflow_train.recordings.recording import Reading

    return Reading(checked, topic or (), FolderOptions(rate, bin_floats, poses))


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's first parameter, a `Reading`, into the options of a recording and one for each setting."""
    own = list(inspect.signature(command).parameters.values())[1:]
    options = list(inspect.signature(_reading_options).parameters.values())[:-1]
    kinds = {"body_box_m": tuple[float, float, float, float, float, float]}
    for name, field in Settings.model_fields.items():
        kind = Annotated[kinds.get(name, type(field.default)), Option(help=field.description)]  # type: ignore[valid-type]
        options.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=kind))

    def verb(**values: Any) -> None:
        command(_reading_options(**{each.name: values.pop(each.name) for each in options}), **values)

    verb.__doc__ = command.__doc__
    verb.__signature__ = inspect.Signature(own + options)  # type: ignore[attr-defined]
    return verb
