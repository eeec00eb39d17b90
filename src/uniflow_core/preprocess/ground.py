"""The ground's surface from one levelled sweep, without a map.

Each cell's floor is a candidate, unless no drivable slope leads up to it (roofs, crowns). A height field is fitted to
the candidates, coarse to fine, distrusting whatever lies far from it. Only solid patches, which a few returns cannot
make, are followed far down or rule out other floors. So strays stay local, however deep they lie.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Bool, Float32, Float64
from uniflow_core.common.jit import inline, serial, single, unsigned
from uniflow_core.ops.elimination import eliminate
from uniflow_core.ops.se3 import transform
from uniflow_core.preprocess.ground_cells import (
    CELLS,
    HALF_WIDTH_M,
    NEIGHBOUR_CELLS,
    Floors,
    Patches,
    cells_of,
    find_floors,
    find_patches,
    highest_reachable,
)

GROUND_MARGIN_M = 0.25
"""Points less than this above the surface, and all below it, are ground."""


class _Level(NamedTuple):
    spacing_m: int
    tolerance_m: float
    """The height above the surface at which a seed counts half."""
    terrain_tolerance_m: float
    """The same for seeds that are surely terrain, which are followed up a hill."""
    passes: int


_LEVELS = (
    _Level(32, 0.6, 1.0, 4),
    _Level(16, 0.3, 1.0, 4),
    _Level(8, 0.2, 0.5, 3),
    _Level(4, 0.15, 0.3, 2),
    _Level(2, 0.12, 0.12, 2),
    _Level(1, 0.1, 0.1, 1),
)
_CHUNK = 1024  # Points whose places on the grid stay in the cache.
_STIFFNESS = 0.15  # The weight, at a spacing of 1 m, that holds a node with little support where it is.
_UPRIGHT_WEIGHT = 0.03  # Of an upright floor above the surface: a wall's foot is ground, but a car's sill is not.
_ROUGHNESS_M = 0.2  # How far a floor may stand above a drivable slope: a kerb's height.
_SOLID_DEPTH_M = 0.5  # How much further than upwards the surface follows a solid floor down. Below lies a drop.
_LOOSE_DEPTH_M = 0.2  # The same for a loose floor, which may be a reflection.

# The first plane.
_NEAR_M = 12.0  # The scale on which a floor's weight falls with its range.
_LOOSE_WEIGHT = 0.1  # Of a floor outside solid patches.
_OVERHEAD_M = 1.5  # Floors this far above the origin are left out: a sensor that looks up sees more ceiling than floor.
_PLANE_TOLERANCES_M = (1.0, 0.7, 0.5, 0.4, 0.3)  # One for each reweighted step.
_LEVEL_PULL_M2 = 1.0  # Keeps the plane level where the floors do not fix its slope.
_ON_PLANE_M = 0.3  # A road's camber and its kerbs stay this near to a plane.
_FEW_SOLID_FLOORS = 128  # A scene with fewer cannot spare the floors that strays hide, and is searched again for them.

# Clouds without ground.
_CLEARANCE_M = 0.3  # How far the ground is taken to lie under objects' lowest returns.
_OPEN_SHARES = (0.33, 0.45)  # Of the floors on the plane: with fewer open ones there is no ground, with more there is.
_OPEN_LAYER_SHARE = 0.5  # An open floor is bare and holds this much of its cell's returns, which a bush's does not.
_ASSUMED_OPEN_FLOORS = 28  # Added to those seen, as a cluttered room has too few cells to tell.

# The previous sweep's ground, as a lattice of seeds.
_PRIOR_PLACES_M = np.mgrid[-48:49:4, -48:49:4].reshape(2, -1).astype(np.float32)  # Few beside a street's floors.
_PRIOR_WEIGHT = 0.1  # So light that the ground in view outweighs it.


@dataclass(frozen=True)
class GroundSurface:
    """The ground's height at the nodes of a 1 m grid centred on the frame's origin, level beyond its edge."""

    nodes_m: Float32

    def height_above(self, xyz: Float32) -> Float32:
        """Return how far each of the (N, 3) points lies above the ground; NaN for NaN."""
        return _height_above(self.nodes_m, xyz)

    def flatten(self, xyz: Float32, pose: Float64 | None = None) -> Float32:
        """Put (N, 3) finite points' height above the ground in place of their z, after moving them by any pose."""
        flat = xyz.copy() if pose is None else transform(pose, xyz)
        flat[:, 2] = _height_above(self.nodes_m, flat)
        return flat

    def origin_height_m(self) -> float:
        """Return how far the frame's origin lies above the ground."""
        middle = len(self.nodes_m) // 2
        return -float(self.nodes_m[middle, middle])

    def centred_on(self, place_m: Float64) -> "GroundSurface":
        """Return the surface in a frame that is shifted by whole metres."""
        along = np.arange(CELLS + 1) - HALF_WIDTH_M + len(self.nodes_m) // 2
        rows, columns = (np.clip(along + int(shift_m), 0, len(self.nodes_m) - 1) for shift_m in place_m[:2])
        return GroundSurface(self.nodes_m[np.ix_(rows, columns)] - np.float32(place_m[2]))

    def sunk(self, x_m: float, y_m: float, width_m: float, depth_m: float) -> "GroundSurface":
        """Return the surface with a smooth dip in it, as a poor fit has."""
        along = np.arange(-HALF_WIDTH_M, HALF_WIDTH_M + 1, dtype=np.float32)
        rows, columns = (np.exp(-np.minimum(((along - middle) / width_m) ** 2, 20)) for middle in (x_m, y_m))
        return GroundSurface((self.nodes_m - depth_m * np.outer(rows, columns)).astype(np.float32))

    def normal(self) -> Float64:
        """Return the unit normal of the 16 m around the origin."""
        middle = len(self.nodes_m) // 2
        near = self.nodes_m[middle - 8 : middle + 9, middle - 8 : middle + 9]
        normal = np.array([(near[0] - near[-1]).mean(), (near[:, 0] - near[:, -1]).mean(), 16], np.float64)
        return normal / np.linalg.norm(normal)


