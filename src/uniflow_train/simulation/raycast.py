"""Cast one sweep's rays into the world. Each column of beams sees the world at its own instant."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64, Int32
from uniflow_core.common.jit import inline, serial
from uniflow_train.simulation.world import Terrain, World, height_at, place, top_speed, track_at

GROUND = -1
NOTHING = -2
_NEAREST_M = 0.3
_UPRIGHT_FAN = 0.03  # The spread of a level sensor's fan, for which the margin around each body is enough.


class Rays(NamedTuple):
    """C columns of B beams in the world frame. A column's beams lie in one fan, on one side of the vertical."""

    origins: Float64
    """(C, 3)"""
    directions: Float64
    """(C, B, 3), unit length, from the lowest beam upwards."""
    times_s: Float64
    """(C,)"""


class Hits(NamedTuple):
    """(C, B) arrays: what each ray met first."""

    range_m: Float64
    body: Int32
    """An index into the world's bodies, `GROUND`, which also stands for spray, or `NOTHING`."""
    reflectance: Float32


@serial
def cast(terrain: Terrain, bodies: Array, solids: Array, rays: Rays, max_range_m: float, seed: int) -> Hits:
    """Return the first hit of every ray."""
    np.random.seed(seed)  # noqa: NPY002 (Numba's own generator)
    shape = rays.directions.shape[:2]
    hits = Hits(np.full(shape, max_range_m), np.full(shape, NOTHING, np.int32), np.zeros(shape, np.float32))
    headings = _headings(rays.directions)
    span_s = (rays.times_s.min(), rays.times_s.max())
    for index in range(1, len(bodies)):
        _cast_at_body(terrain, bodies, index, solids, rays, headings, span_s, max_range_m, hits)
    _cast_at_terrain(terrain, rays, hits)
    return hits


