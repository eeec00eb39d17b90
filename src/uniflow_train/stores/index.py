"""A store's index files, in the form that OpenSceneFlow's tools read: pickled lists of [scene, stamp]."""

import pickle
from pathlib import Path
from typing import NoReturn

from uniflow_train.output import staged
from uniflow_train.recordings.damage import parsing
from uniflow_train.stores.store import Scene, find_scenes

TOTAL, LABELLED, SCORED = "index_total.pkl", "index_flow.pkl", "index_eval.pkl"

_SIGNATURE = b"uniflow_train"  # After the pickle's end, where no reader looks.


def write_index(store: Path) -> None:
    """List every sweep, the labelled ones, and those with a leaderboard's mask.

    Several processes may be adding scenes. Each looks again after writing, so whichever writes last has seen them all.
    """
    seen: dict[Path, int] = {}
    while (present := {path: path.stat().st_mtime_ns for path in find_scenes(store)}) != seen:
        seen = present
        lists: dict[str, list[list[str]]] = {TOTAL: [], LABELLED: [], SCORED: []}
        for path in seen:
            with Scene(path) as scene:
                for index, key in enumerate(scene.keys):
                    belongs = (True, scene.is_labelled(index), scene.has(index, "eval_mask"))
                    for rows, is_member in zip(lists.values(), belongs, strict=True):
                        rows += [[scene.name, key]] * is_member
        if not _is_ours(store / SCORED):
            del lists[SCORED]
        elif not lists[SCORED]:
            del lists[SCORED]
            (store / SCORED).unlink(missing_ok=True)
        for name, rows in lists.items():
            with staged(store / name, force=True) as draft:
                draft.write_bytes(pickle.dumps(rows, protocol=4) + _SIGNATURE)


def _is_ours(path: Path) -> bool:
    """A user may put an index of their own there, to choose the sweeps to score."""
    return not path.exists() or path.read_bytes().endswith(_SIGNATURE)


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}, which loading would have to run")


def read_index(path: Path) -> set[tuple[str, str]]:
    """Return the scenes and stamps in an index, without running any code that it names."""
    with parsing(path, "replace or remove it", "is not a list of scenes and stamps"), path.open("rb") as file:
        return {(str(scene), str(key)) for scene, key in _DataOnly(file).load()}