class GroundPrior(NamedTuple):
    """The previous sweep's ground."""

    surface: GroundSurface
    previous_from_this: Float64
    """(4, 4): from this sweep's levelled frame to that of `surface`."""

    def height_above(self, xyz: Float32) -> Float32:
        """Return how far (N, 3) finite points of this sweep lie above the previous one's ground."""
        return self.surface.height_above(transform(np.ascontiguousarray(self.previous_from_this, np.float64), xyz))


class _Seeds(NamedTuple):
    """(K,) arrays: the places that the surface is fitted to."""

    x_m: Float32
    y_m: Float32
    residual_m: Float32
    """The height above the surface so far, which each correction updates."""
    weight_above: Float32
    """While the seed lies above the surface."""
    weight_below: Float32
    is_terrain: Float32
    """1 or 0."""
    depth_m: Float32
    """What is added to the tolerance below the surface."""


class _Plane(NamedTuple):
    slope_x: float
    slope_y: float
    z_m: float

    def at(self, x_m: Array, y_m: Array) -> Float32:
        return np.asarray(self.slope_x * x_m + self.slope_y * y_m + self.z_m, np.float32)


def fit_ground(xyz: Float32, prior: GroundPrior | None = None) -> GroundSurface:
    """Fit the ground under (N, 3) points in a z-up frame centred near the sensor, ignoring NaN.

    `prior` fills in where the ground is hidden, and fades there over some seconds.
    """
    floors = find_floors(xyz)
    if not len(floors.cell):
        return GroundSurface(np.zeros((CELLS + 1, CELLS + 1), np.float32))
    patches = find_patches(floors)
    plane = _fit_plane(floors, patches.is_solid)
    if np.count_nonzero(patches.is_solid) < _FEW_SOLID_FLOORS:
        floors = _uncovered(xyz, floors, patches.is_solid, plane)
        patches = find_patches(floors)
        plane = _fit_plane(floors, patches.is_solid)
    above_m = floors.z_m - plane.at(floors.x_m, floors.y_m)
    is_on_plane = abs(above_m) < _ON_PLANE_M
    is_bare = patches.is_solid & ~floors.is_upright
    clearance_m = _clearance_m(floors, is_on_plane, is_bare)
    is_bare &= clearance_m < _CLEARANCE_M  # Without ground, what is bare is a bonnet or a roof.
    is_seed = _is_reachable(floors, above_m, patches.is_solid) | _is_rooted(patches, is_on_plane, is_bare)
    table = _seed_table(floors, patches, above_m).compress(is_seed, axis=1)
    if prior and np.isfinite(prior.previous_from_this).all():
        table = np.hstack([table, _prior_table(prior, plane, clearance_m)])
    nodes_m = _fit_levels(plane._replace(z_m=plane.z_m - clearance_m), _Seeds(*table))
    _step_down(nodes_m, np.stack([floors.x_m, floors.y_m, floors.z_m], axis=1).compress(is_bare, axis=0))
    return GroundSurface(nodes_m)


def ground_mask(xyz: Float32) -> Bool:
    """Return which of the (N, 3) levelled points are ground."""
    return fit_ground(xyz).height_above(xyz) < GROUND_MARGIN_M


