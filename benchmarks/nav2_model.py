"""A model of Nav2 Jazzy's local costmap, MPPI critics, velocity smoother and collision monitor, for a round robot.

Each takes its section of a Nav2 parameter file. `pytorch-mppi` does the optimisation. A pose is x, y and yaw in odom,
and a twist is the forward speed and the yaw rate.
"""

import numpy as np
import torch
from pytorch_mppi import MPPI
from scipy.ndimage import distance_transform_edt

from encounters import axes
from uniflow_core.io.results import StampedOccupancy

LETHAL = 254
INSCRIBED = 253
_PATH_STEP_M = 0.025  # NavFn's, which is half a cell.


class Costmap:
    """A rolling window with an obstacle layer, a static layer that takes the maximum, and an inflation layer."""

    def __init__(self, parameters: dict) -> None:
        self._parameters = parameters
        self.cell_m = parameters["resolution"]
        self._size = round(parameters["width"] / self.cell_m)
        self.corner = np.zeros(2, int)
        """The first cell, counted from odom's origin."""
        self._marks = np.zeros((self._size, self._size), bool)
        self.costs = np.zeros(self._marks.shape, np.uint8)
        """Indexed by x and then y."""

    def update(self, pose: np.ndarray, sensor_m: np.ndarray, hits_m: np.ndarray, grid: StampedOccupancy | None) -> None:
        """Take the newest scan, as points in odom, and the newest predicted grid."""
        self._roll(np.floor(pose[:2] / self.cell_m).astype(int) - self._size // 2)
        centres_m = (self.corner[:, None] + np.arange(self._size) + 0.5) * self.cell_m
        self._clear_and_mark(sensor_m, hits_m)
        self._marks &= np.hypot(centres_m[0, :, None] - pose[0], centres_m[1] - pose[1]) > self._radius_m
        self.costs = self._inflated()
        if grid is not None:
            columns, rows = ((centres_m - np.array(grid.origin_m)[:2, None]) / grid.cell_m).astype(int)
            self.costs = np.maximum(self.costs, (grid.values[np.ix_(rows, columns)].T / 100 * LETHAL).astype(np.uint8))

    def at(self, x_m: np.ndarray, y_m: np.ndarray) -> np.ndarray:
        """Return the costs at some places inside the window."""
        i = (x_m / self.cell_m - int(self.corner[0])).astype(np.int32)
        j = (y_m / self.cell_m - int(self.corner[1])).astype(np.int32)
        return self.costs.take(i * self._size + j)

    @property
    def _radius_m(self) -> float:
        return self._parameters["robot_radius"]

    def _roll(self, corner: np.ndarray) -> None:
        kept = np.argwhere(self._marks) + self.corner
        self.corner = corner
        self._marks[:] = False
        self._set(kept, True)

    def _set(self, cells: np.ndarray, value: bool) -> None:
        i, j = (cells - self.corner).T
        is_inside = (i >= 0) & (i < self._size) & (j >= 0) & (j < self._size)
        self._marks[i[is_inside], j[is_inside]] = value

    def _clear_and_mark(self, sensor_m: np.ndarray, hits_m: np.ndarray) -> None:
        source = self._parameters["obstacle_layer"]["scan"]
        range_m = np.linalg.norm(hits_m - sensor_m, axis=1)
        rays = (hits_m - sensor_m) / range_m[:, None]
        marked = np.argwhere(self._marks) + self.corner
        offsets_m = (marked + 0.5) * self.cell_m - sensor_m
        along_m = offsets_m @ rays.T
        aside_m = offsets_m @ (rays[:, ::-1] * (1, -1)).T
        is_traced = (along_m > 0) & (along_m < np.minimum(range_m, source["raytrace_max_range"]))
        self._set(marked[(is_traced & (abs(aside_m) < self.cell_m / 2)).any(1)], False)
        self._set(np.floor(hits_m[range_m < source["obstacle_max_range"]] / self.cell_m).astype(int), True)

    def _inflated(self) -> np.ndarray:
        if not self._marks.any():
            return np.zeros(self._marks.shape, np.uint8)
        layer = self._parameters["inflation_layer"]
        distance_m = distance_transform_edt(~self._marks) * self.cell_m
        decayed = (INSCRIBED - 1) * np.exp(-layer["cost_scaling_factor"] * (distance_m - self._radius_m))
        cases = [self._marks, distance_m <= self._radius_m, distance_m <= layer["inflation_radius"]]
        return np.select(cases, [LETHAL, INSCRIBED, decayed]).astype(np.uint8)


class Controller:
    """MPPI along a straight route. GoalAngleCritic is left out, as the goal has no heading."""

    def __init__(self, parameters: dict, costmap: Costmap, goal_m: np.ndarray, samples: int) -> None:
        self._parameters = parameters
        self._costmap = costmap
        self._goal_m = goal_m
        self._dt_s = parameters["model_dt"]
        self._lowest = torch.tensor([parameters["vx_min"], -parameters["wz_max"]])
        self._highest = torch.tensor([parameters["vx_max"], parameters["wz_max"]])
        self._change = torch.tensor([parameters["ax_max"], parameters["az_max"]]) * self._dt_s
        self._variance = torch.tensor([parameters["vx_std"], parameters["wz_std"]]) ** 2
        self._pose = np.zeros(3)
        self._route_m = self._path_m = goal_m[None]
        self._all_collide = False
        self.plan_m = np.zeros((0, 2))
        """The best trajectory of the last cycle."""
        free = torch.zeros(samples)
        # The state is the twist. Nav2's critics judge whole trajectories, so every cost is a terminal one.
        self._mppi = MPPI(
            dynamics=lambda twist, wanted: wanted.clamp(twist - self._change, twist + self._change),
            running_cost=lambda *_: free,
            terminal_state_cost=self._costs,
            nx=2,
            noise_sigma=self._variance.diag(),
            num_samples=samples,
            horizon=parameters["time_steps"],
            lambda_=parameters["temperature"],
            U_init=torch.zeros(parameters["time_steps"], 2),
        )

    def replan(self, pose: np.ndarray) -> None:
        """The global costmap holds no walkers, and nothing else is in the way."""
        count = int(np.linalg.norm(self._goal_m - pose[:2]) / _PATH_STEP_M) + 2
        self._route_m = np.linspace(pose[:2], self._goal_m, count)

    def command(self, pose: np.ndarray, twist: np.ndarray) -> np.ndarray:
        """Run one cycle. Like Nav2, start again if every trajectory collides, and stop if they still do."""
        self._pose = pose
        nearest = np.linalg.norm(self._route_m - pose[:2], axis=1).argmin()
        self._path_m = self._route_m[nearest:][: round(self._parameters["prune_distance"] / _PATH_STEP_M)]
        mppi = self._mppi
        for _ in range(2):
            mppi.u_init = mppi.U[-1]
            mppi.command(torch.from_numpy(twist))
            if not self._all_collide:
                mppi.U = mppi.U.clamp(self._lowest, self._highest)  # Nav2 bounds the result, and not the samples.
                return mppi.U[0].numpy().astype(float)
            mppi.U = torch.zeros_like(mppi.U)
        return np.zeros(2)

    def _costs(self, twists: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        advance_m, turn = (twists[0] * self._dt_s).unbind(-1)
        yaw = turn.cumsum(1) + self._pose[2]
        x_m = ((advance_m * yaw.cos()).cumsum(1) + self._pose[0]).numpy()
        y_m = ((advance_m * yaw.sin()).cumsum(1) + self._pose[1]).numpy()
        costs = self._speed_costs(twists[0, ..., 0].numpy()) + self._obstacle_costs(x_m, y_m)
        costs += self._path_costs(x_m, y_m, yaw[:, -1].numpy())
        if self._is_near_goal("GoalCritic"):
            costs += self._weight("GoalCritic") * np.hypot(x_m - self._goal_m[0], y_m - self._goal_m[1]).mean(1)
        best = costs.argmin()
        self.plan_m = np.stack([x_m[best], y_m[best]], 1)
        # The library weighs the control effort by the temperature, and Nav2 by gamma.
        effort = self._mppi.noise.flatten(1) @ (self._mppi.U / self._variance).flatten()
        return torch.from_numpy(costs).float() + (self._parameters["gamma"] - self._mppi.lambda_) * effort

    def _weight(self, critic: str) -> float:
        return self._parameters[critic]["cost_weight"]

    def _is_near_goal(self, critic: str, threshold: str = "threshold_to_consider") -> bool:
        return np.linalg.norm(self._goal_m - self._pose[:2]) < self._parameters[critic][threshold]

    def _speed_costs(self, speed_m_s: np.ndarray) -> np.ndarray:
        """ConstraintCritic and PreferForwardCritic."""
        excess_m_s = abs(speed_m_s - speed_m_s.clip(self._parameters["vx_min"], self._parameters["vx_max"]))
        costs = self._weight("ConstraintCritic") * excess_m_s.sum(1)
        if not self._is_near_goal("PreferForwardCritic"):
            costs += self._weight("PreferForwardCritic") * np.maximum(-speed_m_s, 0).sum(1)
        return costs * self._dt_s

    def _obstacle_costs(self, x_m: np.ndarray, y_m: np.ndarray) -> np.ndarray:
        """CostCritic, which reads every second point."""
        cells = self._costmap.at(x_m[:, ::2], y_m[:, ::2])
        collides = cells.max(1) >= INSCRIBED
        self._all_collide = collides.all()
        graded = 0 if self._is_near_goal("CostCritic", "near_goal_distance") else cells.sum(1)
        summed = np.where(collides, self._parameters["CostCritic"]["collision_cost"], graded)
        return self._weight("CostCritic") / LETHAL * summed / cells.shape[1]

    def _path_costs(self, x_m: np.ndarray, y_m: np.ndarray, last_yaw: np.ndarray) -> np.ndarray:
        """PathAlignCritic, PathFollowCritic and PathAngleCritic, which aim past the furthest point that is reached."""
        path_m = self._path_m
        ends_m = np.stack([x_m[:, -1], y_m[:, -1]], 1)
        furthest = ((path_m**2).sum(1) - 2 * ends_m @ path_m.T).argmin(1).max()
        is_free = self._costmap.at(*path_m.T) < INSCRIBED
        costs = np.zeros(len(ends_m))

        def ahead(critic: str) -> int:
            return min(furthest + self._parameters[critic]["offset_from_furthest"], len(path_m) - 1)

        if not self._is_near_goal("PathAlignCritic"):
            costs += self._weight("PathAlignCritic") * self._misalignment_m(x_m, y_m, is_free[:furthest])
        if not self._is_near_goal("PathFollowCritic"):
            first = ahead("PathFollowCritic")
            target = first + np.append(is_free[first:-1], True).argmax()
            costs += self._weight("PathFollowCritic") * np.linalg.norm(ends_m - path_m[target], axis=1)
        target_m = path_m[ahead("PathAngleCritic")]
        limit = self._parameters["PathAngleCritic"]["max_angle_to_furthest"]
        if not self._is_near_goal("PathAngleCritic") and _turn(self._pose[:2], self._pose[2], target_m) >= limit:
            costs += self._weight("PathAngleCritic") * _turn(ends_m, last_yaw, target_m)
        return costs

    def _misalignment_m(self, x_m: np.ndarray, y_m: np.ndarray, is_free: np.ndarray) -> np.ndarray | float:
        """Return each trajectory's mean distance from the free points that lie as far along the path."""
        critic = self._parameters["PathAlignCritic"]
        is_blocked = (~is_free).sum() > max(2, critic["max_path_occupancy_ratio"] * len(is_free))
        if len(is_free) < max(critic["offset_from_furthest"], 1) or is_blocked:
            return 0.0
        x_m, y_m = (each[:, :: critic["trajectory_point_step"]] for each in (x_m, y_m))
        driven_m = np.hypot(np.diff(x_m), np.diff(y_m)).cumsum(1)
        index = np.minimum(np.rint(driven_m / _PATH_STEP_M).astype(int), len(is_free) - 1)
        off_m = np.hypot(x_m[:, 1:] - self._path_m[index, 0], y_m[:, 1:] - self._path_m[index, 1])
        return (off_m * is_free[index]).sum(1) / np.maximum(is_free[index].sum(1), 1)


def smoothed(parameters: dict, last: np.ndarray, wanted: np.ndarray, period_s: float) -> np.ndarray:
    """The velocity smoother, for limits that are the same for braking as for speeding up."""
    change = np.array(parameters["max_accel"][::2]) * period_s
    wanted = wanted.clip(parameters["min_velocity"][::2], parameters["max_velocity"][::2])
    return wanted.clip(last - change, last + change)


def monitored(parameters: dict, radius_m: float, pose: np.ndarray, twist: np.ndarray, hits_m: np.ndarray) -> np.ndarray:
    """The collision monitor's approach action: slow down so that a collision stays a set time away."""
    zone = parameters["approach"]
    limit_s = zone["time_before_collision"]
    near_m = hits_m[np.linalg.norm(hits_m - pose[:2], axis=1) < radius_m + 2 * abs(twist[0]) * limit_s]
    if len(near_m) < zone["min_points"]:
        return twist
    for time_s in np.arange(0, limit_s, zone["simulation_time_step"]):
        pose = driven(pose, twist, zone["simulation_time_step"])
        if (np.linalg.norm(near_m - pose[:2], axis=1) < radius_m).sum() >= zone["min_points"]:
            return twist * time_s / limit_s
    return twist


def driven(pose: np.ndarray, twist: np.ndarray, time_s: float) -> np.ndarray:
    """Return the pose a short time later."""
    return pose + np.append(twist[0] * axes(pose[2])[0], twist[1]) * time_s


def _turn(place_m: np.ndarray, yaw: np.ndarray, target_m: np.ndarray) -> np.ndarray:
    """Return the size of the turn that would face a target."""
    x_m, y_m = (target_m - place_m).T
    return abs((np.arctan2(y_m, x_m) - yaw + np.pi) % (2 * np.pi) - np.pi)
