"""Returns that come by way of a mirror, and so appear behind glass or under the road."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float64
from uniflow_train.simulation.hazards import Hazard, stream
from uniflow_train.simulation.raycast import GROUND, NOTHING, Hits, Rays, cast_singly
from uniflow_train.simulation.world import MIRROR, World, displacements

_SQUARE_ON = 0.99
"""The cosine of incidence above which a pane sends light straight back."""
_PANE_RAYS, _PANE_REACH_M = 3000, 30.0
_PUDDLE_RAYS, _PUDDLE_REACH_M = 1000, 10.0
_NEAR_M = 20.0
_SWEEP_S = 0.2
"""The longest interval between sweeps."""


def mirror_in_glass(world: World, rays: Rays, hits: Hits, rng: np.random.Generator) -> Bool:
    """Replace the hits on panes by what those mirror, as background. Return (C, B): which are images of movers."""
    is_moving = np.zeros(hits.body.shape, bool)
    rows = np.flatnonzero(hits.reflectance == MIRROR)
    yaw = world.bodies["yaw"][hits.body.take(rows)]
    normals = np.stack([-np.sin(yaw), np.cos(yaw), np.zeros_like(yaw)], axis=1)
    is_square_on = abs((rays.directions.reshape(-1, 3)[rows] * normals).sum(axis=1)) > _SQUARE_ON
    hits.reflectance.put(rows, 0.3)
    hits.body.put(rows[~is_square_on], NOTHING)
    followed = rng.permutation(np.flatnonzero(~is_square_on))[:_PANE_RAYS]
    if not len(followed):
        return is_moving
    rows = rows[followed]
    seen, has_moved = _bounce(world, rays, hits, rows, normals[followed], _PANE_REACH_M)
    is_image = (seen.body != NOTHING) & (seen.reflectance != MIRROR)
    is_moving.put(rows, is_image & has_moved)
    hits.range_m.put(rows, hits.range_m.take(rows) + seen.range_m)
    hits.body.put(rows[is_image], GROUND)
    hits.reflectance.put(rows[is_image], 0.5 * seen.reflectance[is_image])
    return is_moving


def _bounce(world: World, rays: Rays, hits: Hits, rows: Array, normals: Float64, reach_m: float) -> tuple[Hits, Bool]:
    """Mirror some rays where they hit. Return what they meet next, and whether it moves just before or after."""
    times_s = rays.times_s[rows // hits.body.shape[1]]
    origins = _landings(rays, hits, rows)
    directions = rays.directions.reshape(-1, 3)[rows]
    directions -= 2 * (directions * normals).sum(axis=1, keepdims=True) * normals
    seen = cast_singly(world, origins, directions, times_s, reach_m)
    xyz = origins + seen.range_m[:, None] * directions
    moved_m = [displacements(world.terrain, world.bodies, seen.body, xyz, times_s, s) for s in (-_SWEEP_S, _SWEEP_S)]
    return seen, np.asarray(np.hstack(moved_m).any(axis=1))


def _landings(rays: Rays, hits: Hits, rows: Array) -> Float64:
    origins = rays.origins[rows // hits.body.shape[1]]
    return np.asarray(origins + hits.range_m.take(rows)[:, None] * rays.directions.reshape(-1, 3)[rows])


class Scan(NamedTuple):
    """One unit's (C, B) measurements."""

    rays: Rays
    hits: Hits
    range_m: Float64
    is_sound: Bool
    """Whether a ray returned from what it hit."""
    is_valid: Bool
    """False for the image of a mover, which is neither still nor a part of that body."""
    rise: Float64
    """The upward part of each ray, in the base frame."""
    height_m: float


class Reflections(NamedTuple):
    """How one scene's road mirrors."""

    deep_chance: float
    """That a sweep has deep reflections."""
    wet_share: float
    """Of the near road returns, those that come from under it."""
    wet_depth_m: float
    puddle_m: float

    @classmethod
    def draw(cls, seed: int, hazards: Collection[Hazard]) -> "Reflections":
        deep, wet = stream(seed, Hazard.DEEP_REFLECTIONS), stream(seed, Hazard.WET_ROAD)
        return cls(
            deep_chance=deep.choice((1.0, deep.uniform(0.3, 1))) * (Hazard.DEEP_REFLECTIONS in hazards),
            wet_share=wet.uniform(0.01, 0.03) * (Hazard.WET_ROAD in hazards),
            wet_depth_m=wet.uniform(0.6, 3),
            puddle_m=wet.uniform(1, 5),
        )

    def sink(self, world: World, scan: Scan, is_first_unit: bool, rng: np.random.Generator) -> None:
        """Lengthen some of a scan's road returns. Deep ones are counted per sweep, so only one unit has them."""
        is_deep = is_first_unit and rng.random() < self.deep_chance
        if not (is_deep or self.wet_share):
            return
        rows = np.flatnonzero(scan.is_sound & (scan.hits.body == GROUND) & (scan.range_m < _NEAR_M))
        rise = scan.rise.take(rows)
        # Spray and images in glass also count as ground, but do not lie on the road.
        road = rows[(rise < -0.03) & (abs(scan.height_m + rise * scan.range_m.take(rows)) < 0.3)]
        if len(road) and self.wet_share:
            self._wet(world, scan, road, rng)
        if len(road) and is_deep:
            _sink_groups(scan, road, rng)

    def _wet(self, world: World, scan: Scan, road: Array, rng: np.random.Generator) -> None:
        """Half the share is for images of what stands on the road, and scattered returns make up the rest."""
        count = round(self.wet_share * len(road))
        tried = rng.choice(road, min(4 * _PUDDLE_RAYS, len(road)), replace=False)
        x, y, _ = _landings(scan.rays, scan.hits, tried).T * np.pi / self.puddle_m
        rows = tried[np.sin(x + np.sin(y)) * np.sin(y) > 0.3][:_PUDDLE_RAYS]
        if len(rows):
            seen, has_moved = _bounce(world, scan.rays, scan.hits, rows, np.array([[0, 0, 1.0]]), _PUDDLE_REACH_M)
            images = np.flatnonzero(seen.body >= 0)[: count // 2]
            rows = rows[images]
            scan.range_m.put(rows, scan.range_m.take(rows) + seen.range_m[images])
            scan.is_valid.put(rows, ~has_moved[images])
        scattered = rng.choice(np.setdiff1d(road, rows, assume_unique=True), count - len(rows), replace=False)
        _sink_to(scan, scattered, rng.uniform(0.2, self.wet_depth_m, len(scattered)))


def _sink_groups(scan: Scan, road: Array, rng: np.random.Generator) -> None:
    """Sink 5 to 60 of the steeper rays, in groups of neighbours that each reach about one depth."""
    rise = scan.rise.take(road)
    steep = road[rise <= np.quantile(rise, 0.3)]
    directions = scan.rays.directions.reshape(-1, 3)[steep]
    left = min(int(rng.integers(5, 61)), len(steep))
    is_free = np.ones(len(steep), bool)
    while left:
        size = min(int(rng.integers(2, 13)), left)
        nearness = np.where(is_free, directions @ directions[rng.integers(len(steep))], -2)
        group = np.argpartition(nearness, -size)[-size:]
        _sink_to(scan, steep[group], rng.uniform(5.3, 29.7) + rng.uniform(-0.3, 0.3, size))
        is_free[group] = False
        left -= size


def _sink_to(scan: Scan, rows: Array, depth_m: Float64) -> None:
    scan.range_m.put(rows, (scan.height_m + depth_m) / -scan.rise.take(rows))
