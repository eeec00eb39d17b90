"""`Lite._measure` for inference: each object is searched, registered and judged in one compiled pass.

As tensor operations, which training needs, the same work is hundreds of calls on a few rows each.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from uniflow_core.common.arrays import Array, Arrays, Float32
from uniflow_core.common.jit import inline, plain, prange, serial, threaded, unsigned
from uniflow_core.models.lite.config import HIDDEN, WIDTH, LiteConfig
from uniflow_core.models.lite.dense import Layers, add, linear, pack_layers, put, relu
from uniflow_core.models.lite.features import RAY_FEATURES, ray_features
from uniflow_core.models.lite.matching import RESIDUALS, Past, match_object, own_neighbourhoods
from uniflow_core.models.lite.objects import Objects
from uniflow_core.models.lite.proposal import Proposal
from uniflow_core.models.lite.search import (
    IS_NEAR_GUESS,
    START_FEATURES,
    STARTS,
    SURE_M,
    Search,
    make_search,
    search_object,
)
from uniflow_core.ops.elimination import eliminate
from uniflow_core.ops.pillars import Pillars
from uniflow_core.preprocess.prepared import FlatWindow
from uniflow_core.preprocess.visibility import Visibility

_EVIDENCE = ("read", "think", "summarise.0")
_STEP = (*(f"evidence.{name}" for name in _EVIDENCE), "advise", "weigh")
_LAYERS = (
    *("describe", "gate_point", "gate_object", "gate", "trust.0", "trust.2"),
    *(f"choice.{name}" for name in ("read", "recall", "score.1", "score.3")),
    *(f"{stage}.{name}" for stage in ("at_rest", "verdict") for name in _EVIDENCE),
)
"""The layers' names in `Lite`. Each step's follow them."""
_STAND_INS = {"trust.0": "gate_object", "trust.2": "gate"}  # Of the right shape, where there is no confidence.

# Compiled code takes a layer's index, not its name.
_DESCRIBE, _GATE = map(_LAYERS.index, ("describe", "gate"))
_GATE_POINT, _GATE_OBJECT = map(_LAYERS.index, ("gate_point", "gate_object"))
_TRUST, _TRUST_OUT = map(_LAYERS.index, ("trust.0", "trust.2"))
_CHOICE_READ, _CHOICE_RECALL = map(_LAYERS.index, ("choice.read", "choice.recall"))
_CHOICE_THINK, _CHOICE_SCORE = map(_LAYERS.index, ("choice.score.1", "choice.score.3"))
_AT_REST, _VERDICT = map(_LAYERS.index, ("at_rest.read", "verdict.read"))
_FIRST_STEP, _STEP_LAYERS = len(_LAYERS), len(_STEP)
# From a stage's first layer.
_READ, _THINK, _SUMMARISE = map(_EVIDENCE.index, ("read", "think", "summarise.0"))
_ADVISE, _WEIGH = map(_STEP.index, ("advise", "weigh"))
_RAYS_AT_REST = HIDDEN + 2  # The column among a point's features.


class Measurements(NamedTuple):
    """For the objects' M members, as in `Prediction`."""

    shift_m: Float32
    """(M, 2)."""
    gate: Float32
    trust_moving: Float32
    trust_still: Float32


class _Points(NamedTuple):
    """The newest sweep's points, and what the U-Net said of them."""

    xyz: Float32
    logit: Float32
    hidden: Float32
    """Of the cells."""


class Measurer:
    """Holds a copy of the network's registration layers."""

    def __init__(self, config: LiteConfig, arrays: Arrays) -> None:
        names = [name if config.confidence else _STAND_INS.get(name, name) for name in _LAYERS]
        names += [f"steps.{step}.{name}" for step in range(config.steps) for name in _STEP]
        self._layers = pack_layers(arrays, names)

    def __call__(self, window: FlatWindow, pillars: Pillars, objects: Objects, proposal: Proposal) -> Measurements:
        """Register every object, and judge each of its points."""
        count, points = len(objects.members), _Points(window.points[0], proposal.logit, proposal.hidden)
        out = Measurements(np.empty((count, 2), np.float32), *np.empty((3, count), np.float32))
        search = make_search(pillars, window.ages_s)
        shares = _shares(objects, numba.get_num_threads())
        _measure(self._layers, points, objects, pillars, window.visibility, search, shares, out)
        return out


