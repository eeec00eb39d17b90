import json

import numpy as np

from natives.drive import ExactDrive, lidar, pose_of, wxyz
from uniflow_train.stores.categories import Category

NAMES = ("front_wide_lidar", "rear_wide_lidar", "left_lidar", "right_lidar")
CLASSES = {
    Category.REGULAR_VEHICLE: "car",
    Category.PEDESTRIAN: "pedestrian",
    Category.TRUCK: "truck",
    Category.BICYCLIST: "bicyclist",
}


def make_drive(sweeps=4):
    places = ((1.8, 0, 0), (0.3, 0, 180), (1, 0.6, 90), (1, -0.6, -90))
    return ExactDrive([lidar(pose_of((x, y, 2), 0, 1, yaw), 40, 130, 0.95, -1.9) for x, y, yaw in places], sweeps)


def _named(values, names="xyz"):
    return dict(zip(names, map(float, values), strict=True))


def _pose(pose):
    return {"translation": _named(pose[:3, 3]), "rotation": _named(wxyz(pose), "wxyz")}


def write(root, drive, split="train", name="sequence-0", payload="road"):
    """Without a split, write the first release. Intensity is each point's row in the drive's sweep."""
    folder, frames = root / (split or "") / name, []
    for index in range(drive.sweeps):
        sweep, clouds = drive.sweep(index), {}
        for sensor, lidar_name in enumerate(NAMES):
            kinds = {"point_cloud_compensated_path": True, "point_cloud_raw_path": False}
            clouds[lidar_name] = {}
            for key, compensated in (kinds if split else {"point_cloud_path": True}).items():
                rows, xyz = drive.rays(index, sensor, compensated)
                clouds[lidar_name][key] = path = f"{key}/{lidar_name}_{index}.npz"
                (folder / key).mkdir(parents=True, exist_ok=True)
                np.savez(
                    folder / path,
                    xyz=xyz.astype(np.float32),
                    reflectivity=rows[:, None].astype(np.float32),
                    line_index=50 - sweep.beam_id[rows, None],
                    time_offset_ns=(1e9 * sweep.point_time_s[rows, None]).astype(np.uint32),
                    semantic_labels=np.full((1, 1), payload, object),
                )
        each = sweep.boxes
        boxes = [
            {"id": f"id-{track}", "class": CLASSES[kind], "dimensions": _named(size), "pose": _pose(pose)}
            for pose, size, kind, track in zip(
                each.frame_from_box, each.size_m, each.category, each.track_id, strict=True
            )
        ]
        # As in the real data: a box that is carried along with the vehicle, on something that cannot move.
        boxes.append(
            {"id": "pole", "class": "pole_trunk", "dimensions": _named((4, 4, 4)), "pose": _pose(pose_of((9, 0, 0)))}
        )
        for box in boxes:
            box["linear_velocity"] = _named((178, 0, 0))
        frame = {"timestamp_ns": sweep.stamp_ns, "ego_pose": _pose(sweep.world_from_frame), "point_cloud": clouds}
        frames.append(frame | {"boxes": [] if split == "test" else boxes})
    mounts = {name: _pose(each.base_from_lidar) for name, each in zip(NAMES, drive.rig, strict=True)}
    metadata = {"sensors": {"lidars": NAMES[::-1]}, "vehicle_to_lidar_extrinsics": mounts}
    (folder / "sequence.json").write_text(json.dumps({"metadata": metadata, "frames": frames}))
    return folder
