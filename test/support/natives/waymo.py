"""Both of Waymo's formats. The first is encoded by Google's protobuf library."""

import math
import zlib
from functools import cache

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, message_factory
from pyarrow import parquet
from scipy.spatial.transform import Rotation
from tensorboard.summary.writer.record_writer import RecordWriter

from natives.drive import UTM_M, ExactDrive, lidar, pose_of
from uniflow_train.stores.categories import Category

KINDS = {Category.REGULAR_VEHICLE: 1, Category.TRUCK: 1, Category.PEDESTRIAN: 2, Category.BICYCLIST: 4}
_SCHEMA = {
    "Frame": "1 context Context, 2 stamp int64, 3 pose Transform, 5 lasers* Laser, 6 labels* Label",
    "Context": "1 name string, 3 calibrations* Calibration",
    "Calibration": "1 name int32, 2 inclinations* double, 3 low double, 4 high double, 5 extrinsic Transform",
    "Transform": "1 values* double",
    "Laser": "1 name int32, 2 first Image, 3 second Image",
    "Image": "2 ranges bytes, 4 poses bytes, 5 flow bytes",
    "Matrix": "1 values* float, 2 shape Shape",
    "Shape": "1 sizes* int32",
    "Label": "1 box Box, 3 kind int32, 4 track string",
    "Box": "1 x double, 2 y double, 3 z double, 4 width double, 5 length double, 6 height double, 7 heading double",
}


def make_drive(sweeps=4, origin_m=UTM_M):
    """The boxes have only a heading, so the vehicle must not rock."""
    top = lidar(pose_of((1.43, 0, 2.184), 0.3, -0.2, 148), 64, 300)
    yaw = math.atan2(top.base_from_lidar[1, 0], top.base_from_lidar[0, 0])
    drive = ExactDrive([lidar(top.base_from_lidar, 64, 300, math.pi - yaw)], sweeps, origin_m=origin_m)
    drive._drive._rock_rad *= 0.25
    return drive


