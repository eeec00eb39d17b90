"""The Waymo Open Dataset, as v2 Parquet or as v1 TFRecord."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from uniflow_core.common.errors import UniflowError
from uniflow_train.datasets.labeller import PADDED
from uniflow_train.datasets.readers import common, waymo_parquet, waymo_tfrecord
from uniflow_train.datasets.readers.waymo_frames import WaymoFrame, to_sweep
from uniflow_train.datasets.sources import Dataset, Paper, Pending, Request, SourceScene, Split
from uniflow_train.stores.records import SourceSweep


def find(request: Request) -> Split:
    """Find the segments under the dataset's top folder or a split's."""
    shallow = common.search(request.root, "*.tfrecord")
    deeper = (path for folder in sorted({path.parent for path in shallow}) for path in folder.glob("*/[!.]*.tfrecord"))
    records = [(path.parent, path) for path in (*shallow, *deeper)]
    # By either of two components, so that a segment which lacks one is damaged, not absent.
    found = (path for name in ("lidar", "vehicle_pose") for path in common.search(request.root, f"{name}/*.parquet"))
    tables = sorted({(path.parents[1], path.parents[1] / "lidar" / path.name) for path in found})
    if records and tables:
        raise UniflowError(f"{request.root} holds both TFRecord and Parquet files: give the folder of one version")
    if not records and not tables:
        raise common.wrong_root(request.root, "Waymo segments (SPLIT/lidar/*.parquet, or SPLIT/*.tfrecord)")
    name, paths = common.split_by_folder(request, records or tables)
    names = (re.sub("^segment-|_with_camera_labels$", "", path.stem) for path in paths)
    return Split(name, [SourceScene(own, partial(_open, path)) for own, path in zip(names, paths, strict=True)])


def _open(path: Path) -> list[Pending]:
    tracks = common.Tracks()
    module = waymo_tfrecord if path.suffix == ".tfrecord" else waymo_parquet

    def read(frame: Callable[[], WaymoFrame]) -> SourceSweep:
        return to_sweep(frame(), tracks)

    return [Pending(partial(read, frame)) for frame in module.list_frames(path)]


DATASET = Dataset("Waymo", find, PADDED, Paper("raised_points", linefit_m=(1.8, 80), labelled_m=50))