def _fit_plane(floors: Floors, is_solid: Bool) -> _Plane:
    """Fit a plane to the floors near the sensor, starting from their median height, which depth cannot drag."""
    weights = np.where(is_solid, 1.0, _LOOSE_WEIGHT) * floors.support
    return _Plane(*_reweighted_plane(floors, weights, np.argsort(floors.z_m)))


def _uncovered(xyz: Float32, floors: Floors, is_solid: Bool, plane: _Plane) -> Floors:
    """Return the floors again, without the returns that form loose ones far under the plane."""
    least_m = plane.at(floors.x_m, floors.y_m) - _SOLID_DEPTH_M
    is_stray = ~is_solid & (floors.z_m < least_m)
    if not is_stray.any() or is_stray.all():
        return floors
    least_in_cell_m = np.full(CELLS**2 + 1, -np.inf, np.float32)
    least_in_cell_m[floors.cell[is_stray]] = least_m[is_stray]
    return find_floors(xyz.compress(xyz[:, 2] >= least_in_cell_m.take(cells_of(xyz)), axis=0))


def _clearance_m(floors: Floors, is_on_plane: Bool, is_bare: Bool) -> float:
    """Return how far the ground lies under the floors: with few open ones among them, they are objects' undersides."""
    open_floors = np.count_nonzero(is_on_plane & is_bare & (floors.share >= _OPEN_LAYER_SHARE)) + _ASSUMED_OPEN_FLOORS
    share = open_floors / (open_floors + np.count_nonzero(is_on_plane & floors.is_upright))
    return float(np.interp(share, _OPEN_SHARES, (_CLEARANCE_M, 0)))


def _is_reachable(floors: Floors, above_m: Float32, is_solid: Bool) -> Bool:
    """Say to which floors a drivable slope leads from the solid ones below them."""
    return above_m < highest_reachable(floors.cell, np.where(is_solid, above_m, np.inf)) + _ROUGHNESS_M


def _is_rooted(patches: Patches, is_on_plane: Bool, is_bare: Bool) -> Bool:
    """Say which terrain lies on the plane or is joined to it: a pit's rim and a bank are ground, however steep."""
    is_joined = np.bincount(patches.label, patches.is_terrain & is_on_plane).take(patches.label) > 0
    return patches.is_terrain & (is_on_plane | (is_bare & is_joined))


def _seed_table(floors: Floors, patches: Patches, above_m: Float32) -> Float32:
    """Return every floor as a seed, in (7, M) rows that are the fields of `_Seeds`."""
    seeds = _Seeds(
        floors.x_m,
        floors.y_m,
        residual_m=above_m,
        weight_above=np.where(floors.is_upright, _UPRIGHT_WEIGHT * floors.support, floors.support),
        weight_below=floors.support,
        is_terrain=patches.is_terrain.astype(np.float32),
        depth_m=np.where(patches.is_solid, single(_SOLID_DEPTH_M), single(_LOOSE_DEPTH_M)),
    )
    return np.array(seeds, np.float32)


def _prior_table(prior: GroundPrior, plane: _Plane, clearance_m: float) -> Float32:
    """Return a lattice of seeds on the prior, like `_seed_table`'s."""
    x_m, y_m = _PRIOR_PLACES_M
    residual_m = clearance_m - prior.height_above(np.stack([x_m, y_m, plane.at(x_m, y_m)], axis=1))
    weight = np.full_like(x_m, _PRIOR_WEIGHT)
    depth_m = np.full_like(x_m, _SOLID_DEPTH_M)
    table = np.array(_Seeds(x_m, y_m, residual_m, weight, weight, np.ones_like(x_m), depth_m), np.float32)
    return table.compress(np.isfinite(residual_m), axis=1)


def _fit_levels(plane: _Plane, seeds: _Seeds) -> Float32:
    """Return the nodes of the 1 m grid, bent from the plane towards the seeds."""
    along_m = np.arange(-HALF_WIDTH_M, HALF_WIDTH_M + 1, 2 * _LEVELS[0].spacing_m)
    nodes_m = plane.at(along_m[:, None], along_m)
    for level in _LEVELS:
        nodes_m = _halve_spacing(nodes_m)
        _correct(nodes_m, seeds, level)
    return nodes_m


@inline
def _trust(ratio: float) -> float:
    """Weigh a residual, given in tolerances."""
    square = ratio * ratio
    return single(1) / (single(1) + square * square)


