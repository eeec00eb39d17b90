"""Records that come sweep by sweep, kept on disk to be read track by track."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.types import OBJECT

SIGHTING = np.dtype([("sweep", "<i8"), ("stamp_ns", "<i8"), ("odom_m", "<f8", 3), ("object", OBJECT)])
"""An object in one sweep. `odom_m` is its centre in the odometry's frame, for which float32 may be too coarse."""


class TrackLog:
    """Only one track at a time is in memory."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE sightings (id, sweep, record, PRIMARY KEY (id, sweep)) WITHOUT ROWID")

    def add(self, sweep: int, stamp_ns: int, objects: Array, odom_m: Array | float = np.nan) -> None:
        """Take a sweep's records of `OBJECT`."""
        sightings = np.zeros(len(objects), SIGHTING)
        sightings["sweep"] = sweep
        sightings["stamp_ns"] = stamp_ns
        sightings["odom_m"] = odom_m
        sightings["object"] = objects
        rows = ((int(each["object"]["id"]), sweep, each.tobytes()) for each in sightings)
        self._database.executemany("INSERT OR IGNORE INTO sightings VALUES (?, ?, ?)", rows)

    def tracks(self) -> Iterator[Array]:
        """Yield each track's records of `SIGHTING`, in the order of the ids."""
        rows = self._database.execute("SELECT id, record FROM sightings ORDER BY id, sweep")
        for _, own in groupby(rows, lambda row: row[0]):
            track = np.frombuffer(b"".join(record for _, record in own), SIGHTING)
            # A node that is started again counts its ids from 1 again.
            yield from np.split(track, np.flatnonzero(np.diff(track["object"]["age_s"]) < 0) + 1)


@contextmanager
def open_track_log(folder: Path) -> Iterator[TrackLog]:
    """Yield an empty log, which takes space in a folder until the block ends."""
    try:
        with TemporaryDirectory(dir=folder) as scratch, closing(sqlite3.connect(Path(scratch, "log"))) as database:
            yield TrackLog(database)
    except sqlite3.OperationalError as error:
        raise UniflowError(f"cannot keep the tracks on the output's disk ({error}): free some disk space") from None
