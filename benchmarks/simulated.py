"""Accuracy over whole simulated drives, played forwards through FlowEstimator, with a rig that training never saw.

python benchmarks/simulated.py [--model M] [--drives N] [--sweeps N] [--hazards H] [--any-rig]
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scoring import CONFIDENCE, ESTIMATE, GROUP, RANGE, SPEED, confidence_halves, normalised_error, still_figures, table
from uniflow_core import Flow, FlowEstimator, PointClass, State, Sweep
from uniflow_core.ops.se3 import make_pose
from uniflow_core.tracking.objects import CENTRE, VELOCITY, vectors
from uniflow_train.progress import progress
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place
from uniflow_train.simulation.motion import Motion
from uniflow_train.simulation.sensors import Lidar
from uniflow_train.stores.categories import groups_of

FIRST_SEED = 4_000_000  # Neither trained, validated nor tuned on.
NEAR_M = 35
STILL_STRIDE = 8  # Still points are so many that a sample will do.
BRAKING = Motion(times_s=(1.0, 3.5), speeds=(15.0, 0.0))
COMPANION = 1
# Training has no rig of three units, none with 24 beams, and none whose units differ in height by more than 0.12 m.
_UNITS = (((1.5, 1.2, 2.6), -20, 4, 0), ((1.5, -1.2, 2.6), -20, 4, 2), ((2.3, 0, 0.7), -8, 12, 4))
TRUCK = tuple(
    Lidar(
        make_pose(mount_m, (0, 0, 0, 1)),
        np.radians(np.linspace(low, high, 24)),
        np.zeros(24),
        columns=1500,
        first_azimuth=azimuth,
        azimuth_span=2 * np.pi,
        shutter=1.0,
        repeats=False,
        wander=0.0,
        max_range_m=120.0,
        noise_m=0.02,
        dropout=0.05,
        strays=0.0005,
    )
    for mount_m, low, high, azimuth in _UNITS
)


class Shot(NamedTuple):
    """A sweep, and the truth about its points."""

    sweep: Sweep
    velocities: np.ndarray
    group: np.ndarray
    track: np.ndarray


def shots(seed: int, options: DriveOptions) -> Iterator[Shot]:
    """Yield all of a drive's sweeps but the last, which has no labels."""
    drive = Drive(seed, options)
    for index in range(options.sweeps - 1):
        source = drive.sweep(index)
        sweep = Sweep(source.xyz, source.stamp_ns, source.world_from_frame, np.eye(4))
        velocities = drive.velocities(index, source).astype(np.float32)
        yield Shot(sweep, velocities, groups_of(source.labels.category), source.labels.track_id)


def play(estimator: FlowEstimator, drive: Iterable[Shot]) -> Iterator[tuple[Shot, Flow]]:
    """Yield every sweep that has an earlier one, with its flow."""
    estimator.reset()
    for index, shot in enumerate(drive):
        flow = estimator.step(shot.sweep)
        if index:
            yield shot, flow


def measure(estimator: FlowEstimator, drives: Iterable[Iterable[Shot]]) -> tuple[np.ndarray, np.ndarray]:
    """Return a row for each point off the ground, and each object's velocity error over its `velocity_sigma`."""
    parts, errors = [], []
    for drive in drives:
        for shot, flow in play(estimator, drive):
            is_kept = np.einsum("ij,ij->i", shot.velocities, shot.velocities) >= 0.5**2
            is_kept[::STILL_STRIDE] = True
            rows = np.flatnonzero(is_kept & (flow.states >= State.STATIC))
            confidence = None if flow.confidence is None else flow.confidence[rows]
            own = Flow(0, flow.velocities[rows], flow.states[rows], confidence=confidence)
            parts.append(table(shot.sweep.xyz[rows], shot.velocities[rows], shot.group[rows], own))
            errors += object_errors(shot, flow)
    return np.concatenate(parts), np.array(errors)


