"""The simulated world as plain arrays: terrain, rigid bodies, and the solids they are made of."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.jit import inline, serial

TERRAIN_HALF_WIDTH_M = 400.0
TERRAIN_STEP_M = 0.1
PHASES = 5
"""Enough to cruise, brake, wait, pull away and cruise again."""
MIRROR = -1.0
"""The reflectance of a pane that mirrors rays. It faces along its body's y axis."""
_CLEARANCE_M = 1.0  # A body that flies this far over another does not touch it.

BODY = np.dtype(
    [(name, "f8") for name in ("x", "y", "yaw", "speed")]
    + [("phases", "f8", (PHASES, 2))]
    + [(name, "f8") for name in ("curvature", "length", "width", "height", "radius", "altitude", "climb")]
    + [(name, "i8") for name in ("category", "first_solid", "end_solid")]
)
"""A rigid body at time 0, which follows a circular arc. `radius` bounds its solids from above.

It stands on the ground, or flies `altitude` metres above it and gains `climb` metres a second.

Each row of `phases` is a time and the acceleration from then on. The first also holds before time 0, and later ones
whose time is 0 are unused.
"""


class Solid(NamedTuple):
    """A tapered box cut by an ellipsoid, in its body's frame: x forward, z up from the ground."""

    x: float
    y: float
    z: float
    half_x: float
    half_y: float
    half_z: float
    roundness: float = 0.0
    """0 is a box, 1 the ellipsoid inside it."""
    column: bool = False
    """Round only the upright edges: at roundness 1, a cylinder."""
    taper_x: float = 0.0
    """The share of the length that the top loses."""
    taper_y: float = 0.0
    pitch: float = 0.0
    swing: float = 0.0
    """The amplitude, in radians, of a pendulum's swing about the top: limbs and branches."""
    swing_hz: float = 0.0
    swing_phase: float = 0.0
    leaf_m: float = 0.0
    """If positive, the solid is foliage or mesh: cubes of this size, of which `fill` stop a ray."""
    fill: float = 1.0
    """Without leaves, the chance that a ray stops: below 1 for glass."""
    reflectance: float = 0.4
    mist: float = 0.0
    """If positive, the solid is spray, which stops this share of the rays per metre and is no part of its body."""
    hinge_m: float = 0.0
    """How far above the top the swing's hinge is: a shin swings about the hip."""
    flutter: float = 0.0
    """The share of the rays for which foliage has its leaves in new places."""


SOLID = np.dtype([(name, "f8") for name in Solid._fields])


class Terrain(NamedTuple):
    """Height is a profile along x plus a cross-section that follows the road's bend."""

    along_m: Float64
    across_m: Float64
    """Smooth, for bodies to stand on."""
    kerbs_m: Float64
    """The cross-section with its steps, for rays to hit."""
    bend: float
    """The road's centre line is y = bend * x^2 / 2."""
    road_half_width_m: float
    roughness_m: float
    """The height of the grass off the road."""
    max_slope: float

    def heights(self, x: Float64, y: Float64) -> Float64:
        """Return the height of the ground, kerbs included, at N places."""
        at = np.arange(len(self.along_m)) * TERRAIN_STEP_M - TERRAIN_HALF_WIDTH_M
        return np.asarray(np.interp(x, at, self.along_m) + np.interp(y - 0.5 * self.bend * x * x, at, self.kerbs_m))


class World(NamedTuple):
    """Body 0 carries the sensors and has no solids."""

    terrain: Terrain
    bodies: Array
    solids: Array


@inline
def _profile(table: Float64, coordinate_m: float) -> float:
    position = min(max((coordinate_m + TERRAIN_HALF_WIDTH_M) / TERRAIN_STEP_M, 0.0), len(table) - 1.001)
    i = int(position)
    return float(table[i] + (table[i + 1] - table[i]) * (position - i))


@inline
def height_at(along_m: Float64, across_m: Float64, bend: float, x: float, y: float) -> float:
    """Return the terrain's height, given one of its two cross-sections."""
    return _profile(along_m, x) + _profile(across_m, y - 0.5 * bend * x * x)


@inline
def _advance(speed: float, acceleration: float, time_s: float) -> float:
    """Return the distance covered in one phase. A body that brakes to a halt stays there."""
    if speed + acceleration * time_s < 0:
        time_s = -speed / acceleration
    return speed * time_s + 0.5 * acceleration * time_s * time_s


@inline
def _distance_at(body: Array, time_s: float) -> float:
    phases = body["phases"]
    speed = float(body["speed"])
    if phases[1, 0] == 0:
        return _advance(speed, phases[0, 1], time_s)
    distance, i = 0.0, 0
    while i + 1 < PHASES and 0 < phases[i + 1, 0] < time_s:
        span_s = phases[i + 1, 0] - phases[i, 0]
        distance += _advance(speed, phases[i, 1], span_s)
        speed = max(speed + phases[i, 1] * span_s, 0.0)
        i += 1
    return distance + _advance(speed, phases[i, 1], time_s - phases[i, 0])


