"""Accuracy by speed, range and sweep interval, on fresh simulated drives played forwards through FlowEstimator.

python benchmarks/simulated.py [--model M] [--drives N]
"""

import argparse
from itertools import pairwise

import numpy as np

from uniflow_core import FlowEstimator, State, Sweep
from uniflow_core.poses import invert, transform
from uniflow_train.progress import progress
from uniflow_train.simulation.drive import Drive, DriveOptions

FIRST_SEED = 4_000_000  # Neither trained nor validated on.
MIN_POINTS, NEAR_M = 10, 35
EDGES = {"speed, m/s": (0.5, 2, 5, 10, 20, 45), "range, m": (0, 35, 50, 100), "rate, Hz": (5, 8, 15, 20.1)}


def measure(estimator: FlowEstimator, drive: Drive) -> tuple[list[tuple[float, ...]], np.ndarray]:
    """For the fourth sweep: each mover's speed, range, rate and relative error; each near static point's error."""
    *sweeps, following = drive
    estimator.reset()
    for sweep in sweeps:
        flow = estimator.step(Sweep(sweep.xyz, sweep.stamp_ns, sweep.world_from_frame, np.eye(4)))
    this_from_next = invert(sweep.world_from_frame) @ following.world_from_frame
    truth = (transform(this_from_next, sweep.xyz + sweep.labels.total_flow_m) - sweep.xyz) / drive.interval_s
    speed, error = np.linalg.norm(truth, axis=1), np.linalg.norm(flow.velocities - truth, axis=1)
    range_m, scored = np.linalg.norm(sweep.xyz[:, :2], axis=1), flow.states >= State.STATIC
    movers = []
    for track in np.unique(sweep.labels.track_id[speed >= 0.5]):
        own = scored & (speed >= 0.5) & (sweep.labels.track_id == track)
        if own.sum() >= MIN_POINTS:
            mean = speed[own].mean()
            movers.append((mean, range_m[own].mean(), 1 / drive.interval_s, error[own].mean() / mean))
    return movers, np.linalg.norm(flow.velocities[scored & (speed < 0.01) & (range_m < NEAR_M)], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--drives", type=int, default=300)
    options = parser.parse_args()
    estimator, seeds = FlowEstimator(options.model), range(FIRST_SEED, FIRST_SEED + options.drives)
    results = [measure(estimator, Drive(seed, DriveOptions(5))) for seed in progress(seeds, "Driving", len(seeds))]
    movers = np.array([mover for found, _ in results for mover in found])
    print(f"{'relative error':22} objects    mean  median")
    for column, (name, edges) in enumerate(EDGES.items()):
        pool = movers if name.startswith("range") else movers[movers[:, 1] < NEAR_M]
        for low, high in pairwise(edges):
            errors = pool[(low <= pool[:, column]) & (pool[:, column] < high), 3]
            print(f"{name:12}{low:4g}-{high:<5g}{len(errors):8}{errors.mean():8.3f}{np.median(errors):8.3f}")
    still = np.concatenate([errors for _, errors in results])
    print(f"static points: mean error {still.mean():.4f} m/s, {(still >= 0.5).mean():.2%} called moving")


if __name__ == "__main__":
    main()