def object_errors(shot: Shot, flow: Flow) -> list[float]:
    """Compare each object in view, false ones too, with the true motion of the points that bear its id."""
    if flow.objects is None:
        return []
    rows, errors = np.flatnonzero(flow.object_ids), []
    objects = flow.objects[flow.objects["points"] > 0]
    for each, centre_m, velocity in zip(objects, vectors(objects, CENTRE), vectors(objects, VELOCITY), strict=True):
        own = rows[flow.object_ids[rows] == each["id"]]
        x, y, _ = shot.sweep.xyz[own].mean(0) - centre_m
        error = velocity[:2] + each["yaw_rate"] * np.array([-y, x]) - np.median(shot.velocities[own, :2], 0)
        errors.append(np.linalg.norm(error) / each["velocity_sigma"])
    return errors


def braking_errors(estimator: FlowEstimator, drive: Iterable[Shot]) -> list[float]:
    """Return the error of the braking car's median velocity, in each sweep that has 50 of its points."""
    errors = []
    for shot, flow in play(estimator, drive):
        rows = (shot.track == COMPANION) & (flow.states >= State.STATIC)
        if rows.sum() >= 50:
            errors.append(np.linalg.norm(np.median(flow.velocities[rows] - shot.velocities[rows], 0)))
    return errors


def report(dry: np.ndarray, wet: np.ndarray, errors: np.ndarray) -> None:
    near = dry[dry[:, RANGE] < NEAR_M]
    walkers = near[(near[:, GROUP] == PointClass.PEDESTRIAN) & (near[:, SPEED] < 2)]
    speeds, ranges = pairwise((0.5, 2, 5, 10, 20, 40)), pairwise((0, 20, 35, 50, 70, 100))
    pools = {"walkers, 0.5 to 2 m/s": walkers}
    pools |= {f"{a} to {b} m/s": near[(a <= near[:, SPEED]) & (near[:, SPEED] < b)] for a, b in speeds}
    pools |= {f"{a} to {b} m": dry[(a <= dry[:, RANGE]) & (dry[:, RANGE] < b)] for a, b in ranges}
    pools |= {"dry": near, "heavy rain": wet[wet[:, RANGE] < NEAR_M]}
    print(f"{'':24}moving points  normalised error  static cm  false moving")
    for name, rows in pools.items():
        still = "{:11.2f}{:14.2%}".format(*still_figures(rows)) if (rows[:, SPEED] < 0.5).any() else ""
        print(f"{name:24}{(rows[:, SPEED] >= 0.5).sum():13,}{normalised_error(rows):18.3f}{still}")
    if np.isfinite(near[:, CONFIDENCE]).any():
        called = near[near[:, ESTIMATE] >= 0.5]
        halves = confidence_halves(np.repeat(called, np.where(called[:, SPEED] < 0.5, STILL_STRIDE, 1), 0))
        print("error of the more and the less confident half: {:.3f}, {:.3f}".format(*halves))
    if len(errors):
        print(f"objects within twice their velocity_sigma: {(errors <= 2).mean():.1%} of {len(errors):,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--drives", type=int, default=48)
    parser.add_argument("--sweeps", type=int, default=25)
    parser.add_argument("--hazards", type=float, default=0.0)
    parser.add_argument("--any-rig", action="store_true", help="draw rigs and rates as training does")
    given = parser.parse_args()
    estimator, rig = FlowEstimator(given.model), {} if given.any_rig else {"rig": TRUCK, "rate_hz": 10}
    seeds, shared = range(FIRST_SEED, FIRST_SEED + given.drives), {"hazards": given.hazards, **rig}

    options = DriveOptions(given.sweeps + 1, rain=0, **shared)
    dry, errors = measure(estimator, (shots(seed, options) for seed in progress(seeds, "Dry", len(seeds))))
    rainy = [DriveOptions(given.sweeps + 1, place, rain=1, **shared) for place in (Place.TOWN, Place.MOTORWAY)]
    wet, _ = measure(estimator, (shots(seed, options) for options in rainy for seed in seeds[: len(seeds) // 8]))
    report(dry, wet, errors)

    options = DriveOptions(46, Place.TOWN, rain=0, speed_m_s=10, companion=BRAKING, **rig)
    worst = [max(braking_errors(estimator, shots(seed, options))) for seed in seeds[: len(seeds) // 8]]
    print("a car that brakes at 6 m/s², each drive's largest error in m/s:", *(f"{each:.2f}" for each in worst))


if __name__ == "__main__":
    main()