@inline
def top_speed(body: Array) -> float:
    """Return the highest speed at which any of a body's phases starts."""
    phases = body["phases"]
    top = speed = float(body["speed"])
    for i in range(1, PHASES):
        if phases[i, 0] == 0:
            break
        speed = max(speed + phases[i - 1, 1] * (phases[i, 0] - phases[i - 1, 0]), 0.0)
        top = max(top, speed)
    return top


@inline
def track_at(body: Array, time_s: float) -> tuple[float, float, float]:
    """Return a body's x, y and yaw."""
    distance = _distance_at(body, time_s)
    half_turn = 0.5 * body["curvature"] * distance
    chord = distance * (math.sin(half_turn) / half_turn if abs(half_turn) > 1e-6 else 1.0)
    heading = body["yaw"] + half_turn
    return body["x"] + chord * math.cos(heading), body["y"] + chord * math.sin(heading), heading + half_turn


@serial
def place(terrain: Terrain, body: Array, time_s: float, world_from_body: Float64) -> None:
    """Write the top three rows of a body's pose. Long objects pitch with the slope under them."""
    x, y, yaw = track_at(body, time_s)
    c, s = math.cos(yaw), math.sin(yaw)
    front = height_at(terrain.along_m, terrain.across_m, terrain.bend, x + 1.3 * c, y + 1.3 * s)
    rear = height_at(terrain.along_m, terrain.across_m, terrain.bend, x - 1.3 * c, y - 1.3 * s)
    rise = (front - rear) / 2.6 if body["length"] > 1.5 else 0.0
    cp = 1 / math.sqrt(1 + rise * rise)
    sp = rise * cp
    pose = world_from_body
    pose[0, 0] = c * cp
    pose[0, 1] = -s
    pose[0, 2] = -c * sp
    pose[0, 3] = x
    pose[1, 0] = s * cp
    pose[1, 1] = c
    pose[1, 2] = -s * sp
    pose[1, 3] = y
    pose[2, 0] = sp
    pose[2, 1] = 0.0
    pose[2, 2] = cp
    pose[2, 3] = 0.5 * (front + rear) + body["altitude"] + body["climb"] * time_s


@serial
def poses_at(terrain: Terrain, bodies: Array, indices: Array, times_s: Float64) -> Float64:
    """Return (N, 4, 4) `world_from_body` for N pairs of body index and time."""
    poses = np.zeros((len(indices), 4, 4))
    for i in range(len(indices)):
        place(terrain, bodies[indices[i]], times_s[i], poses[i])
        poses[i, 3, 3] = 1.0
    return poses


@serial
def displacements(
    terrain: Terrain, bodies: Array, indices: Array, xyz: Float64, times_s: Float64, interval_s: float
) -> Float64:
    """Return how far each world point moves with its body (-1: none) from its own time onwards."""
    moved = np.zeros((len(xyz), 3))
    before, after = np.empty((4, 4)), np.empty((4, 4))
    for i in range(len(xyz)):
        if indices[i] < 0:
            continue
        body = bodies[indices[i]]
        if top_speed(body) == body["phases"][0, 1] == body["climb"] == 0:
            continue
        place(terrain, body, times_s[i], before)
        place(terrain, body, times_s[i] + interval_s, after)
        for a in range(3):
            local = 0.0
            for b in range(3):
                local += before[b, a] * (xyz[i, b] - before[b, 3])
            for b in range(3):
                moved[i, b] += (after[b, a] - before[b, a]) * local
            moved[i, a] += after[a, 3] - before[a, 3]
    return moved


@serial
def collides(candidate: Array, others: Array, start_s: float, end_s: float) -> bool:
    """Say whether the one body in `candidate` touches any of the others at some time in the span."""
    body = candidate[0]
    for other in others:
        if body["altitude"] > other["altitude"] + other["height"] + _CLEARANCE_M:
            continue
        reach = 0.5 * (body["length"] + body["width"] + other["length"] + other["width"])
        closing = top_speed(body) + top_speed(other) + 3.0
        time_s = start_s
        while time_s <= end_s:
            x, y, yaw = track_at(body, time_s)
            other_x, other_y, other_yaw = track_at(other, time_s)
            dx, dy = other_x - x, other_y - y
            gap = math.hypot(dx, dy) - reach
            if gap < 0 and not (
                _separates(body, yaw, other, other_yaw, dx, dy) or _separates(other, other_yaw, body, yaw, dx, dy)
            ):
                return True
            time_s += max(0.05, 0.5 * gap / closing)
    return False


@inline
def _separates(body: Array, yaw: float, other: Array, other_yaw: float, dx: float, dy: float) -> bool:
    """Say whether one of the first body's sides lies between the two footprints."""
    c, s = abs(math.cos(other_yaw - yaw)), abs(math.sin(other_yaw - yaw))
    along = abs(dx * math.cos(yaw) + dy * math.sin(yaw))
    across = abs(dy * math.cos(yaw) - dx * math.sin(yaw))
    return bool(
        2 * along > body["length"] + c * other["length"] + s * other["width"]
        or 2 * across > body["width"] + s * other["length"] + c * other["width"]
    )
