"""The model before and after `adapt`, and whether it has become better."""

import math
from pathlib import Path
from typing import NamedTuple

from uniflow_core.common.settings import EstimatorSettings
from uniflow_train.evaluation.evaluate import Setup, evaluate

_GAIN = 0.05  # Less than this share is within what another seed gives.
_FORGOTTEN = 0.01
_MORE_FALSE = 0.002


class Figures(NamedTuple):
    """As `evaluate` has them under `objects`."""

    moving_error: float
    false_moving: float


class Change(NamedTuple):
    """On one store."""

    before: Figures
    after: Figures


class Comparison(NamedTuple):
    """The two tests."""

    kept_aside: Change
    simulation: Change

    @property
    def objection(self) -> str:
        """Why the new weights are no better; empty if they are."""
        (before, after), simulated = self.kept_aside, self.simulation
        if math.isnan(before.moving_error):
            return "too little moves in the part that was kept aside to tell"
        errs_less = after.moving_error < (1 - _GAIN) * before.moving_error
        sees_fewer_ghosts = (
            after.false_moving < before.false_moving - _MORE_FALSE and after.moving_error <= before.moving_error
        )
        if not (errs_less or sees_fewer_ghosts):
            return f"the error on the part that was kept aside has not fallen by {_GAIN:.0%}"
        if after.false_moving > before.false_moving + _MORE_FALSE:
            return "they call more of the static scene moving"
        if simulated.after.moving_error > simulated.before.moving_error + _FORGOTTEN:
            return f"the error in simulation has risen by over {_FORGOTTEN}, so they have forgotten something"
        return ""


def compare(old: Path, new: Path, kept_aside: Path, simulated: Path, settings: EstimatorSettings) -> Comparison:
    """The recording is run as the node would run it. Simulated scenes are too short for that to tell."""
    shared = EstimatorSettings(device=settings.device, backend=settings.backend, range_m=settings.range_m)
    changes = []
    for store, is_live in ((kept_aside, True), (simulated, False)):
        results = evaluate([store], [str(old), str(new)], Setup(shared, is_live=is_live))["results"]
        changes.append(Change(*(_figures(each["objects"]) for each in results)))
    return Comparison(*changes)


def _figures(found: dict[str, float | None]) -> Figures:
    """One for which there were no points is NaN."""
    return Figures(*(math.nan if value is None else value for value in map(found.get, Figures._fields)))
