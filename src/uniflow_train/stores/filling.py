"""Filling a store scene by scene, so that a run can be shared, stopped and resumed. `convert` and `label` do so."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from uniflow_core.common.errors import UniflowError
from uniflow_train.output import discard_drafts
from uniflow_train.progress import progress
from uniflow_train.stores.store import DamagedSceneError, Scene, find_scenes
from uniflow_train.stores.workers import in_workers

Attributes = Mapping[str, str | float]
Job = TypeVar("Job")


@dataclass(frozen=True, kw_only=True)
class Sharing:
    """How the work is shared among machines and processes, and whether finished scenes are written again."""

    shard: tuple[int, int] = (0, 1)
    workers: int | None = None
    force: bool = False


class UnusableSourceError(Exception):
    """A scene's source gives no scene. Unlike a failing disk, that says nothing about the other scenes."""


class Outcome(NamedTuple):
    """What became of one scene."""

    name: str
    failure: str = ""
    """Why its source gives no scene; empty if it was written."""
    warnings: Sequence[str] = ()


class Filled(NamedTuple):
    """How many scenes were written, how many were there already, and those that were skipped."""

    written: int
    finished: int
    failed: list[Outcome]


def difference(found: Attributes, wanted: Attributes) -> str:
    """Say how a scene's attributes differ from this run's, if they do."""
    for name, value in wanted.items():
        if found.get(name) != value:
            return f"has {name} {found.get(name) or 'none'}, and this run has {value or 'none'}"
    return ""


def current_scenes(
    store: Path, differs: Callable[[str, Attributes], str], is_own: Callable[[str], bool], force: bool, verb: str
) -> set[str]:
    """Return the names of the scenes that are as this run would write them.

    Any other scene is refused, unless it is made from this run's own input and `force` allows replacing it.
    """
    if store.exists() and not store.is_dir():
        raise UniflowError(f"{store} is a file, and the output is a folder: choose another output")
    current = set()
    for path in find_scenes(store):
        try:
            with Scene(path) as scene:
                cause = differs(path.stem, scene.attributes | {"source": scene.source})
            remedy = "choose another output" + f", or pass --force to {verb} it again" * is_own(path.stem)
            refusal = cause and f"{path} {cause}: {remedy}"
        except DamagedSceneError as error:
            refusal = f"{error}; to {verb} it again, remove it or pass --force"
        except UniflowError:
            if path.exists():
                raise
            continue  # Another shard has just removed it.
        if not refusal:
            current.add(path.stem)
        elif not (force and is_own(path.stem)):
            raise UniflowError(refusal)
    return current


def write_missing(
    store: Path,
    names: Iterable[str],
    current: set[str],
    write: Callable[[Job], list[Outcome]],
    jobs_for: Callable[[list[str]], Sequence[Job]],
    options: Sharing,
    warn: Callable[[str], None],
) -> Filled:
    """Have workers write those of this shard's scenes that are not current.

    A forced run resumes like any other. Only if nothing is left to do does it write everything again.
    """
    own = sorted(names)[options.shard[0] :: options.shard[1]]
    missing = [name for name in own if name not in current] or (own if options.force else [])
    failed = []
    try:
        with closing(in_workers(write, jobs_for(missing), options.workers)) as results:
            for outcome in progress(chain.from_iterable(results), "Writing scenes", len(missing)):
                for line in outcome.warnings:
                    warn(f"in {outcome.name}, {line}")
                if outcome.failure:
                    kept = "; the store keeps its earlier file" * (store / f"{outcome.name}.h5").exists()
                    warn(f"skipped the scene {outcome.name}, because {outcome.failure}{kept}")
                    failed.append(outcome)
    finally:
        discard_drafts(store, (f"{name}.h5" for name in missing))  # Workers that are stopped cannot remove their own.
    return Filled(len(missing) - len(failed), len(own) - len(missing), sorted(failed))
