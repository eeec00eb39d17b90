"""The places where other programs save their flow. docs/guides/evaluation.md gives the layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.errors import UniflowError, brief
from uniflow_train.evaluation.sweeps import SweepRef
from uniflow_train.recordings.damage import raise_unless_damage
from uniflow_train.stores.store import Scene, find_scenes

FLOW, ROWS = "flow", "rows"
"""The arrays of an .npz file."""

_SUFFIXES = (".npy", ".npz")
_LAYERS = Path("layers/pred")  # In a store, OpenSceneFlow keeps a folder here for each method.


class Saved(NamedTuple):
    """A sweep's flow as it was saved, of any shape and type."""

    place: str
    """Where it is, for messages."""
    flow: Array
    rows: Array | None = None
    """Which points it is for, if the file says."""


@dataclass(frozen=True)
class NumpyFiles:
    """FOLDER/SCENE/SWEEP.npy or .npz."""

    folder: Path

    @property
    def name(self) -> str:
        """Its slash tells a folder `nsfp` from the method."""
        return f"{self.folder}/"

    def check_complete(self, refs: Sequence[SweepRef]) -> None:
        """Refuse a folder that lacks any of these sweeps, since a score on the rest could not be compared."""
        _check_names_differ(refs)
        stems = [self.folder / path.stem / key for path, keys in _keys_by_scene(refs) for key in keys]
        if missing := [stem for stem in stems if not _files(stem)]:
            other = next((path for path in self.folder.rglob("[!.]*") if path.is_file()), None)
            holds = f"; it holds {other or 'no files'}" if len(missing) == len(refs) else ""
            raise UniflowError(
                f"{self.folder} lacks {len(missing):,} of the {len(refs):,} sweeps, such as {missing[0]}.npy{holds}: "
                "write one .npy or .npz for each, named as the scene's file and the sweep's group are"
            )

    def load(self, scene: Scene, index: int) -> Saved:
        """Read a sweep's file, without running any pickle."""
        path, *others = _files(self.folder / scene.name / scene.keys[index])
        if others:
            raise UniflowError(f"{path} and {others[0].name} are for one sweep: remove one")
        try:
            with path.open("rb") as file:
                loaded = np.load(file, allow_pickle=False)
                names = [FLOW] if isinstance(loaded, np.ndarray) else loaded.files
                name = FLOW if FLOW in names or len(names) != 1 else names[0]
                if name not in names:
                    raise UniflowError(f"{path} holds {', '.join(names) or 'nothing'}: name the flow's array `{FLOW}`")
                flow = loaded if isinstance(loaded, np.ndarray) else loaded[name]
                rows = loaded[ROWS] if ROWS in names else None
        except Exception as error:  # NumPy's, zipfile's and zlib's.
            raise_unless_damage(error, path)
            cause = "it is no NumPy file, or holds pickled objects" if "pickle" in str(error) else brief(error)
            raise UniflowError(f"cannot read {path} ({cause}): write plain arrays with numpy.save or savez") from None
        if not isinstance(flow, np.ndarray):  # What torch.save writes is a zip file too.
            raise UniflowError(f"{path} holds no NumPy array: write it with numpy.save or savez")
        return Saved(str(path), flow, rows)


@dataclass(frozen=True)
class SceneArrays:
    """An array of the method's name in each sweep's HDF5 group, as OpenSceneFlow saves it."""

    array: str
    folder: Path | None = None
    """Of the files that hold it, which are named as the scenes are. By default it is looked for in each store."""

    @property
    def name(self) -> str:
        """It must differ from that of a method that `evaluate` runs itself, such as `nsfp`."""
        return f"{self.folder}/" if self.folder else f"{self.array} (saved)"

    def check_complete(self, refs: Sequence[SweepRef]) -> None:
        """Refuse flow that lacks any of these sweeps."""
        if self.folder:
            _check_names_differ(refs)
        missing = []
        for path, keys in _keys_by_scene(refs):
            holder = self._holder(path)
            present = self._keys_in(holder) if holder.is_file() else set()
            missing += [f"{key} in {holder}" for key in keys if key not in present]
        if len(missing) == len(refs) and self._holder(refs[0].path) == refs[0].path:
            names = _saved_names(refs[0])
            remedy = f"give a folder, or one of {', '.join(names)}" if names else "check the path, or save the flow"
            raise UniflowError(f"{self.array} is neither a folder nor an array in the scored sweeps: {remedy}")
        if missing:
            raise UniflowError(
                f"{len(missing):,} of the {len(refs):,} sweeps have no array {self.array}, such as {missing[0]}: "
                "save it for every scored sweep, as OpenSceneFlow's save.py does with val_index_only=true"
            )

    def load(self, scene: Scene, index: int) -> Saved:
        """Read a sweep's array."""
        key = scene.keys[index]
        with Scene(self._holder(scene.path)) as holder:
            flow = holder.column(holder.keys.index(key), self.array)
        return Saved(f"{key}/{self.array} in {holder.path}", np.asarray(flow))

    def _holder(self, scene_path: Path) -> Path:
        """A store's layer is newer than any array inside its scenes, and the two are never mixed."""
        folder = self.folder or scene_path.parent / _LAYERS / self.array
        return folder / scene_path.name if folder.is_dir() else scene_path

    def _keys_in(self, path: Path) -> set[str]:
        with Scene(path) as holder:
            return {key for index, key in enumerate(holder.keys) if self.array in holder.shapes(index)}


Source = NumpyFiles | SceneArrays


def find_source(given: Path) -> Source:
    """Interpret --predictions. A folder that exists comes before an array of the same name."""
    if given.is_dir():
        return SceneArrays(given.absolute().name, given) if find_scenes(given) else NumpyFiles(given)
    if len(given.parts) > 1:
        cause = "is a file" if given.exists() else "does not exist"
        raise UniflowError(f"{given} {cause}: give --predictions a folder, or the name of a saved array")
    return SceneArrays(given.name)


def _keys_by_scene(refs: Sequence[SweepRef]) -> Iterator[tuple[Path, list[str]]]:
    for path, own in groupby(refs, lambda ref: ref.path):
        with Scene(path) as scene:
            keys = [scene.keys[ref.number] for ref in own]
        yield path, keys


def _check_names_differ(refs: Sequence[SweepRef]) -> None:
    scenes: dict[str, Path] = {}
    for path in dict.fromkeys(ref.path for ref in refs):
        if (twin := scenes.setdefault(path.stem, path)).resolve() != path.resolve():
            raise UniflowError(f"{twin} and {path} would share their predictions: score one store at a time")


def _files(stem: Path) -> list[Path]:
    return [path for suffix in _SUFFIXES if (path := stem.with_suffix(suffix)).is_file()]


def _saved_names(ref: SweepRef) -> list[str]:
    """List the store's layers, and the sweep's arrays that could be some method's flow."""
    with Scene(ref.path) as scene:
        flow_shape = scene.xyz(ref.number).shape
        inside = {name for name, shape in scene.shapes(ref.number).items() if shape == flow_shape}
    layers = {path.parent.name for path in (ref.path.parent / _LAYERS).glob("*/*.h5")}
    return sorted((inside - {"lidar", "flow"}) | layers)
