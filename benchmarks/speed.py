"""Time `FlowEstimator.step`, tracking included, beside KISS-ICP and Patchwork++ on the same sweeps.

python benchmarks/speed.py BAG... [--sweeps N] [--rounds N] [--model M]

Each BAG has one cloud topic, and TF from `odom`. Needs `pip install pypatchworkpp`. The methods take turns, each on
every core that it can use. Every round does the same work, so each sweep counts with its least time, which is the one
that other programs disturbed least. KISS-ICP has 1 m voxels and does not deskew. Run it once beforehand, or the peak
memory will be the compiler's.

A made-up street is then timed as it is and with 300 walkers, and an open square with 900 small movers, which fill the
model's limit of 512 objects.

Each method has a process of its own: KISS-ICP's first instance, which would be ours, limits the threads of all others.
"""

import argparse
import gc
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pypatchworkpp
from kiss_icp.config import load_config
from kiss_icp.kiss_icp import KissICP

import uniflow_core
from uniflow_core import Sweep
from uniflow_core.health.trial_scene import STREET, Box, scan
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_train.recordings.reader import open_bag

REFERENCE = "KISS-ICP"
CROWD_SWEEPS = 12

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


def crowd(count: int, size_m: tuple[float, float, float], lanes_m: list[float], length_m: float) -> list[Box]:
    """Return movers that walk both ways along x, in lanes, and never touch."""
    rng = np.random.default_rng(0)
    speeds_m_s = rng.uniform(1, 1.8, len(lanes_m)) * (-1) ** np.arange(len(lanes_m))
    rows = -(-count // len(lanes_m))
    places = (divmod(number, len(lanes_m)) for number in range(count))
    return [
        (length_m * ((row + rng.uniform(0, 0.3)) / rows - 0.5), lanes_m[lane], size_m, speeds_m_s[lane])
        for row, lane in places
    ]


FREE_LANES_M = [y for y in np.arange(-12, 12.1, 1.2) if all(abs(y - box[1]) > 1.3 for box in STREET) and abs(y) > 1]
SCENES = {
    "a street": STREET,
    "300 walkers": [*STREET, *crowd(300, (0.4, 0.5, 1.7), FREE_LANES_M, 90)],
    "512 objects": crowd(900, (0.3, 0.3, 0.7), [*range(-29, 30, 2)], 60),
}


@cache
def made_up(scene: str) -> list[Sweep]:
    """Return sweeps of about 120,000 points from a sensor that stands."""
    rng = np.random.default_rng(0)
    clouds = (scan(SCENES[scene], number / 10, rng, 2000) for number in range(CROWD_SWEEPS))
    return [Sweep(xyz, number * 10**8, np.eye(4)) for number, xyz in enumerate(clouds)]


@cache
def _estimator(model: str | None) -> "uniflow_core.FlowEstimator":
    estimator = uniflow_core.FlowEstimator(model, "cpu", ego_motion="auto")
    gc.freeze()  # As the node does.
    return estimator


def ours(model: str | None, has_poses: bool) -> Series:
    estimator = _estimator(model)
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


class Round(NamedTuple):
    times_ms: np.ndarray
    """Of each sweep but the first, which has nothing to be compared with."""
    peak_mb: float


def play(start: Callable[[], Series], bag: Path, sweeps: int) -> Round:
    seconds = []
    for call in map(start(), islice(read(bag), sweeps)):
        before = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - before)
    return Round(1e3 * np.array(seconds[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def play_scene(model: str | None, scene: str) -> tuple[np.ndarray, int]:
    """Return each sweep's milliseconds once the tracks have begun, and the objects at the end."""
    calls = list(map(ours(model, True), made_up(scene)))
    seconds = []
    for call in calls:
        before = time.perf_counter()
        flow = call()
        seconds.append(time.perf_counter() - before)
    return 1e3 * np.array(seconds[3:]), len(flow.objects)


def report_scenes(rounds: dict[str, list[tuple[np.ndarray, int]]], first_bag_ms: float) -> None:
    print(f"\n{'':18}median, ms  over the street's  over the first bag's  objects")
    medians = {scene: np.median(np.min([times_ms for times_ms, _ in own], 0)) for scene, own in rounds.items()}
    for scene, median in medians.items():
        ratios = f"{median / medians['a street']:19.2f}{median / first_bag_ms:22.2f}"
        print(f"{scene:18}{median:10.1f}{ratios}{rounds[scene][0][1]:9}")


def report(rounds: dict[str, list[Round]]) -> None:
    best = {name: np.min([each.times_ms for each in own], 0) for name, own in rounds.items()}
    print(f"{'':18}median, ms  over {REFERENCE}'s  p99, ms  over the median  after sweep 5  slowest sweep  peak, MB")
    for name, times_ms in best.items():
        median, p99 = np.percentile(times_ms, (50, 99))
        ratio, peak_mb = median / np.median(best[REFERENCE]), rounds[name][-1].peak_mb
        figures = f"{median:10.1f}{ratio:17.2f}{p99:9.1f}{p99 / median:17.2f}"
        settled = np.percentile(times_ms[4:], 99) / median
        print(f"{name:18}{figures}{settled:15.2f}{times_ms.argmax() + 2:15}{peak_mb:10.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bags", type=Path, nargs="+")
    parser.add_argument("--sweeps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--model")
    options = parser.parse_args()

    methods = {
        REFERENCE: kiss_icp,
        "Patchwork++": patchwork,
        "ours, with poses": partial(ours, options.model, True),
        "ours, without": partial(ours, options.model, False),
    }
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in methods}
        with_poses_ms = []
        for bag in options.bags:
            rounds: dict[str, list[Round]] = {name: [] for name in methods}
            for name in [*methods] * options.rounds:
                rounds[name].append(processes[name].submit(play, methods[name], bag, options.sweeps).result())
            print(f"\n{bag}")
            report(rounds)
            with_poses_ms.append(np.median(np.min([each.times_ms for each in rounds["ours, with poses"]], 0)))
        scenes: dict[str, list[tuple[np.ndarray, int]]] = {scene: [] for scene in SCENES}
        for scene in [*SCENES] * options.rounds:
            scenes[scene].append(processes["ours, with poses"].submit(play_scene, options.model, scene).result())
        report_scenes(scenes, with_poses_ms[0])


if __name__ == "__main__":
    main()
