"""Compare the ground stage with Patchwork++ on real drives, and on Argoverse 2's official mask.

python benchmarks/ground.py BAG... [--av2 LOG]

Needs `pip install pypatchworkpp`. A jump is a sweep whose share of ground is over 0.15 from the median of the 41 around
it. Patchwork++ has its default settings, but is told the sensor's height and leaves out its use of intensity.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pypatchworkpp
from pyarrow.feather import read_table

from uniflow_core.common.arrays import Bool, Float32, Float64
from uniflow_core.io.cloud import Cloud
from uniflow_core.ops.se3 import invert, make_pose
from uniflow_core.preprocess.ground import GROUND_MARGIN_M, GroundPrior, GroundSurface, fit_ground, ground_mask
from uniflow_train.recordings import messages
from uniflow_train.recordings.reader import open_bag

JUMP, HALF_WINDOW = 0.15, 20
MIN_RANGE_M = 0.5
ROOF_M = 1.7
"""Where Patchwork++ is told that the sensor is, in a cloud whose origin is within `ON_ROAD_M` of the ground."""
ON_ROAD_M = 1.0


class Scan(NamedTuple):
    xyz: Float32
    odom_from_cloud: Float64


Segmenter = Callable[[Scan], Bool]


def afresh(first: Scan) -> Segmenter:
    return lambda scan: ground_mask(scan.xyz)


def with_prior(first: Scan) -> Segmenter:
    surface: GroundSurface | None = None
    pose = first.odom_from_cloud

    def segment(scan: Scan) -> Bool:
        nonlocal surface, pose
        prior = GroundPrior(surface, invert(pose) @ scan.odom_from_cloud) if surface else None
        surface, pose = fit_ground(scan.xyz, prior), scan.odom_from_cloud
        return surface.height_above(scan.xyz) < GROUND_MARGIN_M

    return segment


def patchwork(first: Scan) -> Segmenter:
    origin_m, parameters = fit_ground(first.xyz).origin_height_m(), pypatchworkpp.Parameters()
    parameters.sensor_height = origin_m if origin_m > ON_ROAD_M else ROOF_M
    parameters.enable_RNR = False
    shift = np.array([0, 0, origin_m - parameters.sensor_height], np.float32)
    estimator = pypatchworkpp.patchworkpp(parameters)

    def segment(scan: Scan) -> Bool:
        estimator.estimateGround(scan.xyz + shift)
        is_ground = np.zeros(len(scan.xyz), bool)
        is_ground[estimator.getGroundIndices()] = True
        return is_ground

    return segment


METHODS = {"ours": afresh, "with prior": with_prior, "Patchwork++": patchwork}


def scans(path: Path) -> Iterator[Scan]:
    """Read a bag of z-up clouds, whose /tf gives one pose before each, and whose mount does not turn them."""
    pose = np.eye(4)
    with open_bag(path) as bag:
        for topic, _, message in bag.read([bag.cloud_topic(None), *bag.topics_of(messages.TF)]):
            if bag.topics[topic].kind != messages.TF:
                xyz = Cloud.from_message(message).columns(*"xyz")
                yield Scan(xyz[np.linalg.norm(xyz, axis=1) > MIN_RANGE_M], pose)
            elif topic != messages.STATIC_TF_TOPIC:
                t, q = message.transforms[0].transform.translation, message.transforms[0].transform.rotation
                pose = make_pose((t.x, t.y, t.z), (q.x, q.y, q.z, q.w))


def jumps_and_time(segment: Segmenter, drive: list[Scan]) -> tuple[int, float]:
    """Return the number of jumps, and the median milliseconds a sweep."""
    shares, seconds = [], []
    for scan in drive:
        start = time.perf_counter()
        is_ground = segment(scan)
        seconds.append(time.perf_counter() - start)
        shares.append(is_ground.mean())
    usual = [np.median(shares[max(i - HALF_WINDOW, 0) : i + HALF_WINDOW + 1]) for i in range(len(shares))]
    return int((abs(np.subtract(shares, usual)) > JUMP).sum()), 1e3 * float(np.median(seconds))


def agreement(log: Path) -> Iterator[str]:
    sweep = read_table(min(log.glob("sensors/lidar/*.feather")))
    scan = Scan(np.stack([sweep[axis].to_numpy() for axis in "xyz"], axis=1).astype(np.float32), np.eye(4))
    truth = read_table(log / "flow_labels.feather")["is_ground_0"].to_numpy()
    yield f"\n{'Argoverse 2':18}{'agreement':>11}{'recall':>11}{'precision':>11}"
    for name in ("ours", "Patchwork++"):
        found = METHODS[name](scan)(scan)
        yield f"{name:18}{(found == truth).mean():11.3f}{found[truth].mean():11.3f}{truth[found].mean():11.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bags", type=Path, nargs="+", help="each is named after the folder that holds it")
    parser.add_argument("--av2", type=Path, help="a log with the flow_labels.feather of its first sweep")
    options = parser.parse_args()

    lines = [f"{'jumps, median ms':18}" + "".join(f"{name:>14}" for name in METHODS)]
    for path in options.bags:
        drive = list(scans(path))
        figures = [jumps_and_time(method(drive[0]), drive) for method in METHODS.values()]
        lines.append(f"{path.resolve().parent.name:18}" + "".join(f"{jumps:7}{ms:7.1f}" for jumps, ms in figures))
    lines += agreement(options.av2) if options.av2 else []
    print(*lines, sep="\n")  # All at the end, as Patchwork++ prints a line whenever it starts.


if __name__ == "__main__":
    main()
