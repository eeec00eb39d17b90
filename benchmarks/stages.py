"""Time each stage of a sweep, from message bytes to message bytes, beside a float32 matrix product.

python benchmarks/stages.py BAG [--model M] [--device D] [--backend B] [--ego-motion E] [--rounds N] [--copies N]
"""

import argparse
import gc
import resource
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numba
import numpy as np

from uniflow_core.common.devices import has_torch
from uniflow_core.common.settings import Settings
from uniflow_core.ego_motion.icp import IcpSource
from uniflow_core.ego_motion.odometry import OdometrySource
from uniflow_core.health.self_check import SelfCheck
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.models.lite import focus, measurement, model, proposal
from uniflow_core.pipeline import frontend, pipeline
from uniflow_core.stream import flow_stream
from uniflow_core.stream.records import ReceivedCloud
from uniflow_core.tracking.body import Body
from uniflow_core.tracking.tracker import Tracker
from uniflow_train.recordings import messages
from uniflow_train.recordings.reader import open_bag

REFERENCE_GMAC_S = 70
STAGES = {
    "decode": [(messages, "decode"), (Cloud, "columns")],
    "transforms and deskewing": [(TransformBuffer, "lookup"), (frontend, "deskew")],
    "the ground's fit": [(frontend, "fit_ground_at")],
    "downsampling and range images": [(frontend, "prepare_sweep")],
    "ICP, or refining the odometry": [(IcpSource, "correct"), (OdometrySource, "correct")],
    "focus": [(focus, name) for name in ("_survey", "_by_tile", "_sector", "_crop", "_uncrop")],
    "history and cells": [(model, "flatten_window"), (model, "make_pillars")],
    "U-Net": [(proposal.Proposer, "__call__")],
    "objects and registration": [(model, "find_objects"), (measurement.Measurer, "__call__")],
    "tracking": [(Tracker, "forecast"), (Tracker, "update"), (Body, "find")],
    "back to points, self-check": [(pipeline, "point_flow"), (SelfCheck, "judge")],
    "encode": [(flow_stream, "annotate"), (messages, "encode")],
}


def matrix_product_gmac_s() -> float:
    """Return the better of NumPy's and PyTorch's rates, on every core."""
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    operands, seconds = [matrix], []
    if has_torch():
        import torch  # Only now, so that it does not count in the peak memory.

        operands.append(torch.from_numpy(matrix))
    for operand in operands:
        for _ in range(6):
            start = time.perf_counter()
            operand @ operand
            seconds.append(time.perf_counter() - start)
    return 2048**3 / min(seconds) / 1e9


def timed(function: Callable[..., Any], stage: str, spent: dict[str, float]) -> Callable[..., Any]:
    def wrapper(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        spent[stage] += time.perf_counter() - start
        return result

    return wrapper


def read(path: Path, transforms: TransformBuffer, copies: int) -> list[bytes]:
    """Store the bag's transforms, and return its clouds' bytes, with jittered copies of each point on request."""
    clouds, rng = [], np.random.default_rng(0)
    with open_bag(path) as bag:
        for record in bag.read([bag.cloud_topic(None), *bag.topics_of(messages.TF)]):
            if record.kind == messages.TF:
                transforms.add(record.message, is_static=record.topic == messages.STATIC_TF_TOPIC)
                continue
            cloud = Cloud.from_message(record.message)
            if copies > 1:
                cloud = replace(cloud, height=cloud.height * copies, data=np.tile(cloud.data, copies))
                for axis in "xyz":
                    cloud.column(axis)[:] += rng.normal(0, 0.01, (cloud.height, cloud.width))
            clouds.append(bytes(messages.encode(messages.cloud_message(cloud), messages.CLOUD)))
    return clouds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bag", type=Path, help="one cloud topic, and up to 30 s of odometry")
    parser.add_argument("--model", default="", help="the stages inside the network are the shipped model's")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--ego-motion", default="auto")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--copies", type=int, default=1, help="multiply the points")
    options = parser.parse_args()

    names = ("model", "device", "backend", "ego_motion")
    flow = flow_stream.FlowStream(Settings.checked(**{name: getattr(options, name) for name in names}))
    clouds = read(options.bag, flow.transforms, options.copies)
    spent: dict[str, float] = defaultdict(float)
    for stage, places in STAGES.items():
        for owner, name in places:
            setattr(owner, name, timed(getattr(owner, name), stage, spent))
    rows = []
    gc.freeze()  # As the node does.
    for index in [*range(len(clouds))] * options.rounds:
        spent.clear()
        start = time.perf_counter()
        cloud = Cloud.from_message(messages.decode(clouds[index], messages.CLOUD))
        flow.put(ReceivedCloud(cloud, 0, 0))
        if not index:  # The stream forgets the odometry when time goes back.
            read(options.bag, flow.transforms, 1)
        (posed,) = flow.ready(0)
        for (annotated,) in flow.process(posed):
            messages.encode(messages.cloud_message(annotated.cloud), messages.CLOUD)
        total = time.perf_counter() - start
        if index:  # The first sweep has nothing to be compared with.
            rows.append([*(spent[stage] for stage in STAGES), total - sum(spent.values()), total])
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    rate, (device, backend, *_) = matrix_product_gmac_s(), flow.pipeline.runtime

    print(f"{len(cloud):,} points, {len(rows)} sweeps, {device} ({backend}),", end=" ")
    print(f"{numba.get_num_threads()} threads, matrix product {rate:.0f} GMAC/s, peak memory {peak_mb:.0f} MB")
    print(f"{'ms':30} median     p99  median at {REFERENCE_GMAC_S} GMAC/s")
    for stage, column in zip([*STAGES, "other", "total"], 1e3 * np.array(rows).T, strict=True):
        median = np.median(column)
        print(f"{stage:30}{median:7.1f}{np.percentile(column, 99):8.1f}{median * rate / REFERENCE_GMAC_S:8.1f}")


if __name__ == "__main__":
    main()
