"""Which of some model-labelled scenes `adapt` learns from, and which it keeps aside to judge the result."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.errors import UniflowError
from uniflow_train.labelling.segments import scene_files
from uniflow_train.labelling.survey import Survey
from uniflow_train.stores.filling import Outcome
from uniflow_train.stores.store import Scene

MIN_DURATION_S = 3.0
_KEPT_ASIDE, _MOST_KEPT_ASIDE = 0.2, 600  # Of the sweeps, and in sweeps.
_MOVING_M_S = 0.5
_MOVER_POINTS = 20
_MIN_MOVING_SWEEPS = 10
_SCORED_M = 35.0  # The comparison sees no further.


class NothingToLearnError(UniflowError):
    """The recordings will not do, however often they are tried."""


class SceneMotion(NamedTuple):
    """A scene, and in how many of its labelled sweeps something moves."""

    path: Path
    sweeps: int
    moving_sweeps: int


class Split(NamedTuple):
    """Scenes that share no labelled sweep."""

    training: list[SceneMotion]
    kept_aside: list[SceneMotion]


def long_enough(surveys: Sequence[Survey], warn: Callable[[str], None]) -> list[Survey]:
    """Leave out, by name, the recordings that are too short to learn from."""
    remedy = f"record {MIN_DURATION_S:g} s at least, and better some minutes"
    causes = {
        each.path: f"is too short to learn from, at {each.duration_s:.1f} s: {remedy}"
        for each in surveys
        if each.duration_s < MIN_DURATION_S
    }
    _leave_out(causes, len(surveys), warn)
    return [each for each in surveys if each.path not in causes]


def usable_scenes(
    store: Path, surveys: Sequence[Survey], failed: Sequence[Outcome], warn: Callable[[str], None]
) -> list[SceneMotion]:
    """Return the scenes in order, leaving out by name the recordings that gave none, or in which nothing moves."""
    scenes = []
    causes = {}
    for each in surveys:
        own = [_motion_in(path) for path in scene_files(store, each.name)]
        if not own:
            failure = next(outcome.failure for outcome in failed if outcome.name.startswith(each.name))
            causes[each.path] = f"gives no labels, because {failure}"
        elif sum(scene.moving_sweeps for scene in own) < _MIN_MOVING_SWEEPS:
            causes[each.path] = "has nothing that moves, or for too few sweeps: record where people or vehicles pass"
        else:
            scenes += own
    _leave_out(causes, len(surveys), warn)
    return scenes


def split(scenes: Sequence[SceneMotion]) -> Split:
    """Keep aside the run of scenes that has its fair share of the motion; of equals, the last."""
    sweeps, moving = np.array([scene[1:] for scene in scenes]).T
    share = min(_KEPT_ASIDE, _MOST_KEPT_ASIDE / sweeps.sum())
    length = max(round(share * len(scenes)), 1)
    shares = np.convolve(moving, np.ones(length), "valid") / moving.sum()
    if not (is_fit := (shares > 0) & (shares < 1)).any():
        raise NothingToLearnError(
            "things move for too short a time both to learn from and to judge by: record for longer"
        )
    first = len(shares) - 1 - int(np.where(is_fit, abs(shares - share), 1)[::-1].argmin())
    return Split([*scenes[:first], *scenes[first + length :]], list(scenes[first : first + length]))


def _leave_out(causes: dict[Path, str], recordings: int, warn: Callable[[str], None]) -> None:
    """Name each recording. If none is left, the last one's line is the error."""
    lines = [f"{path} {cause}" for path, cause in causes.items()]
    for line in lines[: recordings - 1]:
        warn(line if len(lines) == recordings else f"left out: {line}")
    if len(lines) == recordings:
        raise NothingToLearnError(lines[-1])


def _motion_in(path: Path) -> SceneMotion:
    with Scene(path) as scene:
        labelled = scene.labelled()
        return SceneMotion(path, len(labelled), sum(_has_mover(scene, index) for index in labelled))


def _has_mover(scene: Scene, index: int) -> bool:
    labels = scene.labels(index)
    if not len(rows := np.flatnonzero(labels.is_valid & (labels.track_id > 0))):
        return False
    xyz = scene.xyz(index)[rows]
    is_moving = np.linalg.norm(
        scene.flow_m(index, xyz, labels.total_flow_m[rows]), axis=1
    ) >= _MOVING_M_S * scene.interval_s(index)
    is_moving &= np.hypot(*xyz[:, :2].T) < _SCORED_M
    return bool(np.bincount(labels.track_id[rows], is_moving).max() >= _MOVER_POINTS)
