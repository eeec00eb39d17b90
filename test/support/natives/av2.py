import numpy as np
import pyarrow as pa
from pyarrow import feather

from natives.drive import ExactDrive, lidar, pose_of, wxyz
from uniflow_train.stores.categories import Category

LASER_OF_BEAM = np.random.default_rng(0).permutation(32)


def make_drive(sweeps=4):
    return ExactDrive([lidar(pose_of((1.35, 0, 1.9))), lidar(pose_of((1.35, 0, 1.78)), first_azimuth=3.0)], sweeps)


def _pose_columns(pose):
    return dict(zip(("qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m"), [*wxyz(pose), *pose[:3, 3]], strict=True))


def write(root, drive, split="train", name="log-0"):
    log, poses, boxes = root / "sensor" / split / name, [], []
    (log / "sensors/lidar").mkdir(parents=True)
    (log / "calibration").mkdir()
    for sweep in map(drive.sweep, range(drive.sweeps)):
        points = dict(zip("xyz", sweep.xyz.astype(np.float16).T.copy(), strict=True)) | {
            "intensity": (255 * sweep.intensity).astype(np.uint8),
            "laser_number": (LASER_OF_BEAM[sweep.beam_id] + 32 * sweep.sensor_id).astype(np.uint8),
            "offset_ns": (1e9 * sweep.point_time_s).astype(np.int32),
        }
        feather.write_feather(pa.table(points), log / f"sensors/lidar/{sweep.stamp_ns}.feather")
        poses.append({"timestamp_ns": sweep.stamp_ns} | _pose_columns(sweep.world_from_frame))
        each = sweep.boxes
        for pose, size, kind, track in zip(each.frame_from_box, each.size_m, each.category, each.track_id, strict=True):
            row = {"timestamp_ns": sweep.stamp_ns, "track_uuid": f"track-{track}", "category": Category(kind).name}
            row |= dict(zip(("length_m", "width_m", "height_m"), size, strict=True)) | _pose_columns(pose)
            boxes.append(row | {"num_interior_pts": int((sweep.labels.track_id == track).sum())})
    # The lower sensor hangs upside down.
    up, down = drive.rig[0].base_from_lidar, drive.rig[1].base_from_lidar @ pose_of((0, 0, 0), roll=180)
    mounts = [{"sensor_name": "down_lidar"} | _pose_columns(down), {"sensor_name": "up_lidar"} | _pose_columns(up)]
    tables = {"city_SE3_egovehicle": poses, "calibration/egovehicle_SE3_sensor": mounts}
    for file, rows in (tables if split == "test" else tables | {"annotations": boxes}).items():
        feather.write_feather(pa.Table.from_pylist(rows), log / f"{file}.feather")
    return log
