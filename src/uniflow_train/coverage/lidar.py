"""The flow vectors of a store's labels, and of a recording that the node or `predict` annotated."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.common.types import State
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.ops.se3 import invert, rotation_to_z, transform
from uniflow_core.preprocess.ground import fit_ground
from uniflow_train.coverage.vectors import INTERVAL_S, Frame, Recipe
from uniflow_train.progress import progress
from uniflow_train.recordings.flow_bag import FlowBag
from uniflow_train.recordings.messages import TRUTH_TOPIC
from uniflow_train.recordings.reader import open_bag
from uniflow_train.stores.store import Scene, scene_paths

_SCENE_NS = 10 * 10**9  # A recording has no scenes, so parts of it stand in for them.
_CLEAR_TRAVEL_M = 5.0


def store_frames(store: Path, recipe: Recipe) -> Iterator[Frame]:
    """Yield each labelled sweep's valid points off the ground."""
    paths = scene_paths(store)
    is_labelled = False
    turn = _facing_forwards(paths)
    for path in progress(paths, f"Reading {store}"):
        with Scene(path) as scene:
            for index in scene.labelled():
                is_labelled = True
                xyz = scene.xyz(index)
                labels = scene.labels(index)
                rows = np.flatnonzero(labels.is_valid & ~scene.ground(index))
                velocities = scene.velocities(index, xyz, labels).take(rows, 0)
                yield Frame(scene.name, _rows(turn, xyz, rows, velocities, recipe))
    if not is_labelled:
        raise UniflowError(f"the store {store} has no labels: give a labelled split, or `export-bag` and `predict` it")


def _facing_forwards(paths: list[Path]) -> Float64:
    """Return the turn that puts x forward, judged by where the vehicle goes.

    The paper's code keeps nuScenes in axes whose y is.
    """
    travel_m = np.zeros(2)
    turn = np.eye(4)
    for path in paths:
        with Scene(path) as scene:
            if not scene.is_as_published:
                break
            travel_m += sum(invert(scene.next_from_this(index))[:2, 3] for index in range(len(scene) - 1))
        if np.linalg.norm(travel_m) > _CLEAR_TRAVEL_M or path == paths[-1]:
            if travel_m[1] > max(abs(travel_m[0]), 0.1):
                turn[:2, :2] = ((0, 1), (-1, 0))
            break
    return turn


def recording_frames(
    path: Path, recipe: Recipe, topic: str | None, warn: Callable[[str], None] | None = None
) -> Iterator[Frame]:
    """Yield each annotated cloud's estimated points off the ground, in the vehicle's frame where TF gives it."""
    with open_bag(path, warn) as opened:
        bag = FlowBag(opened, topic)
        first_ns = None
        if bag.topic == TRUTH_TOPIC:
            raise UniflowError(f"{path} has only an exported scene's labels: give its store, or `predict` on it first")
        for _, cloud, flow in progress(bag.read(), f"Reading {path}", bag.sweeps):
            first_ns = cloud.stamp_ns if first_ns is None else first_ns
            rows = np.flatnonzero(flow.states >= State.STATIC.value)
            vectors = _rows(_upright(bag.transforms, cloud), cloud.columns(*"xyz"), rows, flow.velocities[rows], recipe)
            yield Frame(str((cloud.stamp_ns - first_ns) // _SCENE_NS), vectors)


def _upright(transforms: TransformBuffer, cloud: Cloud) -> Float64:
    """Return the base's frame from the cloud's; without that, level it by the odometry; without that, leave it."""
    settings = Settings()
    for frame in (settings.base_frame, settings.odom_frame):
        if (pose := transforms.find(frame, cloud.frame_id, cloud.stamp_ns)) is not None:
            return pose if frame == settings.base_frame else rotation_to_z(pose[2, :3])
    return np.eye(4)


def _rows(vehicle_from_cloud: Float64, xyz: Float32, used: Array, velocities: Float32, recipe: Recipe) -> Float32:
    """Return the bag's rows for some of a cloud's points. Height is above the road, as origins differ."""
    places = transform(vehicle_from_cloud, xyz.take(used, 0))
    if recipe.height:
        places[:, 2] = fit_ground(transform(vehicle_from_cloud, xyz)).height_above(places)
    moves = transform(vehicle_from_cloud * [1, 1, 1, 0] * INTERVAL_S, velocities)
    axes = 2 + recipe.height
    return np.hstack([places[:, :axes], moves[:, :axes]]) / np.float32(recipe.half_width_m or 1)
