"""What the stream has to tell its user."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple


class Issue(Enum):
    """What can spoil a cloud's result. For what costs it altogether, see `stream/dropped.py`."""

    NO_HISTORY = "no_history"
    NO_BASE = "no_base"
    NO_ODOMETRY = "no_odometry"
    NO_STRUCTURE = "no_structure"
    NO_POINT_TIMES = "no_point_times"
    SILENT = "silent"
    REJOINED = "rejoined"
    LOST = "lost"
    WRONG_ODOMETRY = "wrong_odometry"
    CORRECTED_ODOMETRY = "corrected_odometry"
    GUESSED_TIMES = "guessed_times"
    DOUBTFUL_UP = "doubtful_up"
    NO_GROUND = "no_ground"
    TOO_MANY_OBJECTS = "too_many_objects"
    WRONG_MOUNT = "wrong_mount"
    OUT_OF_REACH = "out_of_reach"
    TOO_SMALL = "too_small"
    PLANAR = "planar"
    SECTORS = "sectors"


class Restart(Enum):
    """Why a sweep cannot be compared with earlier ones. Each value is the cause and the remedy, to be filled in."""

    STAMP_WENT_BACK = "the stamp went back by {:.3f} s: unless a bag loops, check the driver's clock"
    STAMP_STAYS = "the stamp stays at {:.3f} s: have the driver stamp each sweep"
    GAP = "{:.3f} s passed between two sweeps: look for lost clouds, or raise max_gap_s"
    PARTIAL_ODOMETRY = "only some sweeps have odometry: give it with all or none"
    ODOMETRY_JUMPED = (
        "the odometry jumped by {:.2f} m and {:.1f} degrees: "
        "choose an odom_frame that never jumps, or set ego_motion to icp"
    )
    OTHER_EGO_MOTION = "the ego motion now comes from {}"
    OTHER_PRIMARY = "{} is now the primary LiDAR, in place of {}"
    OTHER_FRAME = "the frame id changed from {!r} to {!r}: give each LiDAR its own topic"
    OTHER_MODEL = "some clouds are flat, as a planar scanner's are, and some are not: give each sensor its own topic"
    UPSIDE_DOWN = "the ceiling had been taken for the floor: publish the LiDAR's mount in TF"
    LIDARS_MOVED = "the distance between the LiDARs has changed: start them together, and check their mounts in TF"


class RestartCause(NamedTuple):
    """A kind of restart, with the values that its sentence names."""

    kind: Restart
    values: tuple[object, ...] = ()

    def __str__(self) -> str:
        return self.kind.value.format(*self.values)


class Choice(NamedTuple):
    """Something that was inferred."""

    subject: str
    choice: str
    reason: str = ""


class Reporter:
    """`warn` hears of every issue, with its cause and remedy. `inform` hears of each choice when it changes."""

    def __init__(
        self, warn: Callable[[Issue, str], None] = lambda *_: None, inform: Callable[[str], None] = lambda _: None
    ) -> None:
        self.warn, self._inform = warn, inform
        self._chosen: dict[str, str] = {}

    def choose(self, subject: str, choice: str, reason: str = "") -> None:
        """Say what was chosen, unless that was said last time."""
        if self._chosen.get(subject) != choice:
            self._chosen[subject] = choice
            self._inform(f"{subject}: {choice}{f', because {reason}' if reason else ''}")
