"""Bare rows of float32, as KITTI's and nuScenes' .bin files hold. Nothing in them says how long a row is."""

from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.errors import UniflowError
from uniflow_core.common.types import check_size
from uniflow_train.recordings.damage import parsing

_WIDTHS = range(3, 17)
_FEWEST_VALUES, _MOST_VALUES = 2_000, 200_000  # That are examined.
_FARTHEST_M, _NEAREST_M = 1e8, 1e-30  # Integers, read as floats, are nearer.
_SAVE = "save the scans as rows of float32, or as PCD"
_PACKED_BYTES = [size for size in range(13, 64) if size % 4]


def read_bin(path: Path, width: int) -> dict[str, Array]:
    """Return x, y, z and intensity, then nuScenes' ring, or `column_5` and so on."""
    count, rest = divmod(path.stat().st_size, 4 * width)
    check_size(count)
    if rest:
        raise UniflowError(f"the size is no multiple of {width} float32: copy it again, or check --bin-floats")
    names = ["x", "y", "z", "intensity", *["ring"] * _is_nuscenes(path)]
    names += [f"column_{number}" for number in range(len(names) + 1, width + 1)]
    return dict(zip(names, np.frombuffer(path.read_bytes(), "<f4").reshape(count, width).T, strict=False))


def checked_width(files: list[Path], given: int | None) -> int:
    """Return the floats in a row, unless the values of a typical file repeat with another period."""
    width = given or 4 + _is_nuscenes(files[0])
    path = sorted(files, key=lambda each: each.stat().st_size)[len(files) // 2]
    # `np.fromfile` would take a failing disk for the file's end.
    with parsing(path, "copy it again"), path.open("rb") as file:
        start = file.read(4 * _MOST_VALUES)
    data = np.frombuffer(start, "<f4", len(start) // 4)
    values = np.nan_to_num(data, posinf=0, neginf=0)
    if np.count_nonzero(values) < _FEWEST_VALUES:
        return width
    if size := next((size for size in _PACKED_BYTES if _starts_with_xyz(data, size)), None):
        raise UniflowError(f"{path} has rows of {size} bytes, which are not all float32: {_SAVE}")
    ranks = np.stack([rankdata(values), rankdata(abs(values))], 1)
    ranks -= ranks.mean(0)
    found = _period(ranks, width, is_given=given is not None)
    sizes_m = abs(values[: len(values) // found * found].reshape(-1, found)[:, :3])
    if np.mean((sizes_m > _FARTHEST_M) | ((sizes_m > 0) & (sizes_m < _NEAREST_M))) > 0.05:
        raise UniflowError(f"{path} does not hold float32 coordinates: {_SAVE}")
    if _runs_smoothly(ranks[:, 0], found):
        raise UniflowError(f"{path} seems to hold every x, then every y, and so on: {_SAVE}")
    if found != width:
        doubt = f", or --bin-floats {width} if that is right" if found % width == 0 else ""
        raise UniflowError(
            f"{path} seems to have {found} floats a point, not {width}: pass --bin-floats {found}{doubt}"
        )
    return width


def _starts_with_xyz(data: Float32, row_bytes: int) -> bool:
    """Say whether the odd rows of some length would. Bytes that are out of step are seldom floats of a likely size."""
    xyz = np.ndarray((data.nbytes // row_bytes, 3), "<f4", data.data, strides=(row_bytes, 4))[1::2]
    with np.errstate(invalid="ignore"):
        sizes_m = abs(xyz[(xyz != 0).any(1) & ~np.isnan(xyz).all(1)])
        are_likely = ((sizes_m == 0) | ((sizes_m > 1e-6) & (sizes_m < 1e4))).all(1)
    return bool(are_likely.sum() > 0.9 * len(sizes_m) > 100)


def _runs_smoothly(ranks: Float64, width: int) -> bool:
    """Say whether each value is more like the next than like that of the next row, as along one column."""
    to_next, to_next_row = (np.mean(abs(ranks[lag:] - ranks[:-lag])) for lag in (1, width))
    return bool(to_next < to_next_row and to_next < len(ranks) / 6)  # Chance gives a third.


def _period(ranks: Float64, width: int, is_given: bool) -> int:
    """Return `width`, or another that sorts the values into columns clearly more unlike each other."""
    total = max(np.square(ranks).mean(), 1e-9)
    explained = {
        each: np.square(ranks[: len(ranks) // each * each].reshape(-1, each, 2).mean(0)).mean() / total
        for each in {*_WIDTHS, width}
    }
    best = min(each for each in explained if explained[each] >= 0.85 * max(explained.values()))
    if best % width == 0:  # Interleaved beams or returns look a little like this too, so the user's word counts.
        return best if not is_given and explained[best] > explained[width] + 0.15 else width
    is_clear = explained[best] * len(ranks) > 100  # Chance gives about 15.
    return best if is_clear and (width % best == 0 or explained[best] > 1.1 * explained[width]) else width


def _is_nuscenes(path: Path) -> bool:
    return path.name.lower().endswith(".pcd.bin")