def _shares(objects: Objects, threads: int) -> Array:
    """Return each thread's objects, padded with -1. Each goes to the least busy thread, the costliest first."""
    probes, members = np.diff(objects.probe_starts), np.diff(objects.member_starts)
    costs = 7 * probes + members + 6 * np.minimum(probes, 32) * (objects.sigma_m >= SURE_M) + 50  # About microseconds.
    shares, loads, order = np.full((threads, len(costs)), -1), [0] * threads, np.argsort(-costs)
    for turn, (o, cost) in enumerate(zip(order.tolist(), costs[order].tolist(), strict=True)):
        thread = loads.index(min(loads))
        shares[thread, turn] = o
        loads[thread] += cost
    return shares


@threaded
def _measure(
    layers: Layers,
    points: _Points,
    objects: Objects,
    pillars: Pillars,
    visibility: Visibility,
    search: Search,
    shares: Array,
    out: Measurements,
) -> None:
    for thread in prange(len(shares)):
        for o in shares[thread]:
            if o >= 0:
                _measure_object(layers, points, objects, o, Past(pillars, visibility, search.ratios), search, out)


@serial
def _measure_object(
    layers: Layers, points: _Points, objects: Objects, o: int, past: Past, search: Search, out: Measurements
) -> None:
    rows, pillars = objects.probes[objects.probe_starts[o] : objects.probe_starts[o + 1]], past.pillars
    probes = _take(points.xyz, rows)
    own, centre, sigma_m = own_neighbourhoods(probes, pillars), objects.centre_m[o], objects.sigma_m[o]
    motion, guess = np.zeros(3, np.float32), np.zeros(3, np.float32)
    guess[0], guess[1] = objects.shift_m[o, 0], objects.shift_m[o, 1]
    context = linear(layers, plain(_DESCRIBE), _point_features(points, past, rows, out.shift_m[:0]))
    state = np.zeros((1, WIDTH), np.float32)
    _add_mean(state[0], context)

    steps = (len(layers.shapes) - _FIRST_STEP) // _STEP_LAYERS
    for stage in range(-1, steps + 1):  # At rest, each step, and the verdict.
        first = _AT_REST if stage < 0 else _VERDICT if stage == steps else _FIRST_STEP + stage * _STEP_LAYERS
        features, jacobian, residual_m = match_object(probes, own, motion, centre, past)
        hidden = relu(linear(layers, first + _THINK, relu(add(linear(layers, first + _READ, features), context))))
        summary = _summary(hidden, len(rows), state, motion, guess, sigma_m)
        add(state, relu(linear(layers, first + _SUMMARISE, summary)))
        if stage < 0:
            context = add(hidden, context)
            motion[0], motion[1] = guess[0], guess[1]
            if sigma_m >= SURE_M:
                starts_m, evidence = search_object(probes, objects.shift_m[o], sigma_m, pillars, search)
                chosen = _choose(layers, evidence, state)
                motion[0], motion[1] = starts_m[chosen, 0], starts_m[chosen, 1]
                if chosen:
                    guess[0], guess[1] = motion[0], motion[1]
        elif stage < steps:
            advice = linear(layers, first + _ADVISE, state)
            weights = linear(layers, first + _WEIGH, relu(add(hidden, advice)))
            _move(motion, guess, advice[0], weights, jacobian, residual_m)

    _judge(layers, points, objects, o, past, motion, state, out)


@inline
def _judge(
    layers: Layers,
    points: _Points,
    objects: Objects,
    o: int,
    past: Past,
    motion: Float32,
    state: Float32,
    out: Measurements,
) -> None:
    """Give each of an object's members its shift and its verdicts."""
    first, centre = objects.member_starts[o], objects.centre_m[o]
    members = objects.members[first : objects.member_starts[o + 1]]
    shift_m = out.shift_m[first : first + len(members)]
    for i in range(len(members)):
        arm_x, arm_y = points.xyz[members[i], 0] - centre[0], points.xyz[members[i], 1] - centre[1]
        shift_m[i, 0], shift_m[i, 1] = motion[0] - motion[2] * arm_y, motion[1] + motion[2] * arm_x
    judged = linear(layers, plain(_GATE_POINT), _point_features(points, past, members, shift_m))
    relu(add(judged, linear(layers, plain(_GATE_OBJECT), state)))
    gate = linear(layers, plain(_GATE), judged)
    trust = linear(layers, plain(_TRUST_OUT), relu(linear(layers, plain(_TRUST), judged)))
    for i in range(len(members)):
        out.gate[first + i] = gate[i, 0]
        out.trust_moving[first + i], out.trust_still[first + i] = trust[i, 0], trust[i, 1]


@serial
def _take(xyz: Float32, rows: Array) -> Float32:
    taken = np.empty((len(rows), 3), np.float32)
    for i in range(len(rows)):
        for axis in range(3):
            taken[i, axis] = xyz[rows[i], axis]
    return taken


