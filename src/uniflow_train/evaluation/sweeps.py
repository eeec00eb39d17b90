"""Which of a store's sweeps are scored, and scoring them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Float32
from uniflow_core.common.errors import UniflowError
from uniflow_core.ops.se3 import pose_flow
from uniflow_train.evaluation.metrics import Convention, Scored, Tally
from uniflow_train.evaluation.predictors import Estimate, Predictor
from uniflow_train.progress import progress
from uniflow_train.stores import index as indices
from uniflow_train.stores.store import Scene, scene_paths
from uniflow_train.stores.variation import Variation


@dataclass(frozen=True)
class Options:
    """What a model is shown."""

    rate_hz: float | None = None
    """Show it only this many of the store's sweeps a second."""
    every_other_beam: bool = False
    every: int = 1
    """Score only every n-th of the sweeps."""


class SweepRef(NamedTuple):
    """A sweep, and how many sweeps apart those are that the model sees around it."""

    path: Path
    number: int
    stride: int = 1


def scored_sweeps(store: Path, options: Options, needs_labels: bool = True) -> list[SweepRef]:
    """List the sweeps in the store's evaluation index; without one, those with an official mask; without any, all."""
    listed = indices.read_index(store / indices.SCORED) if (store / indices.SCORED).exists() else None
    paths = scene_paths(store)
    refs = []
    masked = []
    for path in progress(paths, f"Listing {store}"):
        with Scene(path) as scene:
            if options.every_other_beam and not scene.has(0, "beam_id"):
                raise UniflowError(f"{path} has no beam ids: convert its dataset, or leave out --every-other-beam")
            stride = _stride(scene, options.rate_hz)
            for index, key in enumerate(scene.keys[:-stride]):
                if (scene.is_labelled(index) or not needs_labels) and (listed is None or (scene.name, key) in listed):
                    refs.append(SweepRef(path, index, stride))
                    masked += refs[-1:] * (listed is None and scene.has(index, "eval_mask"))
    if not refs:
        cause = "no labelled sweep" if needs_labels else "no sweep"
        where = f" in its {indices.SCORED}" if listed is not None else " at that rate" if options.rate_hz else ""
        raise UniflowError(f"the store {store} has {cause} to score{where}: give a split that has labels")
    return (masked or refs)[:: options.every]


def _stride(scene: Scene, rate_hz: float | None) -> int:
    if rate_hz is None or len(scene) < 2:
        return 1
    ratio = scene.rate_hz / rate_hz
    if round(ratio) < 1 or abs(ratio / round(ratio) - 1) > 0.1:
        raise UniflowError(f"{scene.path} has {scene.rate_hz:.0f} sweeps a second: give a --rate that divides that")
    return round(ratio)


def estimates(
    predictor: Predictor, refs: Iterable[SweepRef], options: Options
) -> Iterator[tuple[Scene, int, Float32, Estimate]]:
    """Yield each sweep's open scene, number and points, with the model's estimate."""
    variation = Variation(beam_step=1 + options.every_other_beam)
    for path, own in groupby(refs, lambda ref: ref.path):
        with Scene(path) as scene:
            for _, index, stride in own:
                xyz = scene.xyz(index)
                estimate = predictor(scene, index, len(xyz), stride, variation)
                if not np.isfinite(estimate.flow_m).all():
                    raise UniflowError(f"the model's flow is not finite on {path}:{index}: check its weights")
                yield scene, index, xyz, estimate


def score(predictor: Predictor, refs: Iterable[SweepRef], convention: Convention, options: Options) -> Tally:
    """Tally a model's errors."""
    total = Tally(convention)
    for scene, index, xyz, estimate in estimates(predictor, refs, options):
        total += Tally.of(_compare(scene, index, xyz, estimate, options), convention)
    return total


def _compare(scene: Scene, index: int, xyz: Float32, estimate: Estimate, options: Options) -> Scored:
    labels = scene.labels(index)
    next_from_this = scene.next_from_this(index)
    mask = scene.eval_mask(index)
    truth_m = labels.total_flow_m - pose_flow(next_from_this, xyz)
    kept = labels.is_valid & np.isfinite(truth_m.sum(axis=1))
    if options.every_other_beam:
        kept &= scene.column(index, "beam_id") % 2 == 0
    rows = np.flatnonzero(kept)
    truth_m = truth_m.take(rows, 0)
    estimate_m = estimate.flow_m.take(rows, 0) @ next_from_this[:3, :3].T
    return Scored(
        xyz.take(rows, 0),
        np.linalg.norm(estimate_m - truth_m, axis=1),
        np.linalg.norm(truth_m, axis=1),
        np.linalg.norm(estimate_m, axis=1),
        labels.category[rows],
        labels.track_id[rows],
        scene.ground(index)[rows],
        None if mask is None else mask[rows],
        None if estimate.classes is None else estimate.classes[rows],
        scene.interval_s(index),
    )