@serial
def _reweighted_plane(floors: Floors, weights: Array, by_height: Array) -> tuple[float, float, float]:
    """Return the fields of a `_Plane`. `weights` come in as how far each floor is believed."""
    x_m, y_m, z_m, is_upright = floors.x_m, floors.y_m, floors.z_m, floors.is_upright
    votes = np.empty(len(weights))
    most = remaining = 0.0
    for k in range(len(weights)):
        nearness = single(1) / (single(1) + (x_m[k] ** 2 + y_m[k] ** 2) / single(_NEAR_M**2)) ** 2
        weights[k] = nearness * max(weights[k] * (z_m[k] < _OVERHEAD_M), 1e-9)
        votes[k] = nearness * weights[k]
        most = max(most, weights[k])
        remaining += votes[k] / 2
    slope_x = slope_y = origin_m = 0.0
    for k in by_height:
        origin_m = z_m[k] if remaining > 0 else origin_m
        remaining -= votes[k]
    for tolerance_m in _PLANE_TOLERANCES_M:
        xx = yy = _LEVEL_PULL_M2
        xz, yz = -_LEVEL_PULL_M2 * slope_x, -_LEVEL_PULL_M2 * slope_y
        xy = x1 = y1 = total = z1 = 0.0
        for k in range(len(weights)):
            x, y = x_m[k], y_m[k]
            above_m = z_m[k] - (slope_x * x + slope_y * y + origin_m)
            is_above = above_m > 0
            trust = _trust(single(above_m) / single(tolerance_m if is_above else tolerance_m + _ON_PLANE_M))
            weight = weights[k] / most * trust * (_UPRIGHT_WEIGHT if is_upright[k] & is_above else 1.0)
            xx, xy, yy = xx + weight * x * x, xy + weight * x * y, yy + weight * y * y
            x1, y1, total = x1 + weight * x, y1 + weight * y, total + weight
            xz, yz, z1 = xz + weight * x * above_m, yz + weight * y * above_m, z1 + weight * above_m
        step = eliminate(np.array(((xx, xy, x1, xz), (xy, yy, y1, yz), (x1, y1, total + 1e-9, z1))))
        slope_x, slope_y, origin_m = slope_x + step[0], slope_y + step[1], origin_m + step[2]
    return slope_x, slope_y, origin_m


