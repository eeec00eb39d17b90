"""A store's scene as the bag that its vehicle might have recorded."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from uniflow_core.common.arrays import Float32
from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.flow_fields import annotate
from uniflow_core.ops.se3 import make_pose
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.progress import progress
from uniflow_train.recordings import writer
from uniflow_train.recordings.messages import STATIC_TF_TOPIC, TF_TOPIC, TRUTH_TOPIC, transform_message
from uniflow_train.recordings.recording import Event, Recording, Transforms
from uniflow_train.stores.store import Scene, find_scenes
from uniflow_train.stores.variation import Variation


def export_bag(source: Path, output: Path, truth: bool = False, force: bool = False) -> int:
    """Write /points, /tf and /tf_static, and with `truth` each labelled sweep's velocities. Return how many sweeps."""
    if source.is_dir():
        examples = find_scenes(source)
        raise UniflowError(f"{source} is a folder: give one scene{f', such as {examples[0]}' if examples else ''}")
    with Scene(source) as scene:
        if truth and not scene.labelled():
            raise UniflowError(f"{source} has no labels: leave out --truth")
        with writer.staged_bag(output, force) as bag:
            for event in progress(
                as_recording(scene, range(len(scene)), Variation()).events, "Exporting", 2 * len(scene) + 1
            ):
                if isinstance(event, Transforms):
                    bag.write_transforms(*event)
                elif isinstance(event, ReceivedCloud):
                    bag.write_cloud("/points", event.time_ns, event.cloud)
                    if truth and scene.is_labelled(index := scene.stamps_ns.index(event.time_ns)):
                        flow = scene.true_flow(index, scene.xyz(index))
                        bag.write_cloud(TRUTH_TOPIC, event.time_ns, annotate(event.cloud, flow))
        return len(scene)


def as_recording(scene: Scene, indices: range, variation: Variation) -> Recording:
    """Return some sweeps, with the points that a variation keeps of them."""
    return Recording(["/points"], len(indices), [], _events(scene, indices, variation), [])


def _events(scene: Scene, indices: range, variation: Variation) -> Iterator[Event]:
    # The cloud keeps the vehicle's axes, as it may join several sensors, and moves to where the first one is.
    mounts = None if scene.is_foreign else scene.column(0, "lidar_center")
    sensor_m = np.zeros(3, np.float32) if mounts is None else mounts[0, :3, 3].astype(np.float32)
    mount = transform_message(
        writer.BASE_FRAME, writer.LIDAR_FRAME, scene.stamps_ns[0], make_pose(sensor_m, (0, 0, 0, 1))
    )
    yield Transforms(STATIC_TF_TOPIC, scene.stamps_ns[0], mount)
    # RViz works in float32, which resolves only half a metre at UTM's coordinates.
    odom_from_world = make_pose(-scene.pose(0)[:3, 3], (0, 0, 0, 1))
    for index in indices:
        stamp_ns = scene.stamps_ns[index]
        pose = transform_message("odom", writer.BASE_FRAME, stamp_ns, odom_from_world @ scene.pose(index))
        yield Transforms(TF_TOPIC, stamp_ns, pose)
        yield ReceivedCloud(_cloud(scene, index, scene.xyz(index) - sensor_m, variation), 0, stamp_ns)


def _cloud(scene: Scene, index: int, xyz: Float32, variation: Variation) -> Cloud:
    """Point times are left out: the points are deskewed already, and a consumer would do it again."""
    optional = {
        "intensity": (scene.intensity(index), "<f4"),
        "ring": (scene.beam_id(index), "<u2"),
        "lidar_id": (scene.column(index, "lidar_id"), "u1"),
    }
    columns = dict(zip("xyz", xyz.T, strict=True))
    columns |= {name: values.astype(kind) for name, (values, kind) in optional.items() if values is not None}
    rows = variation.rows(scene, index, len(xyz))
    return Cloud.from_columns(
        scene.stamps_ns[index], writer.LIDAR_FRAME, {name: each[rows] for name, each in columns.items()}
    )
