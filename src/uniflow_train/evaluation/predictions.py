"""Flow that was predicted elsewhere, in a folder of arrays. docs/guides/evaluation.md gives the layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32
from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.ops.se3 import pose_flow
from uniflow_core.preprocess.returns import is_return
from uniflow_train.evaluation.predictors import Estimate
from uniflow_train.evaluation.sweeps import SweepRef
from uniflow_train.recordings.damage import raise_unless_damage
from uniflow_train.stores.store import Scene
from uniflow_train.stores.variation import Variation

_SUFFIXES = (".npy", ".npz")
_FLOW, _ROWS = "flow", "rows"


class Given(NamedTuple):
    """What a file says of n of its sweep's points."""

    rows: Array
    flow_m: Float32
    """(n, 3) and finite, in the next sweep's axes."""


@dataclass(frozen=True)
class Predictions:
    """A `Predictor` that reads FOLDER/SCENE/SWEEP.npy or .npz."""

    folder: Path
    is_total: bool
    """Whether the flow includes the ego motion's."""

    @property
    def name(self) -> str:
        """Its slash tells a folder `nsfp` from the method."""
        return f"{self.folder}/"

    def __call__(self, scene: Scene, index: int, count: int, stride: int, variation: Variation) -> Estimate:
        xyz = scene.xyz(index)
        next_from_this = scene.next_from_this(index)
        rows, given_m = self.read(scene, index, xyz)
        flow_m = np.zeros((count, 3), np.float32)
        flow_m[rows] = (given_m - self.is_total * pose_flow(next_from_this, xyz[rows])) @ next_from_this[:3, :3]
        return Estimate(flow_m)

    def check_complete(self, refs: Sequence[SweepRef]) -> None:
        """Refuse a folder that lacks any of these sweeps, since a score on the rest could not be compared."""
        if not self.folder.is_dir():
            cause = "is a file" if self.folder.exists() else "does not exist"
            raise UniflowError(f"{self.folder} {cause}: give --predictions a folder of SCENE/SWEEP.npy or .npz files")
        scenes: dict[str, Path] = {}
        for path in dict.fromkeys(ref.path for ref in refs):
            if (twin := scenes.setdefault(path.stem, path)).resolve() != path.resolve():
                raise UniflowError(f"{twin} and {path} would share their predictions: score one store at a time")
        if missing := [stem for stem in self._stems(refs) if not _files(stem)]:
            other = next((path for path in self.folder.rglob("[!.]*") if path.is_file()), None)
            holds = f"; it holds {other or 'no files'}" if len(missing) == len(refs) else ""
            raise UniflowError(
                f"{self.folder} lacks {len(missing):,} of the {len(refs):,} sweeps, such as {missing[0]}.npy{holds}: "
                "write one .npy or .npz for each, named as the scene's file and the sweep's group are"
            )

    def read(self, scene: Scene, index: int, xyz: Float32) -> Given:
        """Return a sweep's flow as its file has it. Ground, and points without a position, may be NaN."""
        path, *others = _files(self.folder / scene.name / scene.keys[index])
        if others:
            raise UniflowError(f"{path} and {others[0].name} are for one sweep: remove one")
        flow_m, listed = _load(path)
        is_ground = scene.ground(index)
        if listed is None:
            subsets = {"off the ground": ~is_ground, "in the official mask": scene.eval_mask(index)}
            rows = _rows_by_count(path, len(flow_m), len(xyz), subsets)
        else:
            rows = _listed_rows(path, listed, len(flow_m), len(xyz))
        is_finite = np.isfinite(flow_m).all(axis=1)
        has_place = is_return(xyz[rows].astype(float))
        if broken := np.count_nonzero(~is_finite & has_place & ~is_ground[rows]):
            raise UniflowError(
                f"{path} is NaN or infinite at {broken:,} of the points off the ground: "
                f"to have them count as static, leave them out, and list the others as `{_ROWS}` in an .npz"
            )
        return Given(rows[is_finite & has_place], flow_m[is_finite & has_place])

    def _stems(self, refs: Sequence[SweepRef]) -> Iterator[Path]:
        for path, own in groupby(refs, lambda ref: ref.path):
            with Scene(path) as scene:
                yield from (self.folder / scene.name / scene.keys[ref.number] for ref in own)


