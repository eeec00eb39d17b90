"""Score `map` on a labelled drive, beside DUFOMap: the movers' voxels dropped, the static ones kept, and the time.

python benchmarks/maps.py DRIVE [--voxel-m 0.2] [--sensor X Y Z] [--model FILE] [--keep FOLDER]

DRIVE holds `bag`, with /points and TF, and `labels.npz`, with `velocity_STAMP`, `track_STAMP` and `group_STAMP` for
each labelled sweep; a negative group is not scored. It needs `pip install dufomap`. `--sensor` says where the rays
start, for clouds in a vehicle's frame: DUFOMap must be told.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from dufomap import dufomap
from pypcd4 import PointCloud

import commands
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_train.recordings.reader import open_bag
from uniflow_train.results.export.point_files import write_pcd

MOVING_M_S, TRAVELLED_M = 0.5, 1.0
DUFOMAP, DUFOMAP_RANGE_M = (0.15, 0.2, 1), (2.0, 50.0)  # As OpenSceneFlow sets it.

Sweeps = dict[int, tuple[np.ndarray, np.ndarray]]
"""By stamp: the points in odom, and odom_from_lidar."""


def read(path: Path) -> Sweeps:
    sweeps, transforms = {}, TransformBuffer()
    with open_bag(path) as bag:
        for record in bag.read({"/points", *bag.transform_topics("/points")}):
            if record.topic == "/points":
                cloud = Cloud.from_message(record.message)
                pose = transforms.lookup("odom", cloud.frame_id, cloud.stamp_ns)
                sweeps[cloud.stamp_ns] = cloud.columns("x", "y", "z") @ pose[:3, :3].T + pose[:3, 3], pose
            else:
                transforms.add(record.message, record.topic == "/tf_static")
    return sweeps


def voxels(xyz: np.ndarray, voxel_m: float) -> np.ndarray:
    return np.floor(xyz.astype(float) / voxel_m).astype(np.int64) @ (2**40, 2**20, 1)


def truth(sweeps: Sweeps, labels: np.lib.npyio.NpzFile, voxel_m: float) -> dict[str, np.ndarray]:
    """Sort the voxels. A mover's point is a fast one, or any of a track that gets somewhere in the drive."""
    stamps, travel_m, parts = labels["stamps"].tolist(), Counter(), []
    interval_s = np.median(np.diff(stamps)) / 1e9
    for stamp in stamps:
        speed = np.linalg.norm(labels[f"velocity_{stamp}"].astype(float), axis=1)
        track, is_scored = labels[f"track_{stamp}"], labels[f"group_{stamp}"] >= 0
        for number in np.unique(track[is_scored & (track >= 0) & (speed >= MOVING_M_S)]):
            travel_m[number] += speed[track == number].mean() * interval_s
        parts.append((voxels(sweeps[stamp][0], voxel_m), speed >= MOVING_M_S, track, is_scored))
    voxel, is_fast, track, is_scored = map(np.concatenate, zip(*parts, strict=True))
    is_mover = is_fast | np.isin(track, [number for number in travel_m if travel_m[number] >= TRAVELLED_M])
    still = np.unique(voxel[is_scored & ~is_mover])
    return {
        "movers only": np.setdiff1d(voxel[is_scored & is_mover], voxel[~is_mover]),
        "static only": np.setdiff1d(still, voxel[is_mover]),
        "any static": still,
    }


def run_dufomap(sweeps: Sweeps, sensor_m: list[float]) -> tuple[np.ndarray, float]:
    """Return the points that it calls static, and the processor's seconds for its two passes."""
    start_s, method, scans = time.process_time(), dufomap(*DUFOMAP, num_threads=1), []
    for xyz, pose in sweeps.values():
        origin = pose.copy()
        origin[:, 3] = pose @ (*sensor_m, 1)
        range_m = np.linalg.norm(xyz - origin[:3, 3], axis=1)
        method.run(xyz[(range_m > DUFOMAP_RANGE_M[0]) & (range_m < DUFOMAP_RANGE_M[1])], origin, cloud_transform=False)
        scans.append((xyz, origin))
    kept = [xyz[method.segment(xyz, origin, cloud_transform=False) == 0] for xyz, origin in scans]
    return np.concatenate(kept), time.process_time() - start_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("drive", type=Path)
    parser.add_argument("--voxel-m", type=float, default=0.2)
    parser.add_argument("--sensor", type=float, nargs=3, default=[0, 0, 0])
    parser.add_argument("--model", default="")
    parser.add_argument("--keep", type=Path, help="a folder for both maps")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = (args.keep or Path(scratch)) / "map.pcd"
        options = ("-o", path, "--voxel-m", args.voxel_m, "--model", args.model, "--force")
        cost = commands.run("map", args.drive / "bag", *options)
        maps = {"map": (PointCloud.from_path(path).numpy(("x", "y", "z")), cost.cpu_s)}
    sweeps = read(args.drive / "bag")
    maps["dufomap"] = run_dufomap(sweeps, args.sensor)
    kinds = truth(sweeps, np.load(args.drive / "labels.npz"), args.voxel_m)
    print(f"{len(sweeps)} sweeps; voxels:", ", ".join(f"{len(each):,} {name}" for name, each in kinds.items()))
    print(f"{'':8}{'movers dropped':>16}{'static only kept':>18}{'any static kept':>17}{'CPU, s':>8}")
    for name, (xyz, cpu_s) in maps.items():
        found, firsts = np.unique(voxels(xyz, args.voxel_m), return_index=True)
        movers, static, any_static = (np.isin(each, found).mean() for each in kinds.values())
        print(f"{name:8}{1 - movers:16.2%}{static:18.2%}{any_static:17.2%}{cpu_s:8.1f}")
        if args.keep and name == "dufomap":
            write_pcd(args.keep / "dufomap.pcd", dict(zip("xyz", xyz[firsts].astype(np.float32).T, strict=True)))
    print(f"map's peak memory: {cost.peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
