"""One draw of the augmentation."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.ops.se3 import invert, make_pose
from uniflow_train.stores.augmentation import Augmentation
from uniflow_train.stores.store import Scene

_MIN_BEAMS, _MIN_POINTS = 12, 512  # That beam dropout leaves.


@dataclass(frozen=True)
class Variation:
    """One draw of the augmentation, which all the sweeps of a sample share. By default it changes nothing."""

    turn: Float64 = field(default_factory=lambda: np.eye(4))
    """About z, and perhaps mirrored."""
    beam_step: int = 1
    beam_phase: int = 0
    min_beams: int = 0
    lift_m: float = 0.0
    jitter_m: float = 0.0
    pose_noise: tuple[float, float] | None = None
    """In metres and degrees."""
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    dip_m: tuple[float, ...] = ()
    """The arguments of `GroundSurface.sunk`."""
    merges_lidars: bool = False
    is_tracked: bool = False

    @classmethod
    def draw(cls, vary: Augmentation, rng: np.random.Generator, drops_beams: bool) -> "Variation":
        """Options that are off draw nothing, so that adding one leaves earlier runs their samples."""
        turn = np.eye(4)
        if vary.turn:
            half = rng.uniform(0, math.pi)
            turn = make_pose((0, 0, 0), (0, 0, math.sin(half), math.cos(half)))
            turn[:, 1] *= rng.choice((-1, 1))
        step = int(rng.choice(vary.beam_steps)) if rng.random() < vary.beam_dropout * drops_beams else 1
        phase = int(rng.integers(step))
        drift = rng.random() ** 2
        if vary.flip:
            turn[:2] *= np.where(rng.random((2, 1)) < vary.flip, -1, 1)
        is_lifted = vary.height_shift and rng.random() < vary.height_shift
        lift_m = rng.uniform(min(vary.height_shift_m), max(vary.height_shift_m)) if is_lifted else 0.0
        noise = (drift * vary.pose_noise_m, drift * vary.pose_noise_deg)
        has_dip = vary.ground_left and rng.random() < vary.ground_left
        dip_m = tuple(rng.uniform((-22, -22, 4, 0.3), (22, 22, 16, 1.2)).tolist()) if has_dip else ()
        merges = bool(vary.merged_lidars and rng.random() < vary.merged_lidars)
        is_tracked = bool(vary.tracked and rng.random() < vary.tracked)
        return cls(turn, step, phase, _MIN_BEAMS, lift_m, vary.jitter_m, noise, rng, dip_m, merges, is_tracked)

    def rows(self, scene: Scene, index: int, count: int) -> Array:
        """Return which of a sweep's points stay."""
        beam_id = scene.beam_id(index) if self.beam_step > 1 else None
        if beam_id is None or not count or beam_id.max() < self.min_beams * self.beam_step:
            return np.arange(count)
        kept = beam_id % self.beam_step == self.beam_phase
        if self.min_beams and (lack := _MIN_POINTS - np.count_nonzero(kept)) > 0:
            kept[self.rng.permutation(np.flatnonzero(~kept))[:lack]] = True
        return np.flatnonzero(kept)

    def pose(self, scene: Scene, index: int, anchor: int) -> Float64:
        """Return a sweep's pose in the anchor sweep's frame, as imperfect odometry would report it."""
        if index == anchor + 1:
            pose = invert(scene.next_from_this(anchor))
        else:
            pose = invert(scene.pose(anchor)) @ scene.pose(index)
        if self.pose_noise is None:
            return pose
        turn = Rotation.from_rotvec(self.rng.normal(0, self.pose_noise[1], 3), degrees=True)
        return pose @ make_pose(self.rng.normal(0, self.pose_noise[0], 3), turn.as_quat())

    def jitter(self, xyz: Float32) -> Float32:
        """Add the noise, in place."""
        if self.jitter_m:
            xyz += self.rng.standard_normal(xyz.shape, np.float32).clip(-5, 5) * np.float32(self.jitter_m)
        return xyz
