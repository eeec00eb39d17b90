"""tracks.csv, paths.csv and crossings.csv."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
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


def write_tables(
    folder: Path, tracks: Iterable[Array], lines: Sequence[Line], start_ns: int
) -> tuple[Counter[str], list[Crossing]]:
    """Take each track's records of `SIGHTING`, whose velocities are in the odometry's axes.

    Return how many tracks each class has, and the crossings.
    """
    classes = Counter[str]()
    crossed = []
    with _table(folder / TRACKS, _TRACK_COLUMNS) as track_rows, _table(folder / PATHS, _PATH_COLUMNS) as path_rows:
        for track in tracks:
            objects = track["object"]
            number = int(objects["id"][0])
            kind = CLASS_NAMES[class_of(objects)]
            size_m = size_of(objects)
            times_s = (track["stamp_ns"] - start_ns) / 1e9
            places_m = track["odom_m"]
            velocities = vectors(objects, VELOCITY)
            speeds = np.linalg.norm(velocities, axis=1)
            classes[kind] += 1

            distance_m = trapezoid(speeds, times_s)  # The places' differences would add up the box's jitter too.
            top_speed = median_filter(speeds, _TOP_SPEED_SIGHTINGS, mode="mirror").max()
            figures = [*size_m, times_s[0], times_s[-1], *places_m[0, :2], *places_m[-1, :2], distance_m]
            track_rows.writerow([number, kind, *_rounded([*figures, np.median(speeds), top_speed]), len(track)])
            for each, row in zip(track, np.column_stack([times_s, places_m, velocities[:, :2], speeds]), strict=True):
                path_rows.writerow([number, kind, each["stamp_ns"], *_rounded(row), each["object"]["points"]])

            for line in lines:
                for index, direction in crossings(line, places_m[:, :2] @ (1, 1j), size_m[:2].max() / 2):
                    time_s, speed = (float(np.interp(index, np.arange(len(track)), each)) for each in (times_s, speeds))
                    crossed.append(Crossing(line.name, direction, number, kind, time_s, speed))
    with _table(folder / CROSSINGS, "line direction id class time_s speed_m_s") as crossing_rows:
        for name, direction, number, kind, time_s, speed in sorted(crossed, key=lambda each: each.time_s):
            crossing_rows.writerow([as_text(name), direction, number, kind, *_rounded([time_s, speed])])
    return classes, crossed


@contextmanager
def _table(path: Path, columns: str) -> Iterator[Any]:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns.split())
        yield writer


def _rounded(values: Array | Sequence[float]) -> list[str]:
    return [f"{value:.3f}" for value in values]
