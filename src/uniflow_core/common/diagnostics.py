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
