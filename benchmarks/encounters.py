"""Seeded encounters in a hall: a robot with a planar scanner, and people who do not make way for it."""

from typing import NamedTuple

import numpy as np

GOAL_M = np.array([8.0, 0.0])  # The robot starts at the origin, and faces it.
HALL_M = np.array([[-8.0, -6.0], [16.0, 6.0]])  # Two corners. People come and go through the walls, as through doors.
BODY_RADIUS_M = 0.25
HEADINGS_DEG = {"cross": (50, 130), "meet": (165, 180), "overtake": (0, 15)}  # To either side of the robot's.

SCAN_HZ = 10
SCANNER_HEIGHT_M = 0.3
BEARINGS = np.radians(np.arange(-180, 180, 0.5))
_RANGE_NOISE_M = 0.01
_LOST_SHARE = 0.01  # Of the rays.

_PILLAR_RADIUS_M = 0.2
_GATE_M = 0.8  # A door. Weights that keep a robot away from people must not keep it from passing one.
_LEG_RADIUS_M = 0.06
_HIP_M = 0.1  # From the body's centre to a leg.
_STRIDE_M = 1.3  # Two steps.
_SWING_M = 0.2  # A shin stays nearly still while its foot is down: about the stride over 2 pi.
_AIM_M_S = 0.45  # People are aimed at a robot that drives straight on at this speed.


class Walker(NamedTuple):
    """Walks past `target_m` at `target_s`, and weaves and changes pace on the way."""

    kind: str
    target_m: np.ndarray
    target_s: float
    heading: float
    speed_m_s: float
    weave_m: np.ndarray
    """The amplitudes along and across the heading."""
    weave_period_s: np.ndarray
    phase: float

    def centre_m(self, time_s: float) -> np.ndarray:
        since_s = time_s - self.target_s
        weave_m = self.weave_m * np.sin(2 * np.pi * since_s / self.weave_period_s)
        return self.target_m + (weave_m + (self.speed_m_s * since_s, 0)) @ axes(self.heading)

    def legs_m(self, time_s: float) -> np.ndarray:
        swing_m = _SWING_M * np.sin(2 * np.pi * self.speed_m_s * time_s / _STRIDE_M + self.phase)
        return self.centre_m(time_s) + np.array([[swing_m, _HIP_M], [-swing_m, -_HIP_M]]) @ axes(self.heading)


class Encounter:
    """One to three people on collision courses, or nobody and a narrow gate. The seeds take the kinds in turn."""

    def __init__(self, seed: int, is_empty: bool = False) -> None:
        self.seed = seed
        self._rng = rng = np.random.default_rng(seed)
        self.pillars_m = rng.uniform((-2, 2.5), (12, 5), (6, 2)) * np.array([[1, 1], [1, -1]] * 3)
        if is_empty:
            self.pillars_m[:2] = [(GOAL_M[0] / 2, side * (_GATE_M / 2 + _PILLAR_RADIUS_M)) for side in (-1, 1)]
        kinds = [list(HEADINGS_DEG)[seed % 3], *rng.choice(list(HEADINGS_DEG), rng.integers(3))]
        self.walkers = [] if is_empty else [_walker(str(kind), rng) for kind in kinds]

    def scan(self, pose: np.ndarray, time_s: float) -> np.ndarray:
        """Return the ranges seen from x, y and yaw, with NaN for a lost ray."""
        rays = np.stack([np.cos(BEARINGS + pose[2]), np.sin(BEARINGS + pose[2])], 1) + 1e-12
        range_m = ((HALL_M[:, None] - pose[:2]) / rays).max(0).min(1)
        legs_m = [leg for walker in self.walkers for leg in walker.legs_m(time_s)]
        centres_m = np.array([*self.pillars_m, *legs_m]) - pose[:2]
        radii_m = np.repeat([_PILLAR_RADIUS_M, _LEG_RADIUS_M], [len(self.pillars_m), len(legs_m)])
        along_m = rays @ centres_m.T
        half_chord_m2 = radii_m**2 - (centres_m**2).sum(1) + along_m**2
        hit_m = along_m - np.sqrt(np.abs(half_chord_m2))
        range_m = np.minimum(range_m, np.where((half_chord_m2 > 0) & (hit_m > 0), hit_m, np.inf).min(1))
        range_m += self._rng.normal(0, _RANGE_NOISE_M, len(rays))
        return np.where(self._rng.random(len(rays)) < _LOST_SHARE, np.nan, range_m)


def axes(yaw: float) -> np.ndarray:
    """Return the rows that point forwards and to the left."""
    return np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])


def _walker(kind: str, rng: np.random.Generator) -> Walker:
    target_s = rng.uniform(5, 13)
    return Walker(
        kind=kind,
        target_m=np.array([_AIM_M_S * target_s, 0]) + rng.uniform(-0.2, 0.2, 2),
        target_s=target_s,
        heading=np.radians(rng.uniform(*HEADINGS_DEG[kind])) * rng.choice((-1, 1)),
        speed_m_s=rng.uniform(0.8, 1.5),
        weave_m=rng.uniform(-0.15, 0.15, 2),
        weave_period_s=rng.uniform(5, 9, 2),
        phase=rng.uniform(0, 2 * np.pi),
    )
