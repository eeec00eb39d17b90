"""The paper's networks on a stream of sweeps."""

import math

import numpy as np
import torch

from uniflow_core.common.arrays import Float64
from uniflow_core.models.flow_model import Forecast, Motion
from uniflow_core.models.paper.common import Clouds, PaperConfig, PaperNetwork
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.ops.sparse.voxels import Grid
from uniflow_core.preprocess.prepared import InputSpec, Window

_TRAVEL_M = 20.0  # How far beyond the grid a point may lie, and still be inside it some sweeps later.


class PaperModel:
    """Annotates the sweep before the newest. See `FlowModel`."""

    has_confidence = False

    def __init__(self, network: PaperNetwork, range_m: float) -> None:
        if range_m:
            network.config = network.config.model_copy(update={"grid": _resized(network.config, range_m)})
        config = network.config
        self.network = network
        self.has_classes = config.semantic_head
        corner_m = math.hypot(*np.abs([config.grid.lower_m, config.grid.upper_m]).max(axis=0)[:2])
        self.spec = InputSpec(
            range_m=corner_m + _TRAVEL_M,
            history=config.frames - 1,
            min_interval_ns=1_000_000,
            downsample=False,
            refine_odometry=False,
            ground_prior=False,
            is_late=True,
        )

    @torch.inference_mode()
    def estimate(self, window: Window, forecast: Forecast) -> Motion:
        """Divide the network's flow by the real interval, and turn it into the annotated sweep's axes."""
        newest, sweep = window[:2]
        (result,) = self.network([make_clouds(window, self.network.config)])
        turn = invert(sweep.odom_from_level) @ newest.odom_from_level * [1, 1, 1, 0]
        velocity = np.full((len(sweep.xyz), 3), np.nan, np.float32)
        rows, flow_m, likeliest = result.arrays()
        velocity[rows] = transform(turn * 1e9 / (newest.stamp_ns - sweep.stamp_ns), flow_m)
        if likeliest is None:
            return Motion(velocity)
        classes = np.zeros(len(sweep.xyz), np.uint8)
        classes[rows] = likeliest
        return Motion(velocity, classes)


def make_clouds(window: Window, config: PaperConfig) -> Clouds:
    """Move sweeps into the newest one's, with the origin where the network expects it. The oldest fills any lack."""
    lift: Float64 = np.eye(4)
    lift[2, 3] = window[0].ground.origin_height_m() - config.origin_height_m
    network_from_odom = lift @ invert(window[0].odom_from_level)
    clouds = [transform(network_from_odom @ sweep.odom_from_level, sweep.xyz) for sweep in window]
    return clouds + clouds[-1:] * (config.frames - len(clouds))


def _resized(config: PaperConfig, range_m: float) -> Grid:
    """Move each side to the range or just beyond it, by whole coarsest cells."""
    grid = config.grid

    def side_m(reach_m: float, axis: int) -> float:
        step_m = config.coarsest_cell * grid.voxel_m[axis]
        return reach_m + step_m * math.ceil((max(range_m, step_m) - reach_m) / step_m - 1e-6)

    lower_m = (-side_m(-grid.lower_m[0], 0), -side_m(-grid.lower_m[1], 1), grid.lower_m[2])
    upper_m = (side_m(grid.upper_m[0], 0), side_m(grid.upper_m[1], 1), grid.upper_m[2])
    return Grid(voxel_m=grid.voxel_m, lower_m=lower_m, upper_m=upper_m)
