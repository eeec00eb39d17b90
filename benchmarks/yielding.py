"""Does `flow/predicted_occupancy` make a Nav2 robot yield? A closed loop, with and without the grid.

python benchmarks/yielding.py RESULTS.jsonl [--seeds 100] [--first-seed 0]

Simulated scans go through the estimator into a model of Nav2, which is set up from config/nav2/jazzy.yaml. Each drive
is appended to RESULTS.jsonl as it ends, and a second run goes on from there. It needs `pip install pytorch-mppi`.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import yaml

import nav2_model
from encounters import BEARINGS, BODY_RADIUS_M, GOAL_M, HEADINGS_DEG, SCAN_HZ, SCANNER_HEIGHT_M, Encounter, axes
from uniflow_core import FlowEstimator, Sweep
from uniflow_core.common.settings import Settings
from uniflow_core.io.results import StampedObjects, StampedOccupancy
from uniflow_core.ops.se3 import make_pose
from uniflow_core.prediction.occupancy import OccupancyPredictor
from uniflow_core.tracking.objects import moved

NAV2 = yaml.safe_load((Path(__file__).parents[1] / "config/nav2/jazzy.yaml").read_text())
CONTROLLER = NAV2["controller_server"]["ros__parameters"]
COSTMAP = NAV2["local_costmap"]["local_costmap"]["ros__parameters"]
SMOOTHER = NAV2["velocity_smoother"]["ros__parameters"]
MONITOR = NAV2["collision_monitor"]["ros__parameters"]

SAMPLES = 200  # Of MPPI, in place of the file's batch_size, to save time.
_GOAL_TOLERANCE_M = 0.25  # The default of Nav2's goal checker.
_REPLAN_HZ = 1  # As in its default behaviour tree.
_GIVE_UP_S = 60
_EMPTY_SHARE = 10  # Every tenth seed is also driven with nobody about.
_MOUNT = make_pose((0, 0, SCANNER_HEIGHT_M), (0, 0, 0, 1))


class Moment(NamedTuple):
    """One cycle of the controller."""

    time_s: float
    pose: np.ndarray
    twist: np.ndarray
    hits_m: np.ndarray
    grid: StampedOccupancy | None
    plan_m: np.ndarray


class Perception:
    """What the node does with a scan, at its default settings and with exact odometry."""

    def __init__(self) -> None:
        self._estimator = FlowEstimator("planar")
        self._predictor = OccupancyPredictor()

    def reset(self) -> None:
        self._estimator.reset()
        self._predictor = OccupancyPredictor()

    def grid(self, points_m: np.ndarray, pose: np.ndarray, time_s: float) -> StampedOccupancy:
        odom_from_base = make_pose((*pose[:2], 0), (0, 0, np.sin(pose[2] / 2), np.cos(pose[2] / 2)))
        odom_from_lidar = odom_from_base @ _MOUNT
        sweep = Sweep(np.pad(points_m, ((0, 0), (0, 1))), round(time_s * 1e9), odom_from_lidar, _MOUNT)
        objects = moved(self._estimator.step(sweep).objects, odom_from_lidar)
        stamped = StampedObjects(sweep.stamp_ns, "odom", objects)
        return self._predictor.predict(stamped, odom_from_base[:3, 3], Settings())


def drive(encounter: Encounter, perception: Perception | None, samples: int) -> Iterator[Moment]:
    """Drive to the goal. A scan, and its grid, reach the costmap one cycle after the scan was taken."""
    torch.manual_seed(encounter.seed)
    rate_hz = round(CONTROLLER["controller_frequency"])
    costmap = nav2_model.Costmap(COSTMAP)
    controller = nav2_model.Controller(CONTROLLER["FollowPath"], costmap, GOAL_M, samples)
    pose = np.zeros(3)
    twist = smooth = np.zeros(2)
    sensor_m = pose[:2]
    hits_m = np.zeros((0, 2))
    grid = None
    if perception:
        perception.reset()
    for cycle in range(_GIVE_UP_S * rate_hz):
        time_s = cycle / rate_hz
        if cycle == 0 or cycle % round(rate_hz / COSTMAP["update_frequency"]) == 1:
            costmap.update(pose, sensor_m, hits_m, grid)
        if cycle % (rate_hz // _REPLAN_HZ) == 0:
            controller.replan(pose)
        with torch.inference_mode():
            smooth = nav2_model.smoothed(SMOOTHER, smooth, controller.command(pose, twist), 1 / rate_hz)
        twist = nav2_model.monitored(MONITOR, COSTMAP["robot_radius"], pose, smooth, hits_m)
        if cycle % (rate_hz // SCAN_HZ) == 0:
            points_m = encounter.scan(pose, time_s)[:, None] * np.stack([np.cos(BEARINGS), np.sin(BEARINGS)], 1)
            sensor_m = pose[:2]
            hits_m = points_m[np.isfinite(points_m[:, 0])] @ axes(pose[2]) + sensor_m
            grid = perception.grid(points_m, pose, time_s) if perception else None
        yield Moment(time_s, pose, twist, hits_m, grid, controller.plan_m)
        if np.linalg.norm(pose[:2] - GOAL_M) < _GOAL_TOLERANCE_M:
            return
        pose = nav2_model.driven(pose, twist, 1 / rate_hz)


def outcome(seed: int, is_empty: bool, perception: Perception | None, samples: int) -> dict:
    """Drive once. Return the time taken, and each walker's kind and least gap to the robot, below 0 for a contact."""
    encounter = Encounter(seed, is_empty)
    times_s, places_m = zip(
        *((each.time_s, each.pose[:2]) for each in drive(encounter, perception, samples)), strict=True
    )
    reach_m = COSTMAP["robot_radius"] + BODY_RADIUS_M
    gaps_m = [
        np.linalg.norm(np.array([walker.centre_m(each) for each in times_s]) - places_m, axis=1).min() - reach_m
        for walker in encounter.walkers
    ]
    return {
        "time_s": times_s[-1],
        "has_arrived": bool(np.linalg.norm(places_m[-1] - GOAL_M) < _GOAL_TOLERANCE_M),
        "kinds": [walker.kind for walker in encounter.walkers],
        "gaps_m": gaps_m,
    }