@cache
def _classes():
    file, field_type = descriptor_pb2.FileDescriptorProto(name="waymo_test"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, field, kind in map(str.split, fields.split(",")):
            added = message.field.add(name=field.rstrip("*"), number=int(number), label=3 if "*" in field else 1)
            if kind in _SCHEMA:
                added.type, added.type_name = field_type.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(field_type, f"TYPE_{kind.upper()}")
            if kind == "float":
                added.options.packed = True
    return message_factory.GetMessages([file])


def message(kind, **fields):
    return _classes()[kind](**fields)


def packed(image):
    matrix = message("Matrix", values=image.ravel().tolist(), shape={"sizes": image.shape})
    return zlib.compress(matrix.SerializeToString(), 1)


def _images(drive, index):
    """Return the ranges, pixel poses and flow. Intensity is each point's row in the drive's sweep."""
    top, sweep, (rows, rays) = drive.rig[0], drive.sweep(index), drive.rays(index, 0)
    shape = (len(top.elevations), top.columns)
    pixel = (shape[0] - 1 - sweep.beam_id, np.rint(sweep.point_time_s * drive.rate_hz * shape[1]).astype(int))
    ranges, flow = np.full((*shape, 4), -1, np.float32), np.full((*shape, 4), -1, np.float32)
    ranges[(*pixel, 0)], ranges[(*pixel, 1)] = np.linalg.norm(rays, axis=1), rows
    kinds = [KINDS.get(category, 0) for category in sweep.labels.category]
    flow[pixel] = np.column_stack([drive.flow_m(index, 1 / drive.rate_hz) * drive.rate_hz, kinds])
    poses = drive.poses((index + np.arange(shape[1]) / shape[1]) / drive.rate_hz)
    columns = np.hstack([Rotation.from_matrix(poses[:, :3, :3]).as_euler("ZYX")[:, ::-1], poses[:, :3, 3]])
    return ranges, np.tile(columns.astype(np.float32), (shape[0], 1, 1)), flow


def _boxes(sweep):
    each = sweep.boxes
    for pose, size, kind, track in zip(each.frame_from_box, each.size_m, each.category, each.track_id, strict=True):
        yield f"track-{track}", KINDS[kind], pose[:3, 3], size, math.atan2(pose[1, 0], pose[0, 0])


def write_v1(root, drive, split="training", name="123_000", with_flow=False, edit=lambda ranges, flow: None):
    top, path = drive.rig[0], root / split / f"segment-{name}_with_camera_labels.tfrecord"
    calibration = {"name": 1, "inclinations": top.elevations, "extrinsic": {"values": top.base_from_lidar.ravel()}}
    other = {"name": 2, "low": -1.5, "high": 0.5, "extrinsic": {"values": np.eye(4).ravel()}}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for index in range(drive.sweeps):
            sweep, (ranges, poses, flow) = drive.sweep(index), _images(drive, index)
            edit(ranges, flow)
            first = {"ranges": packed(ranges), "poses": packed(poses)} | ({"flow": packed(flow)} if with_flow else {})
            decoy, names = (
                {"ranges": packed(np.ones((2, 3, 4)))},
                ("x", "y", "z", "length", "width", "height", "heading"),
            )
            frame = _classes()["Frame"](
                context={"name": name, "calibrations": [other, calibration]},
                stamp=sweep.stamp_ns // 1000,
                pose={"values": sweep.world_from_frame.ravel()},
                lasers=[{"name": 2, "first": decoy}, {"name": 1, "first": first, "second": decoy}],
                labels=[
                    {"track": track, "kind": kind, "box": dict(zip(names, (*centre, *size, heading), strict=True))}
                    for track, kind, centre, size, heading in _boxes(sweep)
                ],
            )
            RecordWriter(file).write(frame.SerializeToString())
    return path


def write_v2(root, drive, split="training", name="123_000", order=1):
    """The inclinations are given only by their limits. An `order` of -1 reverses every table's rows."""

    def image(values):
        return {"range_image_return1.values": values.ravel(), "range_image_return1.shape": values.shape}

    top, tables = drive.rig[0], {key: [] for key in ("lidar", "lidar_pose", "vehicle_pose", "lidar_box")}
    half = np.diff(top.elevations).mean() / 2
    limits = {"beam_inclination.min": top.elevations[0] - half, "beam_inclination.max": top.elevations[-1] + half}
    tables["lidar_calibration"] = [
        {"key.laser_name": laser, "extrinsic.transform": mount.ravel(), "beam_inclination.values": None} | limits
        for laser, mount in ((2, np.eye(4)), (1, top.base_from_lidar))
    ]
    for index in range(drive.sweeps):
        sweep, (ranges, poses, _) = drive.sweep(index), _images(drive, index)
        key = {"key.frame_timestamp_micros": sweep.stamp_ns // 1000}
        tables["lidar"].append(key | {"key.laser_name": 1} | image(ranges))
        tables["lidar"].append(key | {"key.laser_name": 2} | image(np.ones((2, 3, 4), np.float32)))
        tables["lidar_pose"].append(key | {"key.laser_name": 1} | image(poses))
        tables["vehicle_pose"].append(key | {"world_from_vehicle.transform": sweep.world_from_frame.ravel()})
        for track, kind, centre, size, heading in _boxes(sweep):
            names = [f"box.{part}.{axis}" for part in ("center", "size") for axis in "xyz"]
            row = {"key.laser_object_id": track, "type": kind, "box.heading": heading}
            tables["lidar_box"].append(key | row | dict(zip(names, (*centre, *size), strict=True)))
    for component, rows in tables.items():
        prefix = "[" + component.title().replace("_", "").replace("Lidar", "LiDAR") + "Component]."
        table = pa.Table.from_pylist(rows[::order])
        table = table.rename_columns(
            [each if each.startswith("key.") else prefix + each for each in table.column_names]
        )
        (root / split / component).mkdir(parents=True, exist_ok=True)
        parquet.write_table(table, root / split / component / f"{name}.parquet", row_group_size=3)
    return root / split