@serial
def _headings(directions: Float64) -> Float64:
    """Return each fan's x and y as seen from above, and how far it spreads sideways per metre if it is tilted."""
    headings = np.zeros((len(directions), 3))
    for column in range(len(directions)):
        x, y, _ = directions[column, directions.shape[1] // 2]
        x, y = x / math.hypot(x, y), y / math.hypot(x, y)
        headings[column, 0], headings[column, 1] = x, y
        for beam in (0, directions.shape[1] - 1):
            dx, dy, _ = directions[column, beam]
            spread = abs(dx * y - dy * x) / max(dx * x + dy * y, 1e-3)
            if spread > _UPRIGHT_FAN:
                headings[column, 2] = max(headings[column, 2], spread)
    return headings


def cast_singly(world: World, origins: Float64, directions: Float64, times_s: Float64, max_range_m: float) -> Hits:
    """Return (N,) first hits of N rays that share no fan."""
    rays = Rays(np.ascontiguousarray(origins), np.ascontiguousarray(directions).reshape(-1, 1, 3), times_s)
    hits = cast(*world, rays, max_range_m, len(origins))
    return Hits(hits.range_m[:, 0], hits.body[:, 0], hits.reflectance[:, 0])


@serial
def _cast_at_body(
    terrain: Terrain,
    bodies: Array,
    index: int,
    solids: Array,
    rays: Rays,
    headings: Float64,
    span_s: tuple[float, float],
    max_range_m: float,
    hits: Hits,
) -> None:
    body = bodies[index]
    origins, directions, times_s = rays
    x, y, _ = track_at(body, 0.5 * (span_s[0] + span_s[1]))
    reach = body["radius"] + (top_speed(body) + 2) * 0.6 * (span_s[1] - span_s[0]) + 0.04 * body["height"]
    pose, local = np.empty((4, 4)), np.empty((directions.shape[1] + 1, 3))
    for column in range(len(origins)):
        dx, dy = x - origins[column, 0], y - origins[column, 1]
        ahead = dx * headings[column, 0] + dy * headings[column, 1]
        aside = dx * headings[column, 1] - dy * headings[column, 0]
        fan_m = 0.5 + headings[column, 2] * (ahead + reach)
        if not (-reach < ahead < max_range_m + reach and abs(aside) < reach + fan_m):
            continue
        place(terrain, body, times_s[column], pose)
        for a in range(3):  # The beams in the body's frame, then their origin.
            for beam in range(directions.shape[1]):
                local[beam, a] = (
                    pose[0, a] * directions[column, beam, 0]
                    + pose[1, a] * directions[column, beam, 1]
                    + pose[2, a] * directions[column, beam, 2]
                )
            local[-1, a] = 0.0
            for b in range(3):
                local[-1, a] += pose[b, a] * (origins[column, b] - pose[b, 3])
        for solid in range(body["first_solid"], body["end_solid"]):
            _cast_at_solid(solids[solid], local, times_s[column], column, index, hits)


@inline
def _cast_at_solid(solid: Array, local: Float64, time_s: float, column: int, index: int, hits: Hits) -> None:
    half_x, half_y, half_z = solid["half_x"], solid["half_y"], solid["half_z"]
    swing = 0.0
    if solid["swing"]:
        swing = solid["swing"] * math.sin(2 * math.pi * solid["swing_hz"] * time_s + solid["swing_phase"])
    c, s = math.cos(solid["pitch"] + swing), math.sin(solid["pitch"] + swing)
    x = local[-1, 0] - solid["x"] - (half_z + solid["hinge_m"]) * swing
    y = local[-1, 1] - solid["y"]
    z = local[-1, 2] - solid["z"]
    ox, oy, oz = c * x + s * z, y, c * z - s * x
    origin = (ox / half_x, oy / half_y, oz / half_z)
    bound = half_x * half_x + half_y * half_y + half_z * half_z
    for beam in range(len(local) - 1):
        closest = -(x * local[beam, 0] + y * local[beam, 1] + z * local[beam, 2])
        if x * x + y * y + z * z - closest * closest > bound:
            continue
        dx, dy, dz = c * local[beam, 0] + s * local[beam, 2], local[beam, 1], c * local[beam, 2] - s * local[beam, 0]
        near, far = _span(solid, origin, (dx / half_x, dy / half_y, dz / half_z), hits.range_m[column, beam])
        if near >= far:
            continue
        if solid["mist"]:  # In puffs that are gone by the next sweep.
            middle = 0.5 * (near + far)
            puff = _noise(ox + middle * dx, 1.5 * (oy + middle * dy), 2 * (oz + middle * dz) + 50 * int(25 * time_s))
            near += np.random.exponential() / (4 * solid["mist"] * puff**3 + 1e-6)  # noqa: NPY002
        elif solid["leaf_m"]:
            near = _first_leaf(solid, (ox, oy, oz), (dx, dy, dz), near, far)
        elif near <= _NEAREST_M or (solid["fill"] < 1 and np.random.random() > solid["fill"]):  # noqa: NPY002
            continue
        if near < far:
            hits.range_m[column, beam] = near
            hits.body[column, beam] = GROUND if solid["mist"] else index
            hits.reflectance[column, beam] = solid["reflectance"]


Vector = tuple[float, float, float]


@inline
def _clip(near: float, far: float, offset: float, rate: float) -> tuple[float, float]:
    """Narrow a ray's span to where offset + rate * distance <= 1."""
    crossing = (1 - offset) / (rate if rate != 0 else 1e-12)
    return (max(near, crossing), far) if rate < 0 else (near, min(far, crossing))


@inline
def _span(solid: Array, o: Vector, d: Vector, far: float) -> tuple[float, float]:
    """Return where a ray enters and leaves a solid, given in the solid's coordinates of -1 to 1."""
    near = _NEAREST_M
    lean_x, lean_y = 0.5 * solid["taper_x"], 0.5 * solid["taper_y"]
    for side in (-1.0, 1.0):
        near, far = _clip(near, far, side * o[0] + lean_x * (o[2] + 1), side * d[0] + lean_x * d[2])
        near, far = _clip(near, far, side * o[1] + lean_y * (o[2] + 1), side * d[1] + lean_y * d[2])
        near, far = _clip(near, far, side * o[2], side * d[2])
    if near < far and solid["roundness"]:
        upright = 0.0 if solid["column"] else 1.0
        a = d[0] * d[0] + d[1] * d[1] + upright * d[2] * d[2]
        b = o[0] * d[0] + o[1] * d[1] + upright * o[2] * d[2]
        c = o[0] * o[0] + o[1] * o[1] + upright * o[2] * o[2] - 1 - (1 - solid["roundness"]) * (1 + upright)
        if b * b <= a * c:
            return far, far
        root = math.sqrt(b * b - a * c)
        near, far = max(near, (-b - root) / a), min(far, (-b + root) / a)
    return near, far


@inline
def _noise(x: float, y: float, z: float) -> float:
    """Return a number in [0, 1) that is fixed within each unit cube."""
    key = (math.floor(x) * 73856093) ^ (math.floor(y) * 19349663) ^ (math.floor(z) * 83492791)
    key = ((key ^ (key >> 13)) * 1274126177) & 0xFFFFFFFF
    return (((key ^ (key >> 16)) * 668265263) & 0xFFFFFF) / 0x1000000


@inline
def _first_leaf(solid: Array, o: Vector, d: Vector, near: float, far: float) -> float:
    """Walk through foliage. Leaves keep their places and grow in clumps, but a ray may slip past one."""
    leaf_m = float(solid["leaf_m"])
    salt = 100 * solid["swing_phase"]
    if solid["flutter"] and np.random.random() < solid["flutter"]:  # noqa: NPY002
        salt += 100 * np.random.random()  # noqa: NPY002
    distance = near + min(leaf_m, far - near) * np.random.random()  # noqa: NPY002
    while distance < far:
        x, y, z = o[0] + distance * d[0] + salt, o[1] + distance * d[1], o[2] + distance * d[2]
        clump = 2 * _noise(0.23 * (x + y) / leaf_m, 0.23 * (y - x) / leaf_m, 0.3 * z / leaf_m)
        if _noise(x / leaf_m, y / leaf_m, z / leaf_m) < solid["fill"] * clump:
            return distance
        distance += leaf_m
    return far


@serial
def _cast_at_terrain(terrain: Terrain, rays: Rays, hits: Hits) -> None:
    along_m, kerbs_m, bend = terrain.along_m, terrain.kerbs_m, terrain.bend
    for column in range(len(rays.origins)):
        x, y, z = rays.origins[column, 0], rays.origins[column, 1], rays.origins[column, 2]
        clear_m = 0.0  # A beam passes over whatever the one below it passed over.
        for beam in range(rays.directions.shape[1]):
            dx, dy, dz = rays.directions[column, beam]
            distance = last = max(0.95 * clear_m, 0.05)
            last_gap = 0.0
            while last < hits.range_m[column, beam]:
                gap = z + distance * dz - height_at(along_m, kerbs_m, bend, x + distance * dx, y + distance * dy)
                if gap < 0:
                    distance = last + (distance - last) * last_gap / (last_gap - gap)
                    px, py = x + distance * dx, y + distance * dy
                    if abs(py - 0.5 * bend * px * px) > terrain.road_half_width_m:
                        tuft = _noise(px * 6, py * 6, 0.0) * _noise(px * 0.7, py * 0.7, 1.0)
                        distance -= min(terrain.roughness_m * tuft / max(-dz, 0.03), 0.3 * distance)
                    if distance < hits.range_m[column, beam]:
                        hits.range_m[column, beam], hits.body[column, beam] = distance, GROUND
                        hits.reflectance[column, beam] = 0.02 + 0.6 * abs(dz)
                    break
                last, last_gap = distance, gap
                distance += max(gap / max(terrain.max_slope - dz, 0.01), 0.08 + 0.01 * distance)
            clear_m = min(last, hits.range_m[column, beam])
