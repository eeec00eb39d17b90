"""A drive whose boxes can give exact labels: rigid bodies that hover clear of the road, seen without noise."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.simulation.raycast import NOTHING
from uniflow_train.simulation.sensors import Lidar
from uniflow_train.simulation.world import BODY, SOLID, Solid, Terrain, World, displacements
from uniflow_train.stores.categories import Category

UTM_M = (691_234.5, 5_334_567.25, 0.0)
HOVER_M = 0.6
# x, y, heading, speed, curvature, length, width, height, class
BODIES = (
    (0, 0, 0, 12, 0.03, 0, 0, 0, Category.BACKGROUND),
    (42, 12, math.pi, 15, -0.01, 4.5, 1.9, 1.3, Category.REGULAR_VEHICLE),
    (-14, -5, 0.1, 9, 0.04, 4.2, 1.8, 1.4, Category.REGULAR_VEHICLE),
    (12, -7, 2.0, 1.4, 0.1, 0.6, 0.6, 1.3, Category.PEDESTRIAN),
    (24, -9, 0.4, 0, 0, 8.0, 2.5, 2.8, Category.TRUCK),
    (2, 8, 0.2, 5, -0.02, 1.8, 0.6, 1.2, Category.BICYCLIST),
    (10, 24, 0.1, 0, 0, 50, 1.0, 9.0, Category.BACKGROUND),
    (5, -20, -0.2, 0, 0, 50, 1.0, 9.0, Category.BACKGROUND),
    (48, -2, 1.5, 0, 0, 14, 1.0, 9.0, Category.BACKGROUND),
)


def pose_of(position, roll=0.0, pitch=0.0, yaw=0.0):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("xyz", (roll, pitch, yaw), degrees=True).as_matrix(), position
    return pose


def moved(pose, xyz):
    return xyz @ pose[:3, :3].T + pose[:3, 3]


def wxyz(pose):
    return np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1).tolist()


class ExactLidar(Lidar):
    def measure(self, hits, rain, rng):
        return hits.range_m, hits.body != NOTHING, np.zeros(hits.body.shape, bool)


def lidar(mount, beams=32, columns=400, first_azimuth=0.0, span=-2 * math.pi):
    elevations = np.radians(np.linspace(-22, 6, beams))
    return ExactLidar(mount, elevations, np.zeros(beams), columns, first_azimuth, span, 1.0, True, 0.0, 70.0, 0, 0, 0)


@dataclass(eq=False)
class ExactDrive:
    """The ego vehicle turns at 0.36 rad/s. With `straight`, the others keep a constant velocity."""

    rig: list
    sweeps: int = 4
    rate_hz: int = 10
    straight: bool = False
    origin_m: tuple = UTM_M

    def __post_init__(self):
        self._drive = Drive(1, DriveOptions(self.sweeps, rate_hz=self.rate_hz))
        bodies, solids = np.zeros(len(BODIES), BODY), []
        for i, (x, y, yaw, speed, curvature, length, width, height, category) in enumerate(BODIES):
            extent = (length, width, height + HOVER_M, math.hypot(length, width) / 2)
            first = len(solids)
            solids += [Solid(0, 0, HOVER_M + height / 2, length / 2, width / 2, height / 2)] * (i > 0)
            curvature *= not (i and self.straight)
            flight = (0, 0)  # Altitude and climb.
            bodies[i] = (x, y, yaw, speed, 0, curvature, *extent, *flight, category, first, len(solids))
        flat = np.zeros(8000)
        self._drive.world = World(Terrain(flat, flat, flat, 0.0, 99.0, 0.0, 0.03), bodies, np.array(solids, SOLID))
        self._drive.rig, self._drive.sweeps = self.rig, self.sweeps + 1
        self._drive._rock_rad = np.array([0.004, 0.004, 0])
        self.world_from_simulation = pose_of(self.origin_m, yaw=130)
        self.sweep = cache(self._sweep)

    def _sweep(self, index, compensated=True):
        """Return a sweep whose boxes also hold the points that the rolling shutter smears, as labellers' boxes do."""
        self._drive.compensated = compensated
        sweep = self._drive.sweep(index)
        poses, size_m = sweep.boxes.frame_from_box.copy(), sweep.boxes.size_m + np.array([0.7, 0.7, 0.2 - HOVER_M])
        poses[:, :3, 3] += poses[:, :3, 2] * HOVER_M / 2
        size_m[:, 0] += 2 * self._drive.world.bodies["speed"][sweep.boxes.track_id] / self.rate_hz
        boxes = replace(sweep.boxes, frame_from_box=poses, size_m=size_m)
        return replace(sweep, world_from_frame=self.world_from_simulation @ sweep.world_from_frame, boxes=boxes)

    def poses(self, times_s):
        return self.world_from_simulation @ self._drive.ego_poses(np.atleast_1d(np.asarray(times_s, float)))

    def index_of(self, stamp_ns):
        return round((stamp_ns - self.sweep(0).stamp_ns) * self.rate_hz / 1e9)

    def flow_m(self, index, interval_s):
        """Return a sweep's true flow, without ego motion and in its own axes."""
        sweep, (terrain, bodies, _) = self.sweep(index), self._drive.world
        (pose,) = self._drive.ego_poses(np.array([index / self.rate_hz]))
        body, times_s = np.where(sweep.labels.track_id, sweep.labels.track_id, -1), sweep.point_time_s.astype(float)
        xyz = moved(pose, sweep.xyz)
        return displacements(terrain, bodies, body, xyz, times_s + index / self.rate_hz, interval_s) @ pose[:3, :3]

    def rays(self, index, sensor, compensated=False):
        """Return one sensor's rows in the sweep, and those points in the sensor's frame."""
        sweep = self.sweep(index, compensated)
        rows = np.flatnonzero(sweep.sensor_id == sensor)
        return rows, moved(np.linalg.inv(self.rig[sensor].base_from_lidar), sweep.xyz[rows])
