"""tracks.csv, paths.csv and crossings.csv."""

import csv
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import trapezoid
from scipy.ndimage import median_filter

from uniflow_core.common.arrays import Array
from uniflow_core.common.types import CLASS_NAMES
from uniflow_core.tracking.objects import VELOCITY, vectors
from uniflow_train.results.export.tables import as_text
from uniflow_train.results.track_summary import class_of, size_of
from uniflow_train.results.tracks.lines import Line, crossings

TRACKS, PATHS, CROSSINGS = "tracks.csv", "paths.csv", "crossings.csv"

_TRACK_COLUMNS = (
    "id class length_m width_m height_m start_s end_s start_x_m start_y_m end_x_m end_y_m "
    "distance_m median_speed_m_s top_speed_m_s sightings"
)
_PATH_COLUMNS = "id class stamp_ns time_s x_m y_m z_m vx_m_s vy_m_s speed_m_s points"
_TOP_SPEED_SIGHTINGS = 5  # The top speed must hold for most of so many, so that one bad sweep does not set it.


class Crossing(NamedTuple):
    """A row of crossings.csv."""

    line: str
    direction: str
    id: int
    kind: str
    time_s: float
    speed_m_s: float


class Tables:
    """Takes one whole track at a time."""

    def __init__(self, folder: Path, stack: ExitStack, lines: Sequence[Line], start_ns: int) -> None:
        self._lines = lines
        self._start_ns = start_ns
        self._tracks = _table(folder / TRACKS, _TRACK_COLUMNS, stack)
        self._paths = _table(folder / PATHS, _PATH_COLUMNS, stack)
        self._crossings = _table(folder / CROSSINGS, "line direction id class time_s speed_m_s", stack)
        self.crossings: list[Crossing] = []
        self.classes = Counter[str]()
        """How many tracks each has."""

    def add(self, track: Array) -> None:
        """Take records of `SIGHTING`, whose velocities are in the odometry's axes."""
        objects = track["object"]
        number = int(objects["id"][0])
        kind = CLASS_NAMES[class_of(objects)]
        size_m = size_of(objects)
        times_s = (track["stamp_ns"] - self._start_ns) / 1e9
        places_m = track["odom_m"]
        velocities = vectors(objects, VELOCITY)
        speeds = np.linalg.norm(velocities, axis=1)
        self.classes[kind] += 1

        distance_m = trapezoid(speeds, times_s)  # The places' differences would add up the box's jitter too.
        top_speed = median_filter(speeds, _TOP_SPEED_SIGHTINGS, mode="mirror").max()
        figures = [*size_m, times_s[0], times_s[-1], *places_m[0, :2], *places_m[-1, :2], distance_m]
        self._tracks.writerow([number, kind, *_rounded([*figures, np.median(speeds), top_speed]), len(track)])

        for each, values in zip(track, np.column_stack([times_s, places_m, velocities[:, :2], speeds]), strict=True):
            row = [number, kind, each["stamp_ns"], *_rounded(values), each["object"]["points"]]
            self._paths.writerow(row)

        for line in self._lines:
            for index, direction in crossings(line, places_m[:, :2] @ (1, 1j), size_m[:2].max() / 2):
                time_s, speed = (float(np.interp(index, np.arange(len(track)), each)) for each in (times_s, speeds))
                self.crossings.append(Crossing(line.name, direction, number, kind, time_s, speed))

    def finish(self) -> None:
        """Write the crossings, in the order of time."""
        for each in sorted(self.crossings, key=lambda each: each.time_s):
            figures = _rounded([each.time_s, each.speed_m_s])
            self._crossings.writerow([as_text(each.line), each.direction, each.id, each.kind, *figures])


def _table(path: Path, columns: str, stack: ExitStack) -> Any:
    writer = csv.writer(stack.enter_context(path.open("w", encoding="utf-8", newline="")))
    writer.writerow(columns.split())
    return writer


def _rounded(values: Array | Sequence[float]) -> list[str]:
    return [f"{value:.3f}" for value in values]
