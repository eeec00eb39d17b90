"""A store's scene as the bag that its vehicle might have recorded."""

from pathlib import Path

import numpy as np

from uniflow_core.common.arrays import Float32
from uniflow_core.common.errors import UniflowError
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.flow_fields import annotate
from uniflow_core.ops.se3 import make_pose
from uniflow_train.progress import progress
from uniflow_train.recordings import writer
from uniflow_train.recordings.messages import TRUTH_TOPIC
from uniflow_train.stores.store import Scene, find_scenes


def export_bag(source: Path, output: Path, truth: bool = False, force: bool = False) -> int:
    """Write /points, /tf and /tf_static, and with `truth` each labelled sweep's velocities. Return how many sweeps."""
    if source.is_dir():
        examples = find_scenes(source)
        raise UniflowError(f"{source} is a folder: give one scene{f', such as {examples[0]}' if examples else ''}")
    with Scene(source) as scene:
        if truth and not scene.labelled():
            raise UniflowError(f"{source} has no labels: leave out --truth")
        # The cloud keeps the vehicle's axes, as it may join several sensors, and moves to where the first one is.
        mounts = None if scene.is_foreign else scene.column(0, "lidar_center")
        sensor_m = np.zeros(3, np.float32) if mounts is None else mounts[0, :3, 3].astype(np.float32)
        # RViz works in float32, which resolves only half a metre at UTM's coordinates.
        odom_from_world = make_pose(-scene.pose(0)[:3, 3], (0, 0, 0, 1))
        with writer.staged_bag(output, force) as bag:
            bag.write_mount(scene.stamps_ns[0], make_pose(sensor_m, (0, 0, 0, 1)))
            for index in progress(range(len(scene)), "Exporting", len(scene)):
                xyz = scene.xyz(index)
                cloud = _cloud(scene, index, xyz - sensor_m)
                bag.write_sweep(cloud, odom_from_world @ scene.pose(index))
                if truth and scene.is_labelled(index):
                    bag.write_cloud(TRUTH_TOPIC, cloud.stamp_ns, annotate(cloud, scene.true_flow(index, xyz)))
        return len(scene)


def _cloud(scene: Scene, index: int, xyz: Float32) -> Cloud:
    """Point times are left out: the points are deskewed already, and a consumer would do it again."""
    optional = {
        "intensity": (scene.intensity(index), "<f4"),
        "ring": (scene.beam_id(index), "<u2"),
        "lidar_id": (scene.column(index, "lidar_id"), "u1"),
    }
    columns = dict(zip("xyz", xyz.T, strict=True))
    columns |= {name: values.astype(kind) for name, (values, kind) in optional.items() if values is not None}
    return Cloud.from_columns(scene.stamps_ns[index], writer.LIDAR_FRAME, columns)
