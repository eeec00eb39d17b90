"""Inputs and readers for the tests. Bags are read with rosbags alone, not with the product's reader."""

import os
import subprocess
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from typer.testing import CliRunner

from uniflow_core import Sweep
from uniflow_core.ops.se3 import invert, transform
from uniflow_train.cli import app
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("UNIFLOW_TEST_DATA", ROOT.parent / "shared" / "data"))
CASES = ("av2", "dgp", "kitti", "kitti-16-beams")
_TYPES = ("", "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")


def run(*arguments, cwd=None):
    command = [sys.executable, "-m", "uniflow_train", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=600)


def call(*arguments):
    """Spare a command seconds of imports. Tests of standard error need `run`: pytest takes warnings and logs here."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_bag(path):
    """Return (topic, time, bytes, message) for every message."""
    with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
        return [(c.topic, time, raw, reader.deserialize(raw, c.msgtype)) for c, time, raw in reader.messages()]


def clouds_in(path, topic="/flow/points"):
    return [message for name, _, _, message in read_bag(path) if name == topic]


def points_of(message):
    """Return an unpadded cloud's points as a structured array."""
    order = ">" if message.is_bigendian else "<"
    layout = {
        "names": [field.name for field in message.fields],
        "formats": [order + _TYPES[field.datatype] for field in message.fields],
        "offsets": [field.offset for field in message.fields],
        "itemsize": message.point_step,
    }
    return np.frombuffer(message.data, np.dtype(layout))


def velocities_of(message):
    points = points_of(message)
    return np.stack([points[name] for name in ("flow_vx", "flow_vy", "flow_vz")], axis=1)


def header(stamp_ns, frame_id):
    return SimpleNamespace(stamp=SimpleNamespace(sec=stamp_ns // 10**9, nanosec=stamp_ns % 10**9), frame_id=frame_id)


def cloud_message(points, height=1, padding=0, stamp_ns=0, frame_id="lidar"):
    """Wrap a structured array as a PointCloud2, with `padding` bytes after each row."""
    fields = [
        SimpleNamespace(name=name, offset=offset, datatype=_TYPES.index(dtype.str[1:]), count=1)
        for name, (dtype, offset) in points.dtype.fields.items()
    ]
    rows = np.pad(np.frombuffer(points.tobytes(), np.uint8).reshape(height, -1), ((0, 0), (0, padding)))
    return SimpleNamespace(
        header=header(stamp_ns, frame_id),
        height=height,
        width=len(points) // height,
        fields=fields,
        is_bigendian=points.dtype[0].byteorder == ">",
        point_step=points.itemsize,
        row_step=rows.shape[1],
        data=rows.tobytes(),
        is_dense=True,
    )


def tf_message(parent, child, stamp_ns, translation=(0, 0, 0), quaternion=(0, 0, 0, 1)):
    pose = SimpleNamespace(
        translation=SimpleNamespace(**dict(zip("xyz", translation, strict=True))),
        rotation=SimpleNamespace(**dict(zip("xyzw", quaternion, strict=True))),
    )
    item = SimpleNamespace(header=header(stamp_ns, parent), child_frame_id=child, transform=pose)
    return SimpleNamespace(transforms=[item])


def town_drive(sweeps=5, seed=3_000_001, rate_hz=10):
    options = DriveOptions(
        sweeps, Place.TOWN, beams=32, height_m=1.8, rate_hz=rate_hz, grade=0.0, compensated=True, rain=0
    )
    return Drive(seed, options)


@cache
def town_sweeps(seed=3_000_001, rate_hz=10):
    """Return four simulated sweeps in the sensor's frame, and each one's true velocities in the same axes."""
    drive = town_drive(5, seed, rate_hz)
    sources, mount = list(drive), drive.rig[0].base_from_lidar
    sweeps, truths = [], []
    for this, following in pairwise(sources):
        sweeps.append(Sweep(transform(invert(mount), this.xyz), this.stamp_ns, this.world_from_frame @ mount, mount))
        moved = transform(
            invert(this.world_from_frame) @ following.world_from_frame, this.xyz + this.labels.total_flow_m
        )
        truths.append((moved - this.xyz) @ mount[:3, :3] / drive.interval_s)
    return sweeps, truths


class Bomb:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def read_scene(path):
    """Return a scene's attributes, and each sweep's datasets with its name as `key`, read with h5py alone."""
    import h5py

    with h5py.File(path) as file:
        sweeps = [
            {"key": int(key)} | {name: file[key][name][()] for name in file[key]} for key in sorted(file, key=int)
        ]
        return dict(file.attrs), sweeps


def converted(source, root, store, **options):
    """Convert in this process, which spares each test a worker's start, and read the first scene."""
    from uniflow_train.datasets import convert

    with mock.patch(
        "uniflow_train.stores.filling.in_workers", lambda function, items, _: (function(item) for item in items)
    ):
        warnings = []
        convert.convert(source, root, store, convert.Options(**options), warnings.append)
    assert not warnings, warnings
    return read_scene(min(store.glob("*.h5")))[1]


def residual_flow(sweep):
    """Return a stored sweep's flow without ego motion, in its own axes."""
    back = np.linalg.inv(sweep["ego_motion"].astype(float))
    return (sweep["lidar"] + sweep["flow"].astype(float)) @ back[:3, :3].T + back[:3, 3] - sweep["lidar"]


def samples_of(stores, shape, augmentation=None, **mixture):
    """Return the samples that training would draw for a network of this shape."""
    from uniflow_train.training.mixture import Mixture, Samples
    from uniflow_train.training.objectives.objective import objective_for

    return Samples(Mixture(stores, **mixture), objective_for(shape), augmentation)
