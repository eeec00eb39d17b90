"""A simulated drive: a rig in a world, yielding labelled sweeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from uniflow_core.common.arrays import Array, Bool, Float64
from uniflow_core.ops.se3 import invert, pose_flow
from uniflow_train.simulation.ground_filter import GroundFilter
from uniflow_train.simulation.hazards import Hazard, draw_hazards, stream, suitable_place
from uniflow_train.simulation.layout import Conditions
from uniflow_train.simulation.motion import Motion
from uniflow_train.simulation.places import Place
from uniflow_train.simulation.raycast import GROUND, Rays, cast
from uniflow_train.simulation.reflections import Reflections, Scan, mirror_in_glass
from uniflow_train.simulation.scene import make_world
from uniflow_train.simulation.sensors import Lidar, aim_down, make_opposed_pair, make_rig, mast_height_m
from uniflow_train.simulation.world import displacements, poses_at, top_speed
from uniflow_train.stores.records import Boxes, FlowLabels, SourceSweep

_FIRST_STAMP_NS = 1_700_000_000 * 10**9


@dataclass(frozen=True)
class DriveOptions:
    """What to fix about a drive. Whatever is None is drawn from the seed."""

    sweeps: int = 6
    place: Place | None = None
    beams: int | None = None
    height_m: float | None = None
    rate_hz: float | None = None
    grade: float | None = None
    compensated: bool | None = None
    """Whether the ego motion during a scan has been removed from its points, as datasets do."""
    rain: float | None = None
    """From 0 to 1, which is heavy."""
    speed_m_s: float | None = None
    bend: float | None = None
    """One over the road's radius."""
    rig: tuple[Lidar, ...] | None = None
    boxy: float = 0.0
    """The share of vehicles, moving or parked, that are bare boxes."""
    hazards: float = 0.0
    """From 0 to 1: scales the chance of each kind of `Hazard`."""
    forced_hazards: frozenset[Hazard] = frozenset()
    """Kinds that appear whatever their chance."""
    companion: Motion | None = None
    """How a car in the next lane moves. It is track 1, and level with the ego halfway through the drive."""
    variety: float = 0.0
    """From 0 to 1: scales the chance of the kinds of `Hazard` from `INTERIORS` on, which `hazards` does not."""
    fixed: bool = False
    """Whether the sensors stand still beside the road, up to 12 m high. Unless `rig` is given, they may tilt down."""
    traffic_m_s: tuple[float, float] | None = None
    """The range of speeds of moving vehicles and riders, in place of the place's. The ego and hazards keep theirs."""


class _Returns(NamedTuple):
    """N returns of one unit."""

    world_xyz: Float64
    reported_xyz: Float64
    """In the base frame."""
    body: Array
    delay_s: Float64
    intensity: Array
    beam_id: Array
    is_valid: Bool


