"""Score the boxes of a flow bag against a dataset's, and with --line its counts and speeds too.

python benchmarks/boxes.py DRIVE FLOW_BAG [--line NAME:X1,Y1,X2,Y2]...

DRIVE holds `boxes.npz`, with each stamp's rows of track, class, centre, size and yaw in the cloud's frame, and
`labels.npz`, with each point's `track_STAMP` and `velocity_STAMP`. A true box counts if it is within 50 m and holds ten
points. One that no object overlaps scores 0.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from uniflow_core.common.settings import Settings
from uniflow_core.common.types import PointClass
from uniflow_core.tracking.objects import CENTRE, SIZE, vectors
from uniflow_train.recordings.flow_bag import FlowBag
from uniflow_train.recordings.reader import open_bag
from uniflow_train.recordings.recording import Reading
from uniflow_train.results.tracks.command import make_tracks
from uniflow_train.results.tracks.lines import Line, crossings, parse_lines

RANGE_M, MIN_POINTS, MOVING_M_S, TRAVELLED_M = 50.0, 10, 0.7, 2.0
NEEDED_IOU = {PointClass.CAR: 0.7, PointClass.OTHER_VEHICLE: 0.7, PointClass.PEDESTRIAN: 0.5, PointClass.VRU: 0.5}
SIGHTING = np.dtype([(name, float) for name in ("stamp", "track", "kind", "speed", "iou", "id")])
STEPS = (np.arange(60) + 0.5) / 60 - 0.5


def iou(true: np.ndarray, found: np.ndarray) -> float:
    """Take two boxes as centre, size and yaw. The area that they share is sampled on a grid in the true one."""
    places = (STEPS[:, None] * true[3] + 1j * STEPS * true[4]) * np.exp(1j * true[6]) + complex(*true[:2] - found[:2])
    places *= np.exp(-1j * found[6])
    area = np.mean((abs(places.real) <= found[3] / 2) & (abs(places.imag) <= found[4] / 2)) * true[3] * true[4]
    height = min(box[2] + box[5] / 2 for box in (true, found)) - max(box[2] - box[5] / 2 for box in (true, found))
    shared = area * max(height, 0)
    return shared / (true[3:6].prod() + found[3:6].prod() - shared)


def sightings(drive: Path, objects: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    """Return each true box that counts, with the object that overlaps it most."""
    boxes, labels, rows = np.load(drive / "boxes.npz"), np.load(drive / "labels.npz"), []
    for stamp, own in objects:
        if f"track_{stamp}" not in labels or str(stamp) not in boxes:
            continue
        track, speed = labels[f"track_{stamp}"], np.linalg.norm(labels[f"velocity_{stamp}"].astype(float), axis=1)
        found = np.column_stack([vectors(own, CENTRE + SIZE), 2 * np.arctan2(own["qz"], own["qw"])])
        for box in boxes[str(stamp)].astype(float):
            if np.hypot(*box[2:4]) <= RANGE_M and (is_own := track == box[0]).sum() >= MIN_POINTS:
                near = np.flatnonzero(np.hypot(*(found[:, :2] - box[2:4]).T) < box[5])
                best = max(((iou(box[2:], found[row]), own["id"][row]) for row in near), default=(0, 0))
                rows.append((stamp, *box[:2], speed[is_own].mean(), *best))
    return np.array(rows, SIGHTING)


def print_boxes(found: np.ndarray) -> None:
    is_moving = found["speed"] >= MOVING_M_S
    interval_s = np.median(np.diff(np.unique(found["stamp"]))) / 1e9
    travel_m = np.bincount(found["track"].astype(int), found["speed"] * is_moving * interval_s)
    is_waiting = ~is_moving & (travel_m[found["track"].astype(int)] >= TRAVELLED_M)
    for kind, needed in NEEDED_IOU.items():
        for state, is_chosen in (("moving", is_moving), ("waiting", is_waiting)):
            if len(own := found["iou"][is_chosen & (found["kind"] == kind)]):
                shares = f"{np.mean(own > 0.1):.1%} boxed, {np.mean(own >= needed):.1%} at an IoU of {needed} or more"
                print(f"{kind.name.lower()}, {state}: {len(own)} boxes, {shares}; mean IoU {own.mean():.3f}")


def print_counts(drive: Path, bag: Path, poses: dict[int, np.ndarray], lines: list[Line]) -> None:
    """A true speed is the box's mean over five sweeps. Each true crossing is paired with the nearest in time."""
    paths, boxes = defaultdict(list), np.load(drive / "boxes.npz")
    for stamp, pose in poses.items():
        for box in boxes.get(str(stamp), ()):
            paths[box[0]].append(((stamp - min(poses)) / 1e9, complex(*(pose @ (*box[2:5], 1))[:2])))
    with tempfile.TemporaryDirectory() as scratch:
        counted = make_tracks(bag, Path(scratch, "out"), Reading(Settings()), lines).crossings
    for line in lines:
        true = []
        for times_s, path_m in (np.array(path).T for path in paths.values()):
            for index, _ in crossings(line, path_m, 1.0):
                ends = np.clip(round(index) + np.array([-2, 2]), 0, len(path_m) - 1)
                speed = abs(np.diff(path_m[ends]) / np.diff(times_s[ends]))[0]
                true.append((np.interp(index, np.arange(len(path_m)), times_s.real), speed))
        own = [each for each in counted if each.line == line.name]
        errors = []
        for time_s, speed in true if own else ():
            nearest = min(own, key=lambda each: abs(each.time_s - time_s) + 0.1 * abs(each.speed_m_s - speed))
            errors.append(abs(nearest.speed_m_s - speed))
        print(f"{line.name}: {len(own)} counted, {len(true)} true; mean speed error {np.mean(errors):.2f} m/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("drive", type=Path)
    parser.add_argument("bag", type=Path)
    parser.add_argument("--line", action="append", default=[])
    args = parser.parse_args()
    with open_bag(args.bag) as bag:
        flows = [(flow.stamp_ns, flow.objects, flow.odom_from_lidar) for *_, flow in FlowBag(bag, None).read()]
    print_boxes(sightings(args.drive, ((stamp, objects) for stamp, objects, _ in flows)))
    if args.line:
        print_counts(args.drive, args.bag, {stamp: pose for stamp, _, pose in flows}, parse_lines(args.line))


if __name__ == "__main__":
    main()
