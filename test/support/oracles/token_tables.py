"""Print what nuScenes' or TruckScenes' devkit reads in a dataset, as JSON. It runs in the devkits' environment."""

import importlib
import json
import sys

import numpy as np
from pyquaternion import Quaternion

package, root, version = sys.argv[1:]
kit = importlib.import_module(package)
clouds, geometry, splits = (
    importlib.import_module(f"{package}.utils.{name}") for name in ("data_classes", "geometry_utils", "splits")
)
tables = getattr(kit, {"nuscenes": "NuScenes", "truckscenes": "TruckScenes"}[package])(version, root, verbose=False)


def matrix(table, token):
    row = tables.get(table, token)
    return geometry.transform_matrix(row["translation"], Quaternion(row["rotation"]))


def keyframe(sample):
    scans = {}
    for channel, token in sample["data"].items():
        row = tables.get("sample_data", token)
        path, boxes, _ = tables.get_sample_data(token)
        cloud = clouds.LidarPointCloud.from_file(path)
        mount = matrix("calibrated_sensor", row["calibrated_sensor_token"])
        cloud.transform(mount)
        scans[channel] = {
            "stamp_us": row["timestamp"],
            "points": cloud.points.T.tolist(),
            "times_us": np.ravel(getattr(cloud, "timestamps", [])).tolist(),
            "pose": matrix("ego_pose", row["ego_pose_token"]).tolist(),
            "corners": [(mount[:3, :3] @ box.corners() + mount[:3, 3:]).T.tolist() for box in boxes],
            "velocities": [tables.box_velocity(box.token).tolist() for box in boxes],
        }
    return scans


json.dump(
    {"keyframes": [keyframe(sample) for sample in tables.sample], "splits": splits.create_splits_scenes()}, sys.stdout
)
