"""Recordings of odd robots, made from the real cases and from simulated drives, and their scores."""

import importlib
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from helpers import DATA, cloud_message, clouds_in, read_bag, velocities_of
from uniflow_core import Sweep
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud, stamp_ns
from uniflow_core.io.tf_buffer import TransformBuffer
from uniflow_core.ops.se3 import invert, pose_of, transform, twist_of
from uniflow_train.recordings.messages import transform_message
from uniflow_train.recordings.writer import create_bag
from uniflow_train.results.predict import predict
from uniflow_train.stores.categories import groups_of


def layout(step, order="<", xyz="f4", **others):
    size = int(xyz[1])
    fields = {name: (xyz, size * i) for i, name in enumerate("xyz")} | others
    formats, offsets = zip(*((order + kind, offset) for kind, offset in fields.values()), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": step})


class Driver(NamedTuple):
    dtype: np.dtype
    height: int = 1
    missing: float | None = None
    time: tuple[str, float, bool] | None = None
    """Its field, units per second, and whether it is absolute."""
    padding: int = 0

    def cloud(self, xyz, stamp, seconds, frame_id="lidar"):
        """Return a cloud with missing returns among the points, and the rows that hold those points."""
        count = len(xyz) if self.missing is None else -(-len(xyz) * 5 // 4 // self.height) * self.height
        points, rows = np.zeros(count, self.dtype), np.arange(len(xyz)) * count // len(xyz)
        for axis, name in enumerate("xyz"):
            points[name] = self.missing or 0
            points[name][rows] = xyz[:, axis]
        if self.time:
            name, per_second, is_absolute = self.time
            points[name][rows] = (np.float64(seconds) + is_absolute * stamp / 1e9) * per_second
        return Cloud.from_message(cloud_message(points, self.height, self.padding, stamp, frame_id)), rows


_INTENSITY = {"intensity": ("f4", 12)}
_HESAI = layout(26, **_INTENSITY, ring=("u2", 16), timestamp=("f8", 18))
_AUTOWARE = {"intensity": ("u1", 12), "return_type": ("u1", 13), "channel": ("u2", 14)}
DRIVERS = {
    "velodyne": Driver(layout(22, **_INTENSITY, ring=("u2", 16), time=("f4", 18)), 1800, np.nan, ("time", 1, False)),
    "ouster": Driver(
        layout(48, intensity=("f4", 16), t=("u4", 20), ring=("u2", 26), range=("u4", 32)), 64, np.nan, ("t", 1e9, False)
    ),
    "hesai": Driver(_HESAI, 1, 0.0, ("timestamp", 1, True)),
    "livox": Driver(
        layout(26, **_INTENSITY, tag=("u1", 16), line=("u1", 17), timestamp=("f8", 18)),
        1,
        0.0,
        ("timestamp", 1e9, True),
    ),
    "robosense": Driver(layout(16, **_INTENSITY), 32, np.nan),
    "robosense-xyzirt": Driver(_HESAI, 32, np.nan, ("timestamp", 1, True)),
    "autoware": Driver(layout(16, **_AUTOWARE)),
    "autoware-long": Driver(
        layout(32, **_AUTOWARE, azimuth=("f4", 16), time_stamp=("u4", 28)), time=("time_stamp", 1e9, False)
    ),
    "gazebo": Driver(layout(32, intensity=("f4", 16), ring=("u2", 24)), 16, np.inf),
    "carla": Driver(layout(24, CosAngle=("f4", 12), ObjIdx=("u4", 16), ObjTag=("u4", 20))),
    "isaac": Driver(layout(12)),
    "big-endian": Driver(layout(16, ">", t=("u4", 12)), 8, np.nan, ("t", 1e6, False), padding=6),
    "float64": Driver(layout(25, xyz="f8", intensity=("u1", 24))),
}


class Shot(NamedTuple):
    """One sweep of one sensor."""

    xyz: np.ndarray
    stamp_ns: int
    odom_from_base: np.ndarray
    base_from_lidar: np.ndarray
    seconds: np.ndarray | None = None
    sensor: str = "lidar"

    def remounted(self, lidar_from_new, sensor="lidar"):
        xyz = transform(invert(lidar_from_new), np.ascontiguousarray(self.xyz))
        return self._replace(xyz=xyz, base_from_lidar=self.base_from_lidar @ lidar_from_new, sensor=sensor)

    @property
    def topic(self):
        return "/points" if self.sensor == "lidar" else f"/{self.sensor}/points"


def case_shots(name):
    tree, clouds = TransformBuffer(), []
    for topic, _, _, message in read_bag(DATA / "cases" / name / "bag"):
        clouds.append(Cloud.from_message(message)) if topic == "/points" else tree.add(message, topic == "/tf_static")
    base = "base_link" if tree.joins("base_link", "lidar") else "lidar"
    return [
        Shot(
            c.columns(*"xyz"),
            c.stamp_ns,
            tree.lookup("odom", base, c.stamp_ns),
            tree.lookup(base, c.frame_id, c.stamp_ns),
        )
        for c in clouds
    ]


def drive_shots(drive, indices=None, sensor="lidar"):
    """Return a one-sensor drive's shots, and their true velocities and classes by stamp."""
    shots, truths, mount = [], {}, drive.rig[0].base_from_lidar
    for index in range(drive.sweeps - 1) if indices is None else indices:
        sweep = drive.sweep(index)
        seconds = None if drive.compensated else sweep.point_time_s
        shots.append(
            Shot(sweep.xyz, sweep.stamp_ns, sweep.world_from_frame, np.eye(4), seconds).remounted(mount, sensor)
        )
        velocity = drive.velocities(index, sweep) @ mount[:3, :3]
        truths[sweep.stamp_ns] = velocity, groups_of(sweep.labels.category), np.hypot(*sweep.xyz[:, :2].T) < 35
    return shots, truths


def records(shots, odometry=True, mounts=True, driver=None):
    """Yield (topic, time, cloud or TFMessage), as a robot would publish them."""
    seen = set()
    for shot in shots:
        if mounts and shot.sensor not in seen:
            seen.add(shot.sensor)
            yield "/tf_static", shot.stamp_ns, transform_message("base_link", shot.sensor, 0, shot.base_from_lidar)
        if odometry:
            yield "/tf", shot.stamp_ns, transform_message("odom", "base_link", shot.stamp_ns, shot.odom_from_base)
        own = driver or (DRIVERS["isaac"] if shot.seconds is None else DRIVERS["autoware-long"])
        seconds = np.linspace(0, 0.1, len(shot.xyz)) if shot.seconds is None else shot.seconds
        yield shot.topic, shot.stamp_ns, own.cloud(shot.xyz, shot.stamp_ns, seconds, shot.sensor)[0]


def write_bag(path, items):
    with create_bag(path) as bag:
        for topic, time_ns, message in items:
            (bag.write_cloud if isinstance(message, Cloud) else bag.write_transforms)(topic, time_ns, message)
    return path


def estimate(folder, items, topics=None, hindsight=False, **settings):
    """Run `predict` on some records, and return its report and its bag."""
    number = len(list(folder.iterdir()))
    source, output = write_bag(folder / f"in{number}", items), folder / f"out{number}"
    return predict(source, output, Settings.checked(**settings), topics, hindsight=hindsight), output


def velocities_in(bag, topic="/flow/points"):
    return {stamp_ns(cloud.header.stamp): velocities_of(cloud).astype(np.float32) for cloud in clouds_in(bag, topic)}


def tool(name):
    """Import one of the tools that come with the recordings."""
    if (folder := str(DATA.parent / "tools")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)


def packed_sweeps(name):
    """Return one of the long real drives."""
    sweeps, mount = tool("unpack_drives").read(name)
    return [Sweep(s.xyz, s.stamp, s.pose if mount is None else s.pose @ mount, mount) for s in sweeps]


def score_case(name, velocities):
    """Score velocities by stamp with the scorer that comes with the recordings."""
    return tool("score_bag").score(DATA / "cases" / name, velocities)


def score_drive(*results):
    """Score (bag, topic, truths) as the real cases are: after the first sweep, within 35 m and off the ground."""
    parts = []
    for bag, topic, truths in results:
        for message in clouds_in(bag, topic)[1:]:
            cloud = Cloud.from_message(message)
            truth, group, is_near = truths[cloud.stamp_ns]
            scored = is_near & (cloud.columns("flow_state")[:, 0] != 1)
            parts.append((truth[scored], np.nan_to_num(velocities_of(message)[scored]), group[scored]))
    truth, guess, group = map(np.concatenate, zip(*parts, strict=True))
    speed, error = np.linalg.norm(truth, axis=1), np.linalg.norm(guess - truth, axis=1)
    moving, cell = speed >= 0.5, group.astype(int) * 1000 + (speed // 0.4).astype(int)
    cells = (moving & (cell == each) for each in np.unique(cell[moving]))
    return {
        "moving_error": np.mean([error[own].mean() / speed[own].mean() for own in cells if own.sum() >= 30]),
        "static_cm": 10 * error[~moving].mean(),
        "false_moving": (np.linalg.norm(guess[~moving], axis=1) >= 0.5).mean(),
    }


def two_sensors(drive, late):
    """Return the shots and truths of a 20 Hz drive seen by two 10 Hz sensors, the second perhaps 50 ms late."""
    (unit,), results = drive.rig, []
    for name, side, first in (("left", 0.7, 0), ("right", -0.7, late)):
        mount = unit.base_from_lidar.copy()
        mount[1, 3] = side
        drive.rig = [replace(unit, base_from_lidar=mount, shutter=2.0)]
        results.append(drive_shots(drive, range(first, first + drive.sweeps - 2, 2), name))
    drive.rig = [unit]
    return sorted(results[0][0] + results[1][0], key=lambda shot: shot.stamp_ns), [truths for _, truths in results]


def ticked(sweeps, mount, ticks_s, is_snapshot, start_deg=180, spin=1, field_deg=360):
    """Cut a labelled 10 Hz drive as a simulator would scan it: each tick, on from where the last one ended.

    Return each tick's shot, and for its points the numbers of their sweeps and their rows there. In a snapshot, as in
    CARLA, movers stand where they are at the stamp. Otherwise each is where the beam met it.
    """
    ends = np.cumsum(ticks_s) * 10  # In turns.
    ends, parts = ends[ends <= len(sweeps)], []
    progress = [(spin * np.degrees(np.arctan2(s.xyz[:, 1], s.xyz[:, 0])) - start_deg) % 360 / field_deg for s in sweeps]
    for start, end in zip([0, *ends], ends, strict=False):
        before = min(int(end), len(sweeps) - 2)
        step = twist_of(invert(sweeps[before].pose) @ sweeps[before + 1].pose)
        pose, points, origins = sweeps[before].pose @ pose_of(step * (end - before)), [], []
        for number in range(int(start), int(np.ceil(end))):
            sweep, own = sweeps[number], progress[number]
            rows = np.flatnonzero((start - number <= own) & (own < min(end - number, 1)))
            xyz = sweep.xyz[rows]
            if is_snapshot and sweep.labels:
                xyz = xyz + sweep.labels["velocity"][rows] * (end - number - own[rows, None]) / 10
            points.append(transform(invert(pose @ mount) @ sweep.pose @ mount, xyz.astype(np.float32)))
            origins.append(np.column_stack([np.full(len(rows), number), rows]))
        parts.append((Shot(np.vstack(points), sweeps[0].stamp + round(end * 1e8), pose, mount), np.vstack(origins)))
    return parts
