"""Time the paper's networks on each back end, on the last five sweeps of a bag with the ground removed.

python benchmarks/networks.py BAG [--networks N...] [--backends B...] [--device D] [--rounds N] [--growth N]

A run includes voxels and neighbour tables. The weights are random, which changes neither time nor memory.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

from stages import matrix_product_gmac_s, read
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.models.paper.common import Clouds, PaperConfig
from uniflow_core.models.paper.model import make_clouds
from uniflow_core.models.registry import ARCHITECTURES
from uniflow_core.ops.se3 import invert, rotation_to_z, transform
from uniflow_core.ops.sparse.backends import resolve_backend
from uniflow_core.ops.sparse.conv import SparseConv, freeze
from uniflow_core.ops.sparse.voxels import voxelise
from uniflow_core.preprocess.prepared import InputSpec, LevelCloud, prepare_sweep
from uniflow_train.recordings import messages

NETWORKS = {
    "ssf": ("ssf", {}),
    "flow4d": ("flow4d", {}),
    "flow4d-xl": ("flow4d", {"width": 48}),
    "deltaflow": ("deltaflow", {}),
}


def sample(bag: Path, config: PaperConfig) -> Clouds:
    """Return the network's input for the bag's last sweeps."""
    transforms, frames = TransformBuffer(), []
    for raw in reversed(read(bag, transforms, 1)[-config.frames :]):
        cloud = Cloud.from_message(messages.decode(raw, messages.CLOUD))
        pose = transforms.lookup(Settings().odom_frame, cloud.frame_id, cloud.stamp_ns)
        level = rotation_to_z(pose[2, :3])
        xyz = transform(level, cloud.columns("x", "y", "z"))
        frames.append(
            prepare_sweep(LevelCloud.of(xyz, cloud.stamp_ns), pose @ invert(level), InputSpec(100, downsample=False))
        )
    return make_clouds(frames, config)


def tiled(clouds: Clouds, config: PaperConfig, tiles: int) -> tuple[Clouds, PaperConfig]:
    """Lay copies of the scene side by side in a longer grid, so that the voxels multiply with the points."""
    grid = config.grid
    step_m = np.array([grid.upper_m[0] - grid.lower_m[0], 0, 0], np.float32)
    inside = [cloud[voxelise(cloud, grid).rows] for cloud in clouds]
    grid = grid.model_copy(update={"upper_m": tuple((grid.upper_m + (tiles - 1) * step_m).tolist())})
    copies = [np.vstack([cloud + tile * step_m for tile in range(tiles)]) for cloud in inside]
    return copies, config.model_copy(update={"grid": grid})


def prepare(network: torch.nn.Module, backend: str, options: argparse.Namespace) -> None:
    """Move a network to the device, and freeze it for a back end."""
    device = torch.device(options.device)
    freeze(network.to(device), resolve_backend(backend, device), getattr(torch, options.precision))


def timed(network: torch.nn.Module, clouds: Clouds) -> float:
    """Return the seconds of one run."""
    start = time.perf_counter()
    network([clouds])[0].flow_m.cpu()
    return time.perf_counter() - start


def measure(name: str, clouds: Clouds, config: PaperConfig, backend: str, options: argparse.Namespace) -> list[float]:
    """Return the median seconds, the process's peak MB before and after, and the convolutions' GMAC."""
    network, pairs = ARCHITECTURES[name].network(config), []
    sizes = {layer: layer.weight[0].numel() for layer in network.modules() if isinstance(layer, SparseConv)}
    prepare(network, backend, options)
    with torch.inference_mode():
        network([[cloud[:100] for cloud in clouds]])
        idle_mb = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
        seconds = [timed(network, clouds) for _ in range(1 + options.rounds)]
        peak_mb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        for layer in sizes:
            layer.register_forward_pre_hook(lambda own, given: pairs.append(sizes[own] * (given[1].reads >= 0).sum()))
        network([clouds])
    return [np.median(seconds[1:]), idle_mb, peak_mb, sum(pairs) / 1e9]


def growth(name: str, clouds: Clouds, config: PaperConfig, backend: str, options: argparse.Namespace) -> float:
    """Return how many times as long the multiplied scene takes. The two alternate, as a machine's speed drifts."""
    runs, ratios = [], []
    for tiles in (1, options.growth):
        copies, wider = tiled(clouds, config, tiles)
        network = ARCHITECTURES[name].network(wider)
        prepare(network, backend, options)
        runs.append((network, copies, options.growth // tiles))
    with torch.inference_mode():
        for _ in range(1 + options.rounds):
            small_s, large_s = (np.mean([timed(network, own) for _ in range(times)]) for network, own, times in runs)
            ratios.append(large_s / small_s)
    return np.median(ratios[1:])


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a process of its own, for its own peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bag", type=Path, help="one cloud topic, and up to 30 s of odometry")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--backends", nargs="+", default=["numba", "torch", "spconv"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--growth", type=int, help="also run a scene this many times as large, on the first back end")
    options = parser.parse_args()

    print(f"{options.device}, {numba.get_num_threads()} threads, matrix product {matrix_product_gmac_s():.0f} GMAC/s")
    print("network    back end    points   GMAC      ms  / first  idle MB  peak MB")
    for label in options.networks:
        name, shape = NETWORKS[label]
        config = ARCHITECTURES[name].config(**shape)
        clouds, config = tiled(sample(options.bag, config), config, 1)
        first_s = 0.0
        for backend in options.backends:
            seconds, idle_mb, peak_mb, gmac = alone(measure, name, clouds, config, backend, options)
            first_s = first_s or seconds
            print(f"{label:11}{backend:8}{sum(map(len, clouds)):10,}{gmac:7.1f}{1e3 * seconds:8.0f}", end="")
            print(f"{seconds / first_s:9.2f}{idle_mb:9.0f}{peak_mb:9.0f}", flush=True)
        if options.growth:
            backend, once = options.backends[0], argparse.Namespace(**vars(options) | {"rounds": 1})
            _, idle_mb, peak_mb, _ = alone(measure, name, *tiled(clouds, config, options.growth), backend, once)
            ratio = alone(growth, name, clouds, config, backend, options)
            print(f"  x {options.growth} points: x {ratio:.1f} time, idle {idle_mb:.0f} MB, peak {peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
