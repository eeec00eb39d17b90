"""A store's sweeps, prepared as the pipeline prepares a sensor's."""

from collections.abc import Sequence

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.ops.se3 import make_pose, transform
from uniflow_core.preprocess.ground import fit_ground
from uniflow_core.preprocess.prepared import InputSpec, LevelCloud, LidarPart, PreparedSweep, prepare_sweep
from uniflow_core.preprocess.world_frame import is_far_from_base
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation


def read_window(
    scene: Scene, indices: Sequence[int], spec: InputSpec, variation: Variation
) -> tuple[list[PreparedSweep], Array]:
    """Prepare some sweeps, the labelled one first. Return them, of which some may be empty, and that one's kept rows.

    Labels point forward in time, and models look back. So they are given ascending sweeps whose time runs backwards,
    and their "previous" sweep is the next one.
    """
    labelled = indices[0]
    sweeps = []
    rows = {}
    for index in indices:
        xyz = scene.xyz(index)
        rows[index] = variation.rows(scene, index, len(xyz))
        pose = variation.pose(scene, index, labelled) @ variation.turn.T
        turned = variation.jitter(transform(variation.turn, xyz.take(rows[index], 0)))
        ground = fit_ground(turned).sunk(*variation.dip_m) if variation.dip_m else None
        cloud = LevelCloud.of(turned, -scene.stamps_ns[index])
        if spec.visibility and not variation.merges_lidars:
            parts = _lidar_parts(scene, index, rows[index], variation.turn) or cloud.parts
            viewpoints_m = np.array([part.level_from_lidar[:3, 3] for part in parts])
            foot = make_pose(viewpoints_m[0] * (1, 1, 0), (0, 0, 0, 1))  # A mast is far from the base only in height.
            if is_far_from_base(foot):  # The scene was labelled from clouds in a world frame.
                viewpoints_m[:] = 0
            cloud = cloud._replace(parts=parts, viewpoints_m=viewpoints_m)
        sweeps.append(prepare_sweep(cloud, pose, spec, ground))
    return sweeps, rows[labelled]


def _lidar_parts(scene: Scene, index: int, rows: Array, turn: Float64) -> tuple[LidarPart, ...]:
    """Say where each LiDAR is, if the store knows. Points that are not in their LiDARs' order count as the first's."""
    mounts, lidar_id = scene.column(index, "lidar_center"), scene.column(index, "lidar_id")
    if mounts is None:
        return ()
    mounts = turn @ np.reshape(mounts, (-1, 4, 4))
    sizes = [len(rows)]
    if lidar_id is not None and (lidar_id[:-1] <= lidar_id[1:]).all() and lidar_id.max(initial=0) < len(mounts):
        sizes = np.bincount(lidar_id[rows], minlength=1).tolist()
    return tuple(map(LidarPart, sizes, mounts))