def _files(stem: Path) -> list[Path]:
    return [path for suffix in _SUFFIXES if (path := stem.with_suffix(suffix)).is_file()]


def _load(path: Path) -> tuple[Float32, Array | None]:
    """Return the (n, 3) flow, and the rows if the file lists them."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            names = [_FLOW] if isinstance(loaded, np.ndarray) else loaded.files
            name = _FLOW if _FLOW in names or len(names) != 1 else names[0]
            if name not in names:
                raise UniflowError(f"{path} holds {', '.join(names) or 'nothing'}: name the flow's array `{_FLOW}`")
            flow = loaded if isinstance(loaded, np.ndarray) else loaded[name]
            listed = loaded[_ROWS] if _ROWS in names else None
    except Exception as error:  # NumPy's, zipfile's and zlib's.
        raise_unless_damage(error, path)
        cause = "it is no NumPy file, or holds pickled objects" if "pickle" in str(error) else brief(error)
        raise UniflowError(f"cannot read {path} ({cause}): write plain arrays with numpy.save or savez") from None
    if not isinstance(flow, np.ndarray):  # What torch.save writes is a zip file too.
        raise UniflowError(f"{path} holds no NumPy array: write it with numpy.save or savez")
    flow = flow[0] if flow.ndim == 3 and len(flow) == 1 else flow  # A batch of one.
    if flow.ndim != 2 or flow.shape[1] != 3:
        remedy = "transpose it" if flow.ndim == 2 and len(flow) == 3 else "give one row of x, y and z for each point"
        raise UniflowError(f"{path} has shape {flow.shape}, not (points, 3): {remedy}")
    if flow.dtype.kind != "f":
        raise UniflowError(f"{path} holds {flow.dtype} values: give metres as float16, float32 or float64")
    with np.errstate(over="ignore"):
        return flow.astype(np.float32), listed


def _rows_by_count(path: Path, given: int, count: int, subsets: dict[str, Array | None]) -> Array:
    """Tell by their number which points a file is for."""
    if given == count:
        return np.arange(count)
    known = {name: np.flatnonzero(mask) for name, mask in subsets.items() if mask is not None}
    fitting = [rows for rows in known.values() if len(rows) == given]
    if not fitting or not np.array_equal(fitting[0], fitting[-1]):
        counts = ", ".join(f"{len(rows):,} {name}" for name, rows in known.items())
        raise UniflowError(
            f"{path} has {given:,} rows, and its sweep has {count:,} points ({counts}): "
            f"give every point's flow, or say which they are with `{_ROWS}` in an .npz"
        )
    return fitting[0]


def _listed_rows(path: Path, listed: Array, given: int, count: int) -> Array:
    remedy = f"give distinct indices from 0 to {count - 1:,}, or a bool for each of the sweep's points"
    listed = np.atleast_1d(np.squeeze(listed))
    if listed.ndim != 1 or listed.dtype.kind not in "biu" or (listed.dtype == bool and len(listed) != count):
        raise UniflowError(f"`{_ROWS}` in {path} is {listed.dtype} of shape {listed.shape}: {remedy}")
    rows = np.flatnonzero(listed) if listed.dtype == bool else listed.astype(np.int64)
    if ((rows < 0) | (rows >= count)).any() or len(np.unique(rows)) < len(rows):
        raise UniflowError(f"`{_ROWS}` in {path} repeats a point, or names one that is not there: {remedy}")
    if len(rows) != given:
        raise UniflowError(f"{path} has flow for {given:,} points, and `{_ROWS}` names {len(rows):,}: make them agree")
    return rows
