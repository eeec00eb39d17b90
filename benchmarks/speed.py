"""Time `FlowEstimator.step`, tracking included, beside KISS-ICP and Patchwork++ on the same sweeps.

python benchmarks/speed.py BAG... [--sweeps N] [--rounds N] [--model M]

Each BAG has one cloud topic, and TF from `odom`. Needs `pip install pypatchworkpp`. The methods take turns, each on
every core that it can use, and each one's round with the best median counts. KISS-ICP has 1 m voxels and does not
deskew. Run it once beforehand, or the peak memory will be the compiler's.
"""

import argparse
import gc
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numba
import numpy as np
import pypatchworkpp
from kiss_icp.config import load_config
from kiss_icp.kiss_icp import KissICP

from uniflow_core import FlowEstimator, Sweep
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_train.bags.reader import open_bag

REFERENCE = "KISS-ICP"

Series = Callable[[Sweep], Callable[[], object]]
"""Puts the next sweep into the form that a method takes, and returns the call that is timed."""


def read(path: Path) -> Iterator[Sweep]:
    transforms = TransformBuffer()
    with open_bag(path) as bag:
        topic = bag.cloud_topic(None)
        for record in bag.read({topic, *bag.transform_topics(topic)}):
            if record.topic != topic:
                transforms.add(record.message, record.topic == "/tf_static")
                continue
            cloud = Cloud.from_message(record.message)
            pose = transforms.lookup("odom", cloud.frame_id, cloud.stamp_ns)
            has_base = transforms.joins("base_link", cloud.frame_id)
            mount = transforms.lookup("base_link", cloud.frame_id, cloud.stamp_ns) if has_base else None
            yield Sweep(cloud.columns("x", "y", "z"), cloud.stamp_ns, pose, mount)


def ours(estimator: FlowEstimator, has_poses: bool) -> Series:
    estimator.reset()
    return lambda sweep: partial(estimator.step, sweep if has_poses else replace(sweep, odom_from_lidar=None))


def kiss_icp() -> Series:
    config = load_config(None)
    config.data.deskew, config.mapping.voxel_size = False, 1.0
    odometry = KissICP(config)
    return lambda sweep: partial(odometry.register_frame, sweep.xyz.astype(np.float64), np.empty(0))


def patchwork() -> Series:
    parameters = pypatchworkpp.Parameters()
    parameters.enable_RNR = False  # That needs intensities.
    segmenter = pypatchworkpp.patchworkpp(parameters)
    return lambda sweep: partial(segmenter.estimateGround, sweep.xyz)


def times_ms(series: Series, sweeps: list[Sweep]) -> np.ndarray:
    """Return each sweep's time but the first's, which has nothing to be compared with."""
    seconds = []
    for call in map(series, sweeps):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1e3 * np.array(seconds[1:])


def peak_memory_mb(estimator: FlowEstimator, bags: list[Path], sweeps: int) -> float:
    """Play the bags a sweep at a time, with poses and without. Nothing else may have run in the process."""
    for bag in bags:
        for has_poses in (True, False):
            for call in map(ours(estimator, has_poses), islice(read(bag), sweeps)):
                call()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bags", type=Path, nargs="+")
    parser.add_argument("--sweeps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--model")
    options = parser.parse_args()

    estimator = FlowEstimator(options.model, "cpu", ego_motion="auto")
    peak_mb = peak_memory_mb(estimator, options.bags, options.sweeps)
    print(f"{numba.get_num_threads()} threads ({numba.threading_layer()}), peak memory {peak_mb:.0f} MB")
    methods = {
        REFERENCE: kiss_icp,
        "Patchwork++": patchwork,
        "ours, with poses": partial(ours, estimator, True),
        "ours, without": partial(ours, estimator, False),
    }
    gc.freeze()  # As the node does.
    for bag in options.bags:
        sweeps = list(islice(read(bag), options.sweeps))
        rounds = [{name: times_ms(start(), sweeps) for name, start in methods.items()} for _ in range(options.rounds)]
        best = {name: min((each[name] for each in rounds), key=np.median) for name in methods}
        print(f"\n{bag}: {len(sweeps)} sweeps of {np.mean([len(sweep.xyz) for sweep in sweeps]):,.0f} points")
        print(f"{'':18}median, ms  over {REFERENCE}'s  p99, ms  over the median")
        for name, spent_ms in best.items():
            median, p99 = np.percentile(spent_ms, (50, 99))
            print(f"{name:18}{median:10.1f}{median / np.median(best[REFERENCE]):17.2f}{p99:9.1f}{p99 / median:17.2f}")


if __name__ == "__main__":
    main()
