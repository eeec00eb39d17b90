"""Planar scans of a room with walkers and carts, as each driver would publish them. Places are complex numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from uniflow_core import Sweep
from uniflow_core.io.laser_scan import Scan, ScanCloud
from uniflow_core.ops.se3 import make_pose
from uniflow_train.recordings.messages import STATIC_TF_TOPIC, TF_TOPIC, scan_message, transform_message
from uniflow_train.recordings.writer import create_bag

START_NS = 1_700_000_000 * 10**9


def box(centre, length_m, width_m, heading=1):
    corners = [
        centre + heading * complex(x * length_m, y * width_m) / 2 for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))
    ]
    return list(zip(corners, corners[1:] + corners[:1], strict=True))


ROOM = [
    *box(1 + 0.5j, 16, 11),
    *box(-5 + 4j, 2, 1),
    *box(6 - 4j, 1, 1.5),
    *box(3 + 5.5j, 0.6, 0.6),
    *box(-3 - 4.5j, 1, 1),
]
CHAIR_LEGS = [(place + complex(x, y), 0.02) for place in (-4 - 2j, 5 + 4j) for x in (0, 0.45) for y in (0, 0.45)]


@dataclass(frozen=True)
class Walker:
    """Two legs, each of which rests for half of the time."""

    start: complex
    velocity: complex
    turn_rad_s: float = field(default=0.0, kw_only=True)

    def velocity_at(self, time_s):
        return self.velocity * np.exp(1j * self.turn_rad_s * time_s)

    def place(self, time_s):
        half_rad = self.turn_rad_s * time_s / 2
        return self.start + self.velocity * time_s * np.exp(1j * half_rad) * np.sinc(half_rad / np.pi)

    def shapes(self, time_s):
        period_s = 1.1
        phase = (time_s / period_s + self.start.real) % 1
        swing = self.velocity_at(time_s) * period_s * (abs(phase - 0.5) - 0.25) * 0.8
        side = 0.1j * self.velocity_at(time_s) / abs(self.velocity)
        return [], [(self.place(time_s) + sign * (swing + side), 0.06) for sign in (1, -1)]


@dataclass(frozen=True)
class Cart(Walker):
    length_m: float = 1.1
    width_m: float = 0.6

    def shapes(self, time_s):
        return box(self.place(time_s), self.length_m, self.width_m, self.velocity_at(time_s) / abs(self.velocity)), []


def standing(time_s):
    return 0j * time_s, 0.0 * time_s


def driving(time_s):
    """Return the base's place and yaw. It weaves at 0.5 m/s, and turns at up to 1.2 rad/s."""
    return -2 + 0.5 * time_s + 0.2j * np.sin(time_s), 0.8 * np.sin(1.5 * time_s)


def pose(place, yaw, height_m=0.0):
    return make_pose((place.real, place.imag, height_m), (0, 0, np.sin(yaw / 2), np.cos(yaw / 2)))


@dataclass(frozen=True)
class Scanner:
    rays: int = 720
    view_rad: float = 2 * np.pi
    rate_hz: float = 10.0
    range_m: float = 12.0
    miss: float = np.inf
    dropout: float = 0.01
    is_reversed: bool = False
    """The array runs against the rays' order in time, although `time_increment` is positive."""
    is_clockwise: bool = False
    is_snapshot: bool = False
    is_timed: bool = True
    stamps_end: bool = False
    ray_jitter: int = 0
    """By how much the count changes from scan to scan."""
    angle_min: float | None = None
    range_min_m: float = 0.1
    place: complex = 0j
    yaw: float = 0.0
    is_upside_down: bool = False
    phase_s: float = 0.0
    frame: str = "laser"

    @property
    def base_from_lidar(self):
        return pose(self.place, self.yaw, 0.2) @ np.diag([1, -1, -1, 1] if self.is_upside_down else [1.0] * 4)


DRIVERS = {
    "rplidar": Scanner(400, rate_hz=7, dropout=0.1, is_reversed=True, ray_jitter=8),
    "rplidar-untimed": Scanner(360, rate_hz=7, dropout=0.1, is_reversed=True, is_timed=False),
    "ldlidar": Scanner(450, miss=np.nan, is_reversed=True, stamps_end=True, ray_jitter=5, angle_min=0.0),
    "urg": Scanner(1081, 1.5 * np.pi, 40, 30, miss=65.533),
    "sick": Scanner(811, 1.5 * np.pi, 15, 25, miss=0.0, range_min_m=0.0, is_clockwise=True, is_upside_down=True),
    "pointcloud_to_laserscan": Scanner(360, miss=13.0, is_snapshot=True, is_timed=False),
}


