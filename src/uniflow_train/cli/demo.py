"""The whole path on a simulated drive."""

from pathlib import Path

import numpy as np

from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.ops.se3 import invert, transform
from uniflow_train.output import staged
from uniflow_train.progress import progress
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.writer import LIDAR_FRAME, create_bag
from uniflow_train.results.predict import predict
from uniflow_train.results.view import Selection, view
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.places import Place

DRIVE, FLOW, PICTURE, ANIMATION = CONTENTS = ("drive", "flow", "flow.png", "flow.gif")

_SEED = 2_000_000  # Far from the seeds that the shipped model was trained and validated on.
_OPTIONS = DriveOptions(
    sweeps=20, place=Place.TOWN, beams=64, height_m=1.9, rate_hz=10, grade=0.0, compensated=True, rain=0
)


def demo(output: Path, force: bool = False) -> Report:
    """Write a simulated bag, that bag annotated, a picture and an animation into a folder."""
    with staged(output, force, CONTENTS) as draft:
        draft.mkdir()
        record_drive(Drive(_SEED, _OPTIONS), draft / DRIVE)
        report = predict(draft / DRIVE, draft / FLOW, Settings())
        view(draft / FLOW, draft / PICTURE, Selection(sweep=5))
        view(draft / FLOW, draft / ANIMATION)
    return report


def record_drive(drive: Drive, path: Path) -> None:
    """Write a drive as a robot would record it: /points in the frame `lidar`, /tf and /tf_static."""
    base_from_lidar = drive.rig[0].base_from_lidar
    with create_bag(path) as bag:
        for index, sweep in enumerate(progress(drive, "Simulating", drive.sweeps)):
            if index == 0:
                bag.write_mount(sweep.stamp_ns, base_from_lidar)
            x, y, z = transform(invert(base_from_lidar), sweep.xyz).T
            columns = {"x": x, "y": y, "z": z, "intensity": np.asarray(sweep.intensity, np.float32)}
            bag.write_sweep(Cloud.from_columns(sweep.stamp_ns, LIDAR_FRAME, columns), sweep.world_from_frame)
