"""What `convert` needs to know of a dataset. Each module in `readers` has one `DATASET`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from uniflow_train.datasets.labeller import BoxRule
from uniflow_train.stores.records import SourceSweep

PaperFrame = Literal["vehicle", "sensor", "sensor_points", "raised_points"]
"""Everything in the vehicle's frame, or the first sensor's; or only the points in that sensor's, or at its height."""


@dataclass(frozen=True)
class Request:
    """Which part of a dataset to read."""

    root: Path
    split: str | None = None
    lidars: tuple[str, ...] = ()
    masks: Path | None = None
    """An archive of a leaderboard's masks."""
    map_ground: bool = False
    empty_boxes: bool = False
    """Keep boxes without points, which Argoverse 2's official labels drop and the paper's code does not."""


class Pending(NamedTuple):
    """A sweep that has not been read yet, so that one which a lower rate leaves out costs nothing."""

    read: Callable[[], SourceSweep]
    is_keyframe: bool = False
    """Whether it is one of the few sweeps that have boxes."""


class SourceScene(NamedTuple):
    """A scene, small enough to be sent to a worker."""

    name: str
    open: Callable[[], list[Pending]]
    """Lists the sweeps in time order."""


class Split(NamedTuple):
    """The scenes that a request leads to."""

    name: str
    scenes: list[SourceScene]
    masks: str = ""
    """The name of the archive that their masks come from."""


@dataclass(frozen=True)
class Paper:
    """How the UniFlow paper's code prepares a dataset, where that differs from the default."""

    frame: PaperFrame = "vehicle"
    boxes: BoxRule | None = None
    linefit_m: tuple[float, float] | None = None
    """The origin's height above the road, and LineFit's range."""
    labelled_m: float | None = None
    """Labels are valid only off the ground, and in the square that reaches this far."""


@dataclass(frozen=True)
class Dataset:
    """A reader, and its dataset's conventions."""

    title: str
    find: Callable[[Request], Split]
    boxes: BoxRule
    paper: Paper
    rate_hz: int = 10
    lidars: tuple[str, ...] = ()
    """Those that a request may choose from."""
    default_lidars: tuple[str, ...] = ()
    """Empty for all that a scene has."""
    has_map: bool = False
    has_masks: bool = False