class Drive:
    """One reproducible scene. Sweeps are in the base frame, whose origin is on the road."""

    def __init__(self, seed: int, options: DriveOptions) -> None:
        if options.fixed and options.speed_m_s:
            raise ValueError("a fixed sensor has no speed: leave out `fixed` or `speed_m_s`")
        rng = Random(seed)
        self.seed = seed
        self.sweeps = options.sweeps
        place = options.place or rng.choices(list(Place), (0.39, 0.21, 0.12, 0.2, 0.08))[0]
        forced = options.forced_hazards | ({Hazard.LASTING_TRAFFIC} if options.companion else set())
        self.place = options.place or suitable_place(place, forced)
        rate_hz = options.rate_hz or rng.choices((10, 20, 5, rng.uniform(5, 20)), (0.65, 0.12, 0.06, 0.17))[0]
        self.interval_ns = round(1e9 / rate_hz)
        self.interval_s = self.interval_ns / 1e9
        self.compensated = rng.random() < 0.7 if options.compensated is None else options.compensated
        indoors = self.place is Place.HALL
        weather = Random(f"rain {seed}")
        self.rain = weather.uniform(0.1, 1) * (weather.random() < 0.14) if options.rain is None else options.rain
        self.rain *= not indoors
        height_m = options.height_m or (rng.uniform(0.3, 1.9) if indoors else None)
        is_on_mast = options.fixed and not indoors
        if is_on_mast and not height_m:
            height_m = mast_height_m(rng)
        self.rig = options.rig or make_rig(rng, options.beams, height_m)
        duration_s = self.sweeps * self.interval_s
        self.hazards = draw_hazards(seed, self.place, duration_s, options.hazards, forced, options.variety)
        fitter = Random(f"rig {seed}")
        if Hazard.CLOSE_PASS in self.hazards and not (options.rig or options.beams) and fitter.random() < 0.5:
            self.rig = make_opposed_pair(fitter, height_m or fitter.uniform(1.6, 2.2))
        conditions = Conditions(
            duration_s=duration_s,
            headroom_m=max(lidar.base_from_lidar[2, 3] for lidar in self.rig),
            rain=self.rain,
            grade=options.grade,
            speed_m_s=0.0 if options.fixed else options.speed_m_s,
            bend=options.bend,
            boxy=options.boxy,
            is_fixed=options.fixed,
            highest_beam=float(self.rig[0].elevations[-1]),
            traffic_m_s=options.traffic_m_s,
        )
        streams = {kind: stream(seed, kind) for kind in self.hazards}
        self.world = make_world(rng, self.place, conditions, streams, options.companion)
        if is_on_mast and not options.rig:
            self.rig = aim_down(fitter, list(self.rig), int(np.sign(self.world.bodies[0]["y"])))
        self._reflections = Reflections.draw(seed, self.hazards)
        self._ground_filter = GroundFilter.draw(stream(seed, Hazard.GROUND_REMOVED))
        # The suspension rocks the sensors, so that their rings wander over what they hit.
        self._rock_rad = np.array([1, 1, 0]) * rng.uniform(0, 0.006) * (top_speed(self.world.bodies[0]) > 0)
        self._rock_hz = np.array([rng.uniform(0.5, 2) for _ in range(3)])

    def __iter__(self) -> Iterator[SourceSweep]:
        return (self.sweep(index) for index in range(self.sweeps))

    def sweep(self, index: int) -> SourceSweep:
        """Scan the world. The last sweep has no successor, and so no flow."""
        rng = np.random.default_rng((self.seed, index))
        hazard_rng = np.random.default_rng((self.seed, index, 1))
        time_s = index * self.interval_s
        world_from_base, world_from_next = self.ego_poses(np.array([time_s, time_s + self.interval_s]))
        scans = [self._scan(lidar, time_s, world_from_base, rng, hazard_rng) for lidar in self.rig]
        returns = _Returns(*(np.concatenate(parts) for parts in zip(*scans, strict=True)))
        labelled = index + 1 < self.sweeps
        return SourceSweep(
            stamp_ns=_FIRST_STAMP_NS + index * self.interval_ns,
            xyz=returns.reported_xyz.astype(np.float32),
            world_from_frame=world_from_base,
            labels=self._labels(returns, time_s, world_from_base, world_from_next) if labelled else None,
            boxes=self._boxes(time_s, world_from_base),
            intensity=returns.intensity,
            beam_id=returns.beam_id.astype(np.uint8),
            sensor_id=np.repeat(np.arange(len(scans), dtype=np.uint8), [len(scan.body) for scan in scans]),
            point_time_s=returns.delay_s.astype(np.float32),
            frame_from_sensor=np.stack([lidar.base_from_lidar for lidar in self.rig]),
        )

    def velocities(self, index: int, sweep: SourceSweep) -> Float64:
        """Return a labelled sweep's true velocities over ground, in its axes, over the interval that ends at it.

        That is the one that the default model describes. The stored labels are for the next.
        """
        assert sweep.labels is not None
        assert sweep.point_time_s is not None
        rows = np.flatnonzero(sweep.labels.track_id)
        velocities = np.zeros((len(sweep.xyz), 3))
        times_s = index * self.interval_s + sweep.point_time_s[rows].astype(np.float64)
        poses = sweep.world_from_frame[None] if self.compensated or not len(rows) else self.ego_poses(times_s)
        world_xyz = (poses[:, :3, :3] @ sweep.xyz[rows, :, None])[..., 0] + poses[:, :3, 3]
        terrain, bodies, _ = self.world
        back_m = displacements(terrain, bodies, sweep.labels.track_id[rows], world_xyz, times_s, -self.interval_s)
        velocities[rows] = -back_m @ sweep.world_from_frame[:3, :3] / self.interval_s
        return velocities

    def ego_poses(self, times_s: Float64) -> Float64:
        """Return (N, 4, 4) `world_from_base` at N times after the first stamp."""
        poses = poses_at(self.world.terrain, self.world.bodies, np.zeros(len(times_s), np.int64), times_s)
        rocking = self._rock_rad * np.sin(2 * np.pi * self._rock_hz * (times_s[:, None] + 10))
        poses[:, :3, :3] = poses[:, :3, :3] @ Rotation.from_rotvec(rocking).as_matrix()
        return poses

    def _scan(
        self,
        lidar: Lidar,
        time_s: float,
        world_from_base: Float64,
        rng: np.random.Generator,
        hazard_rng: np.random.Generator,
    ) -> _Returns:
        delays_s = lidar.delays_s(self.interval_s, rng)
        poses = self.ego_poses(time_s + delays_s)
        mount_m = lidar.base_from_lidar[:3, 3]
        in_base = lidar.directions(rng)
        origins = poses[:, :3, :3] @ mount_m + poses[:, :3, 3]
        rays = Rays(origins, in_base @ poses[:, :3, :3].transpose(0, 2, 1), time_s + delays_s)
        hits = cast(*self.world, rays, float(lidar.max_range_m), int(rng.integers(2**31)))
        is_valid = np.ones(hits.body.shape, bool)
        if Hazard.GLASS in self.hazards:
            is_valid = ~mirror_in_glass(self.world, rays, hits, hazard_rng)
        range_m, returned, stray = lidar.measure(hits, self.rain, rng)
        scan = Scan(rays, hits, range_m, returned & ~stray, is_valid | stray, in_base[..., 2], mount_m[2])
        self._reflections.sink(self.world, scan, lidar is self.rig[0], hazard_rng)
        kept = np.flatnonzero(returned)
        column, beam = np.divmod(kept, returned.shape[1])
        range_m = range_m.take(kept)[:, None]
        world_xyz = origins.take(column, 0) + range_m * rays.directions.reshape(-1, 3).take(kept, 0)
        if self.compensated:
            reported_xyz = (world_xyz - world_from_base[:3, 3]) @ world_from_base[:3, :3]
        else:
            reported_xyz = mount_m + range_m * in_base.reshape(-1, 3).take(kept, 0)
        body = np.where(stray, GROUND, hits.body).take(kept)
        intensity = hits.reflectance.take(kept)
        returns = _Returns(world_xyz, reported_xyz, body, delays_s[column], intensity, beam, scan.is_valid.take(kept))
        if Hazard.GROUND_REMOVED not in self.hazards:
            return returns
        is_left = self._ground_filter.leaves(self.world.terrain, world_xyz, hazard_rng)
        return _Returns._make(values[is_left] for values in returns)

    def _labels(
        self, returns: _Returns, time_s: float, world_from_base: Float64, world_from_next: Float64
    ) -> FlowLabels:
        """Each point moves with the body that its ray hit, from the instant of the hit. Limbs go with the body."""
        terrain, bodies, _ = self.world
        moved = displacements(
            terrain, bodies, returns.body, returns.world_xyz, time_s + returns.delay_s, self.interval_s
        )
        still_m = pose_flow(invert(world_from_next) @ world_from_base, returns.reported_xyz)
        category = np.where(returns.body == GROUND, 0, bodies["category"][returns.body]).astype(np.uint8)
        return FlowLabels(
            total_flow_m=(still_m + moved @ world_from_next[:3, :3]).astype(np.float32),
            is_valid=returns.is_valid,
            category=category,
            track_id=np.where(category > 0, returns.body, 0),
        )

    def _boxes(self, time_s: float, world_from_base: Float64) -> Boxes:
        terrain, bodies, _ = self.world
        tracks = np.flatnonzero(bodies["category"])
        size_m = np.stack([bodies[name][tracks] for name in ("length", "width", "height")], axis=1)
        poses = poses_at(terrain, bodies, tracks, np.full(len(tracks), time_s))
        poses[:, :3, 3] += poses[:, :3, 2] * size_m[:, 2:] / 2
        category = bodies["category"][tracks].astype(np.uint8)
        return Boxes(invert(world_from_base) @ poses, size_m.astype(np.float32), category, tracks)
