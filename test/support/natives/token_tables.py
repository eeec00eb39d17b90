"""nuScenes and TruckScenes, complete enough for their devkits. Intensity is each point's row in the drive's sweep."""

import json
from collections import defaultdict
from itertools import pairwise

import numpy as np
from PIL import Image
from pypcd4 import Encoding, PointCloud

from natives.drive import ExactDrive, lidar, pose_of, wxyz
from uniflow_train.stores.categories import Category

NUSCENES_KEYFRAMES = (2, 11, 22)  # Real ones are 9 to 11 sweeps apart.
TRUCK_KEYFRAMES = (0, 5, 10)
TRUCK_LIDARS = ("LIDAR_LEFT", "LIDAR_RIGHT", "LIDAR_TOP_FRONT")
_NAMES = {
    Category.REGULAR_VEHICLE: "vehicle.car",
    Category.PEDESTRIAN: "human.pedestrian.adult",
    Category.TRUCK: "vehicle.truck",
    Category.BICYCLIST: "vehicle.bicycle",
}
_TABLES = (
    "attribute calibrated_sensor category ego_motion_cabin ego_motion_chassis ego_pose instance log map sample "
    "sample_annotation sample_data scene sensor visibility"
)


def nuscenes_drive():
    return ExactDrive([lidar(pose_of((0.94, 0, 1.84), 1.4, 0.3, -90))], 25, 20, straight=True)


def truck_drive():
    mounts = (pose_of((5, 1.3, 2.2), 0, 2, 50), pose_of((5, -1.3, 2.2), 1, 2, -50), pose_of((5.2, 0, 3.2), 0, 25, 0))
    return ExactDrive([lidar(mount) for mount in mounts], 12, 10, straight=True)


class _Tables:
    def __init__(self, root, drive):
        self.root, self.drive, self.rows = root, drive, {name: [] for name in _TABLES.split()}
        self.start_us, self.chains = drive.sweep(0).stamp_ns // 1000, defaultdict(list)
        self.categories = {kind: self.add("category", name=name, description="") for kind, name in _NAMES.items()}

    def add(self, table, chain=None, **row):
        row["token"] = f"{table}-{len(self.rows[table])}"
        self.rows[table].append(row)
        if chain:
            row.update(prev="", next="")
            self.chains[table, chain].append(row)
        return row["token"]

    def placed(self, table, pose, **row):
        return self.add(table, translation=pose[:3, 3].tolist(), rotation=wxyz(pose), **row)

    def sensor(self, channel, mount):
        token = self.add("sensor", channel=channel, modality=channel.split("_")[0].lower())
        return self.placed("calibrated_sensor", mount, sensor_token=token, camera_intrinsic=[])

    def scene(self, name, keyframes, annotated):
        """Return the samples' tokens by sweep."""
        log = self.add("log", logfile=name, location="boston-seaport")
        scene, samples, instances = self.add("scene", name=name, description="", log_token=log), {}, {}
        for index in keyframes:
            sweep = self.drive.sweep(index)
            samples[index] = self.add("sample", name, scene_token=scene, timestamp=sweep.stamp_ns // 1000)
            each = sweep.boxes
            for pose, size, kind, track in zip(
                each.frame_from_box, each.size_m, each.category, each.track_id, strict=True
            ):
                if annotated:
                    if track not in instances:
                        instances[track] = self.add("instance", category_token=self.categories[kind])
                    row = {"sample_token": samples[index], "instance_token": instances[track], "attribute_tokens": []}
                    row |= {"size": size[[1, 0, 2]].tolist(), "chain": instances[track]}
                    self.placed("sample_annotation", sweep.world_from_frame @ pose, **row)
        self.rows["scene"][-1].update(first_sample_token=samples[keyframes[0]], last_sample_token=samples[index])
        return samples

    def scan(self, samples, index, channel, calibration, suffix, delay_s=0.0):
        """List a file, and return its path. Between keyframes it belongs to the next sample."""
        time_s = index / self.drive.rate_hz + delay_s
        stamp_us, is_key = self.start_us + round(1e6 * time_s), index in samples
        sample = samples[min((key for key in samples if key >= index), default=max(samples))]
        path = f"{'samples' if is_key else 'sweeps'}/{channel}/{sample}_{stamp_us}{suffix}"
        pose = self.placed("ego_pose", self.drive.poses(time_s)[0], timestamp=stamp_us)
        links = {"sample_token": sample, "ego_pose_token": pose, "calibrated_sensor_token": calibration}
        chain = (samples[min(samples)], channel)
        self.add("sample_data", chain, timestamp=stamp_us, filename=path, is_key_frame=is_key, **links)
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path

    def save(self, version):
        for chain in self.chains.values():
            for first, second in pairwise(chain):
                first["next"], second["prev"] = second["token"], first["token"]
        self.add("map", filename="map.png", log_tokens=[row["token"] for row in self.rows["log"]])
        Image.new("L", (2, 2)).save(self.root / "map.png")
        (self.root / version).mkdir()
        for name, rows in self.rows.items():  # Real tables are in no useful order.
            (self.root / version / f"{name}.json").write_text(json.dumps(rows[::-1]))
        return self.root / version


def write_nuscenes(root, drive, names=("scene-0001",), version="v1.0-trainval"):
    tables = _Tables(root, drive)
    calibration = tables.sensor("LIDAR_TOP", drive.rig[0].base_from_lidar)
    for name in names:
        samples = tables.scene(name, NUSCENES_KEYFRAMES, "test" not in version)
        for index in range(drive.sweeps):
            rows, xyz = drive.rays(index, 0, compensated=True)
            bonnet = (0.5, 1.9, -0.6, -1, 0)
            points = np.vstack([np.column_stack([xyz, rows, drive.sweep(index).beam_id]), bonnet])
            points.astype("<f4").tofile(tables.scan(samples, index, "LIDAR_TOP", calibration, ".pcd.bin"))
    return tables.save(version)


def write_truckscenes(root, drive, names=("scene-0123abcd-1",), version="v1.2-mini"):
    """The clouds are raw. Each sensor has its own stamps and PCD encoding, and a radar adds poses between them."""
    tables = _Tables(root, drive)
    lidars = [tables.sensor(name, each.base_from_lidar) for name, each in zip(TRUCK_LIDARS, drive.rig, strict=True)]
    radar = tables.sensor("RADAR_LEFT_FRONT", np.eye(4))
    fields, types = ("x", "y", "z", "intensity", "timestamp"), (np.float32,) * 4 + (np.uint64,)
    encodings = (Encoding.BINARY_COMPRESSED, Encoding.BINARY, Encoding.BINARY)
    for name in names:
        samples = tables.scene(name, TRUCK_KEYFRAMES, "test" not in version)
        for index in range(drive.sweeps):
            sweep = drive.sweep(index)
            for sensor, channel in enumerate(TRUCK_LIDARS):
                rows, xyz = drive.rays(index, sensor)
                times_us = sweep.stamp_ns // 1000 + np.rint(1e6 * sweep.point_time_s[rows]).astype(np.uint64)
                path = tables.scan(samples, index, channel, lidars[sensor], ".pcd", 0.02 * sensor)
                PointCloud.from_points([*xyz.T, rows, times_us], fields, types).save(path, encodings[sensor])
            for part in (0.6, 0.8):
                tables.scan(samples, index + part, "RADAR_LEFT_FRONT", radar, ".pcd")
    return tables.save(version)