def summary(rows: list[dict]) -> str:
    """Describe some drives in one line."""
    kinds = np.array([kind for row in rows for kind in row["kinds"]], str)
    is_hit = np.array([gap_m < 0 for row in rows for gap_m in row["gaps_m"]], bool)
    by_kind = ", ".join(f"{kind} {is_hit[kinds == kind].sum()}/{(kinds == kind).sum()}" for kind in HEADINGS_DEG)
    touched = sum(min(row["gaps_m"], default=0) < 0 for row in rows)
    return (
        f"{len(rows)} drives, {sum(row['has_arrived'] for row in rows)} arrived, {touched} with contact, "
        f"{is_hit.sum()} contacts ({by_kind}), mean {np.mean([row['time_s'] for row in rows]):.2f} s"
    )


def measure(results: Path, seeds: range, samples: int) -> None:
    """Make the drives that the results still lack, and print the totals."""
    lines = results.read_text().splitlines() if results.exists() else []
    done = {tuple(row["case"]): row for row in map(json.loads, lines)}
    perception = Perception()
    for is_empty in (False, True):
        for has_grid in (False, True):
            cases = [(seed, is_empty, has_grid, samples) for seed in seeds[:: _EMPTY_SHARE if is_empty else 1]]
            for case in cases:
                if case not in done:
                    done[case] = {"case": case, **outcome(case[0], is_empty, perception if has_grid else None, samples)}
                    with results.open("a") as file:
                        print(json.dumps(done[case]), file=file)
            name = f"{'nobody about' if is_empty else 'among people'}, {'with' if has_grid else 'without'} the grid"
            print(f"{name}: {summary([done[case] for case in cases])}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=SAMPLES, help="MPPI's trajectories in a cycle")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    measure(arguments.results, range(arguments.first_seed, arguments.first_seed + arguments.seeds), arguments.samples)


if __name__ == "__main__":
    main()
