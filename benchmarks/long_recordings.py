"""Time `map`, `export`, `tracks` and hindsight, and watch their memory, on a recording and on ten times its sweeps.

python benchmarks/long_recordings.py BAG [--sweeps 100] [--only VERB]

BAG has /points and /tf. Its first sweeps are played forwards and backwards, at 10 Hz.
"""

import argparse
import multiprocessing
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import commands

PERIOD_NS = 10**8


def write_bags(source: Path, folder: Path, sweeps: int) -> None:
    """Write raw-N and flow-N, for N sweeps and ten times as many."""
    import numpy as np

    from uniflow_core.common.settings import Settings
    from uniflow_core.io.cloud import Cloud
    from uniflow_core.io.results import Odometry, StampedObjects, StampedOdometry
    from uniflow_train.recordings.flow_bag import FlowBag
    from uniflow_train.recordings.reader import open_bag
    from uniflow_train.recordings.writer import create_bag
    from uniflow_train.results.predict import predict

    predict(source, folder / "flow", Settings())
    with open_bag(folder / "flow") as bag:
        once = list(islice(FlowBag(bag, None).read(), sweeps))
    for count in (sweeps, 10 * sweeps):
        with create_bag(folder / f"raw-{count}") as raw, create_bag(folder / f"flow-{count}") as annotated:
            raw.write_mount(0, np.eye(4))
            for number, (_, cloud, flow) in enumerate(islice(cycle(once + once[-2:0:-1]), count), 1):
                stamp_ns, pose = number * PERIOD_NS, flow.odom_from_lidar
                columns = {name: cloud.column(name).ravel() for name in "xyz"}
                raw.write_sweep(Cloud.from_columns(stamp_ns, "lidar", columns), pose)
                annotated.write_cloud("/flow/points", stamp_ns, replace(cloud, stamp_ns=stamp_ns, frame_id="lidar"))
                annotated.write_cloud(
                    "/flow/objects", stamp_ns, StampedObjects(stamp_ns, "lidar", flow.objects).cloud()
                )
                odometry = Odometry(pose, np.zeros(6), np.eye(6), np.eye(6))
                annotated.write_odometry(
                    "/flow/odometry", stamp_ns, StampedOdometry(stamp_ns, "odom", "lidar", odometry)
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bag", type=Path)
    parser.add_argument("--sweeps", type=int, default=100)
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        writer = multiprocessing.Process(target=write_bags, args=(args.bag, folder, args.sweeps))  # To stay small.
        writer.start()
        writer.join()
        verbs = (("map", "raw", "map.pcd"), ("export", "flow", "files"), ("predict --hindsight", "raw", "bag"))
        for verb, source, output in (*verbs, ("tracks", "raw", "tracks")):
            if not verb.startswith(args.only):
                continue
            short, long = (
                commands.run(*verb.split(), folder / f"{source}-{count}", "-o", folder / f"{count}-{output}")
                for count in (args.sweeps, 10 * args.sweeps)
            )
            print(
                f"{verb}: {short.cpu_s:.1f} and {long.cpu_s:.1f} s of CPU ({long.cpu_s / short.cpu_s:.1f} times), "
                f"{short.peak_mb:.0f} and {long.peak_mb:.0f} MB ({long.peak_mb / short.peak_mb:.2f} times)"
            )


if __name__ == "__main__":
    main()