@serial
def _point_features(points: _Points, past: Past, rows: Array, shift_m: Float32) -> Float32:
    """The last RAY_FEATURES are for the shifts, if there are any. A layer reads only the columns that it takes."""
    features, xyz = np.empty((len(rows), _RAYS_AT_REST + 2 * RAY_FEATURES), np.float32), _take(points.xyz, rows)
    at_rest = ray_features(past.visibility, xyz, np.zeros((len(rows), 2), np.float32), past.ratios)
    shifted = ray_features(past.visibility, xyz, shift_m, past.ratios) if len(shift_m) else at_rest
    for i in range(len(rows)):
        cell = unsigned(past.pillars.cell[rows[i]])
        for c in range(points.hidden.shape[1]):
            features[i, c] = points.hidden[cell, c]
        features[i, HIDDEN], features[i, HIDDEN + 1] = points.logit[rows[i]] / 4, min(xyz[i, 2], 5) - 1
        for c in range(RAY_FEATURES):
            features[i, _RAYS_AT_REST + c], features[i, _RAYS_AT_REST + RAY_FEATURES + c] = at_rest[i, c], shifted[i, c]
    return features


@serial
def _add_mean(total: Float32, rows: Float32) -> None:
    share = np.float32(1 / max(len(rows), 1))
    for i in range(len(rows)):
        for c in range(rows.shape[1]):  # A loop of constant length would be unrolled, and not vectorised.
            total[c] += share * rows[i, c]


@serial
def _summary(hidden: Float32, probes: int, state: Float32, motion: Float32, guess: Float32, sigma_m: float) -> Float32:
    """Return the input of `Evidence.summarise`."""
    row = np.zeros(3 * WIDTH + 5, np.float32)
    _add_mean(row, hidden[:probes])
    _add_mean(row[WIDTH:], hidden[probes:])
    _add_mean(row[2 * WIDTH :], state)
    lengths = (math.hypot(motion[0], motion[1]), math.hypot(motion[0] - guess[0], motion[1] - guess[1]))
    scalars = (lengths[0] + 0.02, lengths[1] + 0.02, math.hypot(guess[0], guess[1]) + 0.02, sigma_m + 0.0, probes / 200)
    for k in range(5):
        row[3 * WIDTH + k] = math.log(scalars[k]) / 2 + 1
    return row.reshape(1, len(row))


@serial
def _choose(layers: Layers, evidence: Float32, state: Float32) -> int:
    """As `Choice`."""
    rows = np.empty((STARTS, 2 * START_FEATURES), np.float32)
    put(rows, plain(0), evidence)
    for k in range(STARTS):
        for c in range(START_FEATURES):
            rows[k, START_FEATURES + c] = 2 * (evidence[k, c] - evidence[0, c])
    hidden = relu(add(linear(layers, plain(_CHOICE_READ), rows), linear(layers, plain(_CHOICE_RECALL), state)))
    logits = linear(layers, plain(_CHOICE_SCORE), relu(linear(layers, plain(_CHOICE_THINK), hidden)))
    chosen = 0
    for k in range(STARTS):
        logits[k, 0] += 2 * evidence[k, IS_NEAR_GUESS]
        chosen = k if logits[k, 0] > logits[chosen, 0] else chosen
    return chosen


@inline
def _positive(raw: float) -> float:
    return math.exp(5 - 10 / (math.exp(min(0.4 * raw, 30.0)) + 1))  # The exponent is 5 tanh(raw / 5).


@serial
def _move(
    motion: Float32, guess: Float32, advice: Float32, outputs: Float32, jacobian: Float32, residual_m: Float32
) -> None:
    """Take one step of weighted least squares, as `Step` does."""
    equations = np.zeros((3, 4))
    for i in range(len(outputs)):
        for k in range(2):
            at, wanted_m = k * (1 + RESIDUALS), 0.0
            for r in range(RESIDUALS):
                wanted_m += (outputs[i, at + 1 + r] + 0.6) * residual_m[i, k, r]
            weight = _positive(outputs[i, at])
            for a in range(3):
                for b in range(3):
                    equations[a, b] += weight * jacobian[i, k, a] * jacobian[i, k, b]
                equations[a, 3] += weight * jacobian[i, k, a] * wanted_m
    for a in range(3):
        pull = 3 * _positive(advice[WIDTH]) if a < 2 else 100 * _positive(advice[WIDTH + 1])
        equations[a, a] += pull + 1e-4 * equations[a, a]
        equations[a, 3] += pull * (guess[a] - motion[a])
    for a, change in enumerate(eliminate(equations)):
        motion[a] += change
