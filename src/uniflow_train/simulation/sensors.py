"""Random LiDAR rigs: where each unit looks and when, and how it errs."""

import math
from dataclasses import dataclass, replace
from random import Random

import numpy as np
from scipy.spatial.transform import Rotation

from uniflow_core.common.arrays import Bool, Float64
from uniflow_core.ops.se3 import make_pose
from uniflow_train.simulation.raycast import GROUND, NOTHING, Hits

_MAX_RAYS = 135_000
_NEAR_ROAD_M = 20.0  # Nobody mounts a sensor level if it would then see no ground nearer than this.
_STEEPEST = math.radians(70)  # No beam may be steeper, as a fan must stay on one side of the vertical.


@dataclass(frozen=True)
class Lidar:
    """One scanning unit."""

    base_from_lidar: Float64
    elevations: Float64
    """(B,) radians, ascending."""
    range_bias_m: Float64
    """(B,): each laser's calibration error."""
    columns: int
    first_azimuth: float
    azimuth_span: float
    """Radians; negative for a clockwise scan."""
    shutter: float
    """The share of the interval that a scan takes: 1 for a spinning unit, 0 for a flash."""
    repeats: bool
    """Whether each sweep fires along the same rays."""
    wander: float
    """Radians by which the beams wave up and down, differently in each sweep."""
    max_range_m: float
    noise_m: float
    dropout: float
    strays: float
    """The share of returns that come from dust, or from a reflection under the road."""
    scatters: bool = False
    """Whether it fires all over its view throughout the scan, never twice along one ray, as prism scanners do."""

    def directions(self, rng: np.random.Generator) -> Float64:
        """Return one sweep's (C, B, 3) unit rays in the base frame."""
        steps = np.arange(self.columns) + (0.5 if self.repeats else rng.random())
        azimuth = self.first_azimuth + self.azimuth_span * steps / self.columns
        wave = self.wander * np.sin(9 * azimuth + rng.uniform(0, 2 * math.pi))[:, None]
        if self.scatters:
            wave = np.diff(self.elevations).mean() * rng.uniform(-0.5, 0.5, (self.columns, len(self.elevations)))
        cos, sin = np.cos(self.elevations), np.sin(self.elevations)
        flat, up = cos * np.cos(wave) - sin * np.sin(wave), sin * np.cos(wave) + cos * np.sin(wave)
        rays = np.stack([flat * np.cos(azimuth)[:, None], flat * np.sin(azimuth)[:, None], up], axis=-1)
        return np.asarray(rays.reshape(-1, 3) @ self.base_from_lidar[:3, :3].T).reshape(rays.shape)

    def delays_s(self, interval_s: float, rng: np.random.Generator) -> Float64:
        """Return how long after the sweep's stamp each column fires."""
        delays_s = np.linspace(0, self.shutter * interval_s, self.columns, endpoint=False)
        return rng.permutation(delays_s) if self.scatters else delays_s

    def measure(self, hits: Hits, rain: float, rng: np.random.Generator) -> tuple[Float64, Bool, Bool]:
        """Return (C, B) measured ranges, which rays returned, and which of those are strays."""
        shape = hits.range_m.shape
        range_m = hits.range_m + self.range_bias_m + self.noise_m * rng.standard_normal(shape, np.float32)
        too_faint = 0.02 * (hits.range_m / self.max_range_m) ** 2 / np.maximum(hits.reflectance, 1e-3) * 12
        returned = (hits.body != NOTHING) & (rng.random(shape, np.float32) > self.dropout + too_faint)
        # A beam that straddles an edge may report a range between the two surfaces.
        behind_m = np.roll(hits.range_m, 1, axis=0) - hits.range_m
        chance = rng.random(shape, np.float32)
        veiled = (behind_m > 0.15) & (behind_m < 1.5) & (chance < 0.15)
        range_m[veiled] += behind_m[veiled] * rng.random(veiled.sum())
        stray = chance > 1 - self.strays
        count = stray.sum()
        mirrored = (hits.body[stray] == GROUND) & (rng.random(count) < 0.5)
        range_m[stray] *= np.where(mirrored, rng.uniform(1.1, 2, count), rng.uniform(0.1, 1, count))
        if rain:  # Drops near the sensor return light, the rest dim it, and a wet road mirrors it away.
            lost = -np.expm1(-rain * hits.range_m * np.where(hits.reflectance < 0.15, 0.03, 0.006))
            drop_m = 0.5 + rng.exponential(5, shape)
            drop = (rng.random(shape, np.float32) < 0.025 * rain) & (drop_m < hits.range_m)
            range_m[drop] = drop_m[drop]
            returned = returned & (rng.random(shape, np.float32) > lost) | drop
            stray = stray | drop
        return range_m, returned, stray


