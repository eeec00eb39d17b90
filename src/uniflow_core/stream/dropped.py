"""Why a cloud can go without a result. The node counts each reason in its diagnostics, and `predict` in its summary."""

from enum import Enum
from typing import NamedTuple

from uniflow_core.stream.records import ReceivedCloud


class Drop(Enum):
    """The reasons."""

    SKIPPED = "skipped"
    """A newer cloud was ready first: see the node's inbox."""
    NO_TRANSFORM = "no_transform"
    """See `TfFilter`."""
    UNPAIRED = "unpaired"
    """See `Synchronizer`."""
    BAD_MESSAGE = "bad_message"
    """See `Cloud.from_message`."""
    FAILED = "failed"
    """The pipeline raised an error."""


class DroppedCloud(NamedTuple):
    """A cloud that cannot be estimated."""

    received: ReceivedCloud
    cause: Drop
    reason: str