@serial
def _halve_spacing(nodes: Float32) -> Float32:
    size = 2 * len(nodes) - 1
    finer = np.empty((size, size), np.float32)
    for i in range(size):
        before, after, row = nodes[i // 2], nodes[(i + 1) // 2], finer[i]
        for j in range(len(nodes) - 1):
            row[2 * j] = single(0.5) * (before[j] + after[j])
            row[2 * j + 1] = single(0.25) * (before[j] + after[j] + before[j + 1] + after[j + 1])
        row[size - 1] = single(0.5) * (before[-1] + after[-1])
    return finer


@inline
def _locate(coordinate_m: float, spacing_m: int, width_m: int) -> tuple[int, float]:
    """Return the node before a coordinate, and the fraction of the way to the next."""
    from_edge_m, most_m = single(coordinate_m) + single(width_m // 2), single(width_m - 1e-3)
    from_edge_m = from_edge_m if from_edge_m > single(0) else single(0)  # NaN too.
    position = (from_edge_m if from_edge_m < most_m else most_m) * single(1 / spacing_m)
    node = np.int32(position)
    return int(node), position - single(node)  # type: ignore[arg-type]


@inline
def surface_z(nodes: Float32, x: float, y: float) -> float:
    """Return the height of the 1 m grid at a place."""
    i, u = _locate(x, 1, len(nodes) - 1)
    j, v = _locate(y, 1, len(nodes) - 1)
    a, b, c, d = unsigned(i), unsigned(i + 1), unsigned(j), unsigned(j + 1)
    near, far = nodes[a, c] + (nodes[a, d] - nodes[a, c]) * v, nodes[b, c] + (nodes[b, d] - nodes[b, c]) * v
    return single(near + (far - near) * u)


@serial
def _correct(nodes: Float32, seeds: _Seeds, level: _Level) -> None:
    """In each pass, move every node by the trusted mean of the residuals around it, and update those residuals."""
    x_m, y_m, residual_m, weight_above, weight_below, is_terrain, depth_m = seeds
    spacing_m, tolerance_m, terrain_tolerance_m, passes = level
    size, count = len(nodes), len(x_m)
    offsets = (0, 1, size, size + 1)
    first, shares = np.empty(count, np.int32), np.empty((count, len(offsets)), np.float32)
    for k in range(count):
        i, u = _locate(x_m[k], spacing_m, CELLS)
        j, v = _locate(y_m[k], spacing_m, CELLS)
        first[k] = i * size + j
        shares[k, 0], shares[k, 1] = (single(1) - u) * (single(1) - v), (single(1) - u) * v
        shares[k, 2], shares[k, 3] = u * (single(1) - v), u * v
    tolerance, rise = single(tolerance_m), single(terrain_tolerance_m)
    trust, step, total = np.empty(count, np.float32), np.empty(size**2, np.float32), np.empty(size**2, np.float32)
    for _ in range(passes):
        for k in range(count):
            above = weight_above[k] * _trust(residual_m[k] / max(tolerance, rise * is_terrain[k]))
            below = weight_below[k] * _trust(residual_m[k] / (tolerance + depth_m[k]))
            trust[k] = above if residual_m[k] > 0 else below
        for node in range(len(step)):
            step[node], total[node] = 0, _STIFFNESS * math.sqrt(spacing_m)
        for k in range(count):
            for corner in range(len(offsets)):
                at, weight = unsigned(first[k] + offsets[corner]), trust[k] * shares[k, corner]
                step[at] += weight * residual_m[k]
                total[at] += weight
        for node in range(len(step)):
            step[node] /= total[node]
        for i in range(size):
            for j in range(size):
                nodes[i, j] += step[unsigned(i * size + j)]
        for k in range(count):
            moved = single(0)
            for corner in range(len(offsets)):
                moved += shares[k, corner] * step[unsigned(first[k] + offsets[corner])]
            residual_m[k] -= moved


def _step_down(nodes_m: Float32, terrain: Float32) -> None:
    """Lower the nodes that are nearer to (M, 3) terrain far under the surface than to terrain on it.

    A smooth surface cannot follow a drop, as beside a bridge, and would bury whatever stands down there.
    """
    is_sunken = _height_above(nodes_m, terrain) < -_SOLID_DEPTH_M
    if is_sunken.any():
        np.minimum(nodes_m, _nearest_on_grid(terrain, is_sunken), out=nodes_m)


@serial
def _nearest_on_grid(terrain: Float32, is_sunken: Bool) -> Float32:
    """Return for each node the z of the nearest of (M, 3) points if that is sunken and within reach, or infinity."""
    z_m = np.full((CELLS + 1, CELLS + 1), np.inf, np.float32)
    nearest_m2 = np.full((CELLS + 1, CELLS + 1), np.inf, np.float32)
    for k in range(len(terrain)):
        x, y = terrain[k, 0] + single(HALF_WIDTH_M), terrain[k, 1] + single(HALF_WIDTH_M)
        own_m = terrain[k, 2] if is_sunken[k] else single(np.inf)
        for i in range(int(x) + 1 - NEIGHBOUR_CELLS, int(x) + 1 + NEIGHBOUR_CELLS):
            for j in range(int(y) + 1 - NEIGHBOUR_CELLS, int(y) + 1 + NEIGHBOUR_CELLS):
                apart_m2 = (single(i) - x) ** 2 + (single(j) - y) ** 2
                if apart_m2 < nearest_m2[unsigned(i), unsigned(j)]:
                    nearest_m2[unsigned(i), unsigned(j)], z_m[unsigned(i), unsigned(j)] = apart_m2, own_m
    return z_m


@serial
def _height_above(nodes: Float32, xyz: Float32) -> Float32:
    """As `surface_z`, with the arithmetic apart from the look-ups, so that it vectorises."""
    height, coordinates, flat = np.empty(len(xyz), np.float32), xyz.ravel(), nodes.ravel()
    corner, fractions, side = np.empty(_CHUNK, np.int32), np.empty((2, _CHUNK), np.float32), unsigned(len(nodes))
    for first in range(0, len(xyz), _CHUNK):
        own, out = coordinates[3 * first : 3 * (first + _CHUNK)], height[first : first + _CHUNK]
        for k in range(len(out)):
            x, y, z = own[unsigned(3 * k)], own[unsigned(3 * k + 1)], own[unsigned(3 * k + 2)]
            (i, fractions[0, k]), (j, fractions[1, k]) = _locate(x, 1, len(nodes) - 1), _locate(y, 1, len(nodes) - 1)
            corner[k], out[k] = i * len(nodes) + j, z if abs(x + y) < single(np.inf) else single(np.nan)
        for k in range(len(out)):
            at, u, v = unsigned(corner[k]), fractions[0, k], fractions[1, k]
            near = flat[at] + (flat[at + unsigned(1)] - flat[at]) * v
            far = flat[at + side] + (flat[at + side + unsigned(1)] - flat[at + side]) * v
            out[k] -= near + (far - near) * u
    return height
