"""The whole path on a simulated drive."""

from pathlib import Path

import numpy as np

from uniflow_core.clouds import FLOAT32, Cloud, Field
from uniflow_core.poses import invert, transform
from uniflow_core.settings import Settings
from uniflow_train.bags.messages import STATIC_TF_TOPIC, TF_TOPIC, transform_message
from uniflow_train.bags.predict import Report, predict
from uniflow_train.bags.writer import create_bag
from uniflow_train.output import staged
from uniflow_train.progress import progress
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.layout import Place
from uniflow_train.view import view

DRIVE, FLOW, PICTURE, ANIMATION = CONTENTS = ("drive", "flow", "flow.png", "flow.gif")

_SEED = 2_000_000  # Far from the seeds that the shipped model was trained and validated on.
_OPTIONS = DriveOptions(sweeps=20, place=Place.TOWN, beams=64, height_m=1.9, rate_hz=10, grade=0.0, compensated=True)
_FIELDS = tuple(Field(name, 4 * i, FLOAT32) for i, name in enumerate(("x", "y", "z", "intensity")))


def demo(output: Path, force: bool = False) -> Report:
    """Write a simulated bag, that bag annotated, a picture and an animation into a folder."""
    with staged(output, force, CONTENTS) as draft:
        draft.mkdir()
        record_drive(Drive(_SEED, _OPTIONS), draft / DRIVE)
        report = predict(draft / DRIVE, draft / FLOW, Settings())
        view(draft / FLOW, draft / PICTURE, sweep=5)
        view(draft / FLOW, draft / ANIMATION)
    return report


def record_drive(drive: Drive, path: Path) -> None:
    """Write a drive as a robot would record it: /points in the frame `lidar`, /tf and /tf_static."""
    base_from_lidar = drive.rig[0].base_from_lidar
    with create_bag(path) as bag:
        for index, sweep in enumerate(progress(drive, "Simulating", drive.sweeps)):
            stamp_ns, count = sweep.stamp_ns, len(sweep.xyz)
            if index == 0:
                mount = transform_message("base_link", "lidar", stamp_ns, base_from_lidar)
                bag.write_transforms(STATIC_TF_TOPIC, stamp_ns, mount)
            bag.write_transforms(
                TF_TOPIC, stamp_ns, transform_message("odom", "base_link", stamp_ns, sweep.world_from_frame)
            )
            points = np.empty((count, 4), "<f4")
            points[:, :3], points[:, 3] = transform(invert(base_from_lidar), sweep.xyz), sweep.intensity
            cloud = Cloud(stamp_ns, "lidar", 1, count, _FIELDS, 16, 16 * count, points.reshape(-1).view(np.uint8))
            bag.write_cloud("/points", stamp_ns, cloud)