@dataclass
class World:
    movers: list = field(default_factory=list)
    path: Callable = standing
    walls: list = field(default_factory=lambda: ROOM)
    poles: list = field(default_factory=lambda: CHAIR_LEGS)
    carried: list = field(default_factory=list)
    """Poles on the robot."""
    odometry_scale: float = 1.03
    seed: int = 0

    def odom_from_base(self, time_s):
        return pose(*(self.odometry_scale * each for each in self.path(time_s)))

    def scan(self, scanner, number):
        """Return a scan, and for each ray the index of the mover that it hit, or -1."""
        rng = np.random.default_rng([self.seed, number, scanner.rays])
        count = scanner.rays + rng.integers(-scanner.ray_jitter, scanner.ray_jitter + 1)
        step_rad = scanner.view_rad / count * (-1 if scanner.is_clockwise else 1)
        first_rad = -step_rad * count / 2 if scanner.angle_min is None else scanner.angle_min
        tick_s = 0.0 if scanner.is_snapshot else abs(step_rad) / (2 * np.pi * scanner.rate_hz)
        start_s = number / scanner.rate_hz + scanner.phase_s
        times_s = start_s + tick_s * np.arange(count)[:: -1 if scanner.is_reversed else 1]
        base, yaw = self.path(times_s)
        angles = (first_rad + step_rad * np.arange(count)) * (-1 if scanner.is_upside_down else 1)
        origins, rays = base + np.exp(1j * yaw) * scanner.place, np.exp(1j * (yaw + scanner.yaw + angles))
        poles = self.poles + [(base + np.exp(1j * yaw) * place, radius_m) for place, radius_m in self.carried]
        shapes = [(self.walls, poles), *(mover.shapes(times_s) for mover in self.movers)]
        hits_m = np.array([_cast(origins, rays, *each) for each in shapes])
        ranges_m = hits_m.min(0) + rng.normal(0, 0.01, count)
        is_miss = (ranges_m > scanner.range_m) | (rng.random(count) < scanner.dropout)
        scan = Scan(
            *(first_rad, first_rad + step_rad * (count - 1), step_rad, tick_s * scanner.is_timed, 1 / scanner.rate_hz),
            *(scanner.range_min_m, scanner.range_m, np.where(is_miss, scanner.miss, ranges_m).astype(np.float32)),
            np.empty(0, np.float32),
        )
        stamp_ns = START_NS + round(1e9 * (start_s + scanner.stamps_end * tick_s * count))
        header = ScanCloud(stamp_ns, scanner.frame, 0, 0, (), 0, 0, np.empty(0, np.uint8), scan=scan)
        return ScanCloud.from_message(scan_message(header)), np.where(is_miss, -1, hits_m.argmin(0) - 1)

    def sweep(self, scanner, number, has_tf=True):
        cloud = self.scan(scanner, number)[0]
        times_s = cloud.columns("time")[:, 0] if cloud.has("time") else None
        sweep = Sweep(cloud.columns("x", "y", "z"), cloud.stamp_ns, None, scanner.base_from_lidar, times_s)
        odom_from_lidar = self.odom_from_base(seconds_of(cloud.stamp_ns)) @ scanner.base_from_lidar
        return replace(sweep, odom_from_lidar=odom_from_lidar) if has_tf else sweep

    def record(self, path, scanners, seconds, has_tf=True):
        """Write a bag with each scanner on the topic that is named after its frame, and odometry at 50 Hz."""
        scans = [self.scan(each, n)[0] for each in scanners for n in range(round(seconds * each.rate_hz))]
        events = [(cloud.stamp_ns + 10**6, cloud) for cloud in scans]
        events += [(START_NS + n * 2 * 10**7, None) for n in range(round(50 * seconds) + 15 if has_tf else 0)]
        with create_bag(path) as bag:
            for each in scanners:
                mount = transform_message("base_link", each.frame, START_NS, each.base_from_lidar)
                bag.write_transforms(STATIC_TF_TOPIC, START_NS, mount)
            for time_ns, cloud in sorted(events, key=lambda event: event[0]):
                if cloud is None:
                    odometry = transform_message("odom", "base_link", time_ns, self.odom_from_base(seconds_of(time_ns)))
                    bag.write_transforms(TF_TOPIC, time_ns, odometry)
                else:
                    bag.write_scan(f"/{cloud.frame_id}", time_ns, cloud)
        return path

    def score(self, results, scanner, settle_s=1.5):
        """Take stamps with their objects, which are in a scanner's frame, or without one in the base's."""
        found, errors, phantoms, ids = [], [], [], [set() for _ in self.movers]
        for stamp_ns, objects in results:
            if (time_s := seconds_of(stamp_ns)) < settle_s:
                continue
            world_from_frame = pose(*self.path(time_s)) @ (scanner.base_from_lidar if scanner else np.eye(4))
            across, along, _, shift = world_from_frame[0] + 1j * world_from_frame[1]
            places = objects["x"] * across + objects["y"] * along + shift
            is_phantom = np.ones(len(objects), bool)
            for mover, own in zip(self.movers, ids, strict=True):
                gaps_m = abs(places - mover.place(time_s))
                found.append(gaps_m.min(initial=9) < 0.6)
                if found[-1]:
                    nearest = objects[gaps_m.argmin()]
                    is_phantom[gaps_m.argmin()] = False
                    errors.append(abs(nearest["vx"] * across + nearest["vy"] * along - mover.velocity_at(time_s)))
                    own.add(nearest["id"])
            phantoms.append(is_phantom.sum())
        figures = {"found": np.mean(found or [1]), "error_m_s": np.median(errors or [0]), "phantoms": np.mean(phantoms)}
        return figures | {"ids": max(map(len, ids), default=0)}


def seconds_of(stamp_ns):
    return (stamp_ns - START_NS) / 1e9


@np.errstate(invalid="ignore", divide="ignore")
def _cast(origins, rays, walls, poles):
    ranges_m = np.full(len(rays), np.inf)
    for first, second in walls:
        a, b = (first - origins) / rays, (second - origins) / rays
        hit_m = a.real + (b.real - a.real) * a.imag / (a.imag - b.imag)
        ranges_m = np.where((a.imag * b.imag <= 0) & (hit_m > 0), np.fmin(ranges_m, hit_m), ranges_m)
    for centre, radius_m in poles:
        arm = (centre - origins) / rays
        hit_m = arm.real - np.sqrt(radius_m**2 - arm.imag**2)
        ranges_m = np.where(hit_m > 0, np.fmin(ranges_m, hit_m), ranges_m)
    return ranges_m
