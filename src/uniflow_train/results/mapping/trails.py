"""The space that each track's box has passed through, with what is known of the track in hindsight."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from uniflow_core.common.arrays import Array, Float64, Int32
from uniflow_core.common.jit import serial
from uniflow_core.tracking.objects import CENTRE, ORIENTATION, SIZE, VELOCITY, vectors

_SPACING_M = 0.2
_MAX_BOXES = 256
_TRAVELLED_M = 1.0
_SETTLES_MS = 3000  # After a track's end, for its places to be seen again.
_BEFORE_S, _GUESSED_M = 1.0, 10.0  # How far a trail is continued before the track's first sight, and after its last.
_BEFORE_BOXES = 10
_SIZE_QUANTILE = 0.75  # A box grows as more of its object is seen, and swells now and then with a neighbour.
_MARGIN_M = 0.1


class Boxes(NamedTuple):
    """K boxes in the map's frame."""

    centre_m: Float64
    axes: Float64
    """(K, 3, 3), as columns."""
    half_m: Float64
    time_ms: Array
    """When the track was last there."""

    def reach_m(self) -> Float64:
        """Return (K, 3) half sides of the bounds along the map's axes."""
        return np.asarray(np.einsum("kij,kj->ki", abs(self.axes), self.half_m))

    def last_cover_ms(self, rows: Array, corner_m: Float64, voxels: Array) -> Int32:
        """Return when some of the boxes last covered each of a tile's voxels; 0 for never."""
        centre_m = self.centre_m[rows] - corner_m
        reach_m = self.reach_m()[rows]
        bounds_m = np.array([(centre_m - reach_m).min(axis=0), (centre_m + reach_m).max(axis=0)])
        return _last_cover_ms(voxels, bounds_m, centre_m, self.axes[rows], self.half_m[rows], self.time_ms[rows])


class _Sighting(NamedTuple):
    centre_m: Float64
    quaternion: Float64
    size_m: Float64
    time_ms: int
    is_seen: bool


@dataclass
class Trail:
    """The part of a track's way that the map has yet to take."""

    first_velocity: Float64 | None
    """Until the first part is taken."""
    sightings: list[_Sighting] = field(default_factory=list)
    is_proved: bool = False
    """For the map to say. It holds for the later parts too."""

    def add(self, sighting: _Sighting) -> None:
        """A track that stays put only renews its last box, so that waiting takes no memory."""
        last = self.sightings[-1] if self.sightings else None
        if last is None or np.linalg.norm(sighting.centre_m - last.centre_m) >= _SPACING_M:
            self.sightings.append(sighting)
        else:
            self.sightings[-1] = sighting._replace(centre_m=last.centre_m, is_seen=last.is_seen or sighting.is_seen)

    def take(self) -> Boxes | None:
        """Return the boxes so far, if the track has got anywhere, and forget them."""
        sightings, velocity = self.sightings, self.first_velocity
        self.sightings = sightings[-1:]
        self.first_velocity = None
        centre_m, quaternion, size_m, time_ms, is_seen = map(np.array, zip(*sightings, strict=True))
        seen_m = centre_m[is_seen]
        if not len(seen_m) or not (self.is_proved or np.linalg.norm(seen_m - seen_m[0], axis=1).max() >= _TRAVELLED_M):
            return None
        was_seen_later = np.logical_or.accumulate(is_seen[::-1])[::-1]
        rows = np.flatnonzero(was_seen_later | (np.linalg.norm(centre_m - seen_m[-1], axis=1) <= _GUESSED_M))
        shift_m = np.zeros((len(rows), 3))
        if velocity is not None:
            back_m = -velocity * min(_BEFORE_S, _GUESSED_M / max(float(np.linalg.norm(velocity)), 1))
            shift_m = np.vstack([np.linspace(back_m, 0, _BEFORE_BOXES, endpoint=False), shift_m])
            rows = np.append(np.zeros(_BEFORE_BOXES, int), rows)

        # A box stands on the ground, so it grows upwards.
        axes = Rotation.from_quat(quaternion[rows]).as_matrix()
        own_m = size_m[rows]
        grown_m = np.maximum(own_m, np.quantile(size_m[is_seen], _SIZE_QUANTILE, axis=0))
        half_m = grown_m / 2 + _MARGIN_M
        rise_m = (grown_m - own_m)[:, 2] / 2
        return Boxes(centre_m[rows] + shift_m + axes[:, :, 2] * rise_m[:, None], axes, half_m, time_ms[rows])


class Trails:
    """The trails of the tracks that are alive, or have just ended."""

    def __init__(self) -> None:
        self._trails: dict[int, Trail] = {}

    def add(self, objects: Array, origin_m: Float64, time_ms: int) -> None:
        """Take a sweep's records of `OBJECT`, which count from an origin."""
        columns = (vectors(objects, names) for names in (CENTRE, ORIENTATION, SIZE, VELOCITY))
        for track, centre_m, quaternion, size_m, velocity in zip(objects, *columns, strict=True):
            trail = self._trails.setdefault(int(track["id"]), Trail(velocity))
            trail.add(_Sighting(origin_m + centre_m, quaternion, size_m, time_ms, bool(track["points"])))

    def due(self, time_ms: float) -> Iterator[Trail]:
        """Yield the trails that have ended or grown long, each to be taken. Infinity ends them all."""
        for number, trail in list(self._trails.items()):
            if time_ms - trail.sightings[-1].time_ms >= _SETTLES_MS:
                yield self._trails.pop(number)
            elif len(trail.sightings) >= _MAX_BOXES:
                yield trail


@serial
def _last_cover_ms(
    voxels: Array, bounds_m: Float64, centre_m: Float64, axes: Float64, half_m: Float64, time_ms: Array
) -> Int32:
    last_ms = np.zeros(len(voxels), np.int32)
    for i in range(len(voxels)):
        place_m = voxels[i]["mean"]
        is_near = True
        for axis in range(3):
            is_near &= bounds_m[0, axis] <= place_m[axis] <= bounds_m[1, axis]
        for k in range(len(centre_m) if is_near else 0):
            x, y, z = place_m[0] - centre_m[k, 0], place_m[1] - centre_m[k, 1], place_m[2] - centre_m[k, 2]
            for axis in range(3):
                if abs(x * axes[k, 0, axis] + y * axes[k, 1, axis] + z * axes[k, 2, axis]) > half_m[k, axis]:
                    break
            else:
                last_ms[i] = max(last_ms[i], time_ms[k])
    return last_ms
