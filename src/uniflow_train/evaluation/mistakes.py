"""Predictions that read well but mean something else: another kind of flow, unit, direction or frame."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.errors import UniflowError
from uniflow_core.ops.se3 import pose_flow
from uniflow_train.evaluation.metrics import DYNAMIC_M
from uniflow_train.evaluation.predictions import Predictions
from uniflow_train.evaluation.sweeps import SweepRef
from uniflow_train.stores.store import Scene

_SWEEPS, _POINTS = 32, 2000  # Looked at: evenly spaced, and of each sweep's still and moving points.
_LEAST_EGO_M = 0.02  # Below this, the two kinds of flow cannot be told apart.
_DRIFT_M = 0.2
_TOO_LONG = 3.0
_LEAST_COSINE = 0.3


class _Points(NamedTuple):
    """(n, 3) each."""

    given_m: Array
    ego_m: Array
    truth_m: Array
    """Without ego motion; zero where there are no labels."""


def find_mistakes(predictions: Predictions, refs: Sequence[SweepRef]) -> list[str]:
    """Refuse flow of the other kind than was stated. Describe what else looks wrong, but may only be a poor method."""
    parts = [each for ref in refs[:: math.ceil(len(refs) / _SWEEPS)] for each in _sample(predictions, ref)]
    still, moving = (_Points(*map(np.concatenate, zip(*parts[kind::2], strict=True))) for kind in (0, 1))
    _check_kind(predictions, still)
    return [f"in {predictions.source.name}, {line}" for line in _doubts(still, moving, predictions.is_total)]


def _sample(predictions: Predictions, ref: SweepRef) -> Iterator[_Points]:
    """Yield some of a sweep's still points off the ground, and then some that move."""
    with Scene(ref.path) as scene:
        index = ref.number
        xyz = scene.xyz(ref.number)
        rows, given_m = predictions.read(scene, index, xyz)
        ego_m = pose_flow(scene.next_from_this(index), xyz[rows])
        is_used = ~scene.ground(index)[rows]
        truth_m = np.zeros_like(ego_m)
        if scene.is_labelled(index):
            labels = scene.labels(index)
            truth_m = labels.total_flow_m[rows] - ego_m
            is_used = is_used & labels.is_valid[rows]
    for is_kind in (_length(truth_m) < DYNAMIC_M, _length(truth_m) >= DYNAMIC_M):
        chosen = np.flatnonzero(is_used & is_kind)
        chosen = chosen[:: 1 + len(chosen) // _POINTS]
        yield _Points(given_m[chosen], ego_m[chosen], truth_m[chosen])


def _check_kind(predictions: Predictions, still: _Points) -> None:
    tells = _length(still.ego_m) > _LEAST_EGO_M
    if not tells.any():
        return
    as_residual, as_total = (np.median(_length(still.given_m - ego_m)[tells]) for ego_m in (0, still.ego_m))
    if predictions.is_total and as_residual < as_total / 2:
        raise UniflowError(
            f"in {predictions.source.name}, still points lack the ego motion's flow: pass --flow residual"
        )
    if not predictions.is_total and as_total < as_residual / 2:
        raise UniflowError(f"in {predictions.source.name}, still points have the ego motion's flow: pass --flow total")


def _doubts(still: _Points, moving: _Points, is_total: bool) -> Iterator[str]:
    if len(still.ego_m) and (drift_m := np.median(_length(still.given_m - is_total * still.ego_m))) > _DRIFT_M:
        yield (
            f"still points move by {drift_m:.2f} m: check that it holds flow, not positions, in metres until the next "
            "sweep, with the store's axes and order of points"
        )
    if not len(moving.ego_m):
        return
    flow_m = moving.given_m - is_total * moving.ego_m
    ratio = np.median(_length(flow_m) / _length(moving.truth_m))
    cosine = np.median((flow_m * moving.truth_m).sum(axis=1) / (_length(flow_m) * _length(moving.truth_m) + 1e-12))
    if ratio > _TOO_LONG:
        yield f"moving points go {ratio:.1f} times as far as their labels: check that it is in metres, not m/s"
    if ratio > 0.5 and cosine < _LEAST_COSINE:
        yield "moving points head elsewhere than their labels: check that flow leads to the next sweep, in its axes"


def _length(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=1)