def make_rig(rng: Random, beams: int | None = None, height_m: float | None = None) -> list[Lidar]:
    """Draw one spinning unit, two of them, up to four that each scan a sector, or a prism scanner."""
    u = rng.uniform
    if height_m is None:
        height_m = rng.choices((u(0.3, 1.5), u(1.5, 2.3), u(2.3, 3.5)), (0.2, 0.65, 0.15))[0]
    kind = "single" if beams else rng.choices(("single", "pair", "sectors", "dome", "prism"), (52, 19, 15, 5, 9))[0]
    if kind == "dome":
        unit = _make_lidar(rng, rng.choice((32, 64, 128)), height_m, _MAX_RAYS)
        return [replace(unit, elevations=np.radians(np.linspace(-u(25, 45), u(25, 45), len(unit.elevations))))]
    if kind == "prism":
        width, low, high = rng.choice(((360, -7, 52), (360, -25, 25), (70, -35, 35), (120, -12, 12)))
        unit = _make_lidar(rng, 32, height_m, _MAX_RAYS)
        elevations = np.radians(np.linspace(low, high, 32))
        unit = replace(unit, first_azimuth=math.radians(-width / 2), azimuth_span=math.radians(width), shutter=1.0)
        return [replace(unit, elevations=elevations, columns=rng.randint(600, 1800), repeats=False, scatters=True)]
    if kind == "single":
        return [_make_lidar(rng, beams or rng.choice((16, 16, 32, 32, 40, 64, 64, 64, 128)), height_m, _MAX_RAYS)]
    if kind == "pair":
        first = _make_lidar(rng, rng.choice((16, 32, 32)), height_m, _MAX_RAYS // 2)
        offset = rng.choice(((0, 0, -0.12), (0, u(0.6, 1.6), 0)))
        mount = make_pose(offset, Rotation.from_rotvec([rng.gauss(0, 0.015) for _ in range(3)]).as_quat())
        azimuth = first.first_azimuth + rng.choice((math.pi, u(0, 2 * math.pi)))
        return [first, replace(first, base_from_lidar=first.base_from_lidar @ mount, first_azimuth=azimuth)]
    count = rng.choice((1, 2, 4, 4))
    span = math.radians(u(90, 125))
    unit = _make_lidar(rng, rng.choice((32, 48, 64, 96)), height_m, _MAX_RAYS)
    wander = rng.choice((0, 1)) * float(np.diff(unit.elevations).mean())
    unit = replace(unit, columns=rng.randint(150, 450), azimuth_span=span, wander=wander, shutter=rng.choice((0, 1, 1)))
    return [replace(unit, first_azimuth=2 * math.pi * i / count - span / 2) for i in range(count)]


def mast_height_m(rng: Random) -> float:
    """Draw the height of a fixed sensor out of doors: on a tripod, a lamp post or a mast."""
    return rng.choice((rng.uniform(1, 3.5), rng.uniform(3.5, 7), rng.uniform(5, 12)))


def aim_down(rng: Random, rig: list[Lidar], side: int) -> list[Lidar]:
    """Turn a fixed rig towards the road, from its left (1) or right (-1), and tilt most high ones down at it."""
    mount_m = rig[0].base_from_lidar[:3, 3]
    lowest = -rig[0].elevations[0]
    sees_road = mount_m[2] < _NEAR_ROAD_M * math.tan(lowest)
    tilt = 0.0 if sees_road and rng.random() < 0.6 else math.atan(mount_m[2] / rng.uniform(12, 40))
    tilt = min(tilt, _STEEPEST - abs(rig[0].elevations).max())
    turn = Rotation.from_euler("ZY", (-side * rng.uniform(0.3, math.pi - 0.3), tilt))
    about_mount = make_pose(mount_m * (0, 0, 1), turn.as_quat()) @ make_pose(-mount_m, (0, 0, 0, 1))
    return [replace(lidar, base_from_lidar=about_mount @ lidar.base_from_lidar) for lidar in rig]


def make_opposed_pair(rng: Random, height_m: float) -> list[Lidar]:
    """Draw two stacked units half a turn out of phase, which see a passing car at two places in one sweep."""
    upper = replace(_make_lidar(rng, 32, height_m, _MAX_RAYS // 2), shutter=1.0)
    mount = make_pose((0, 0, -0.12), Rotation.from_rotvec([rng.gauss(0, 0.015) for _ in range(3)]).as_quat())
    lower = replace(upper, base_from_lidar=upper.base_from_lidar @ mount, first_azimuth=upper.first_azimuth + math.pi)
    return [upper, lower]


def _make_lidar(rng: Random, beams: int, height_m: float, max_rays: int) -> Lidar:
    u = rng.uniform
    low, high = rng.choice(((-25, 3), (-25, 15), (-15, 15), (-30, 10), (-22, 22), (-17, 3), (u(-35, -12), u(2, 20))))
    even = np.linspace(low, high, beams)
    # Many sensors crowd their beams near the horizon.
    crowding = rng.choice((0.0, u(0, 0.4), u(0.4, 0.8)))
    degrees = even * (1 - crowding + crowding * (even / np.where(even < 0, low, high)) ** 2)
    degrees += np.array([rng.gauss(0, 0.05) for _ in range(beams)])
    tilt = Rotation.from_rotvec([rng.gauss(0, 0.012), rng.gauss(0, 0.012), 0]).as_quat()
    bias_m = rng.choice((0.003, u(0, 0.03)))
    return Lidar(
        base_from_lidar=make_pose((rng.choice((0, u(0, 1.6))), 0, height_m), tilt),
        elevations=np.radians(np.sort(degrees)),
        range_bias_m=np.array([rng.gauss(0, bias_m) for _ in range(beams)]),
        columns=min(rng.choice((512, 900, 1024, 1800, 1800, 2048)), max_rays // beams),
        first_azimuth=u(0, 2 * math.pi),
        azimuth_span=rng.choice((-2, 2)) * math.pi,
        shutter=float(rng.random() < 0.85),
        repeats=rng.random() < 0.3,
        wander=0.0,
        max_range_m=u(60, 120),
        noise_m=u(0.004, 0.035),
        dropout=rng.choice((0.0, u(0, 0.1), u(0, 0.3))),
        strays=rng.choice((0.0, u(0, 0.0005), u(0, 0.004))),
    )
