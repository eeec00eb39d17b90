"""A native dataset into a store: scene by scene, in parallel, and resumably."""

import difflib
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from uniflow_core.common.errors import UniflowError, brief
from uniflow_train.datasets import linefit
from uniflow_train.datasets.preparation import Recipe, prepare
from uniflow_train.datasets.readers.common import describe_damage
from uniflow_train.datasets.sources import Dataset, Paper, Request, SourceScene
from uniflow_train.output import discard_drafts, staged
from uniflow_train.progress import progress
from uniflow_train.stores import index
from uniflow_train.stores.records import SourceSweep
from uniflow_train.stores.resuming import present_scenes
from uniflow_train.stores.store import find_scenes
from uniflow_train.stores.workers import in_workers
from uniflow_train.stores.writing import write_scene

Attributes = dict[str, str | float]


@dataclass(frozen=True)
class Options:
    """The options of `uniflow_train convert`. docs/guides/datasets.md explains them."""

    split: str | None = None
    scenes: Sequence[str] = ()
    lidars: Sequence[str] = ()
    masks: Path | None = None
    ground: str | None = None
    profile: str = "default"
    rate_hz: float = 10
    shard: tuple[int, int] = (0, 1)
    workers: int | None = None
    force: bool = False


class Outcome(NamedTuple):
    """How many scenes were written, how many were there already, and the names of the damaged."""

    written: int
    finished: int
    damaged: list[str]


class _DamageError(Exception):
    """A scene's source cannot be read. Unlike a failure to write, this says nothing about the other scenes."""


def convert(
    source: str, root: Path, store: Path, options: Options, warn: Callable[[str], None] = lambda _: None
) -> Outcome:
    """Convert the scenes that the store lacks. `source` names a module in `readers`; `warn` hears of damaged scenes."""
    dataset: Dataset = importlib.import_module(f"uniflow_train.datasets.readers.{source}").DATASET
    is_paper, ground = options.profile == "paper", _ground(dataset, options)
    recipe = Recipe(dataset, dataset.paper if is_paper else Paper(), ground == "linefit", _stride(dataset, options))
    if options.masks and not dataset.has_masks:
        raise UniflowError(f"{dataset.title} has no official masks: leave out --masks")
    if store.exists() and not store.is_dir():
        raise UniflowError(f"{store} is a file, and the output is a folder: choose another output")
    lidars = _lidars(dataset, options.lidars)
    request = Request(root.absolute(), options.split, lidars, options.masks, ground == "map", empty_boxes=is_paper)
    split = dataset.find(request)
    attributes: Attributes = {
        "source": source,
        "profile": options.profile,
        "frame": recipe.paper.frame,
        "ground": ground,
        "rate_hz": options.rate_hz,
        "lidars": " ".join(lidars),
        "masks": split.masks if recipe.stride == 1 else "",
        "split": split.name,
    }
    chosen = _chosen(split.scenes, options.scenes)
    present, stale = _present(store, attributes, {scene.name for scene in chosen} if options.force else set())
    own = chosen[options.shard[0] :: options.shard[1]]
    # While scenes made another way remain, a forced run is a change of settings, which resumes like any other.
    is_redo = options.force and stale.isdisjoint(scene.name for scene in own)
    missing = [scene for scene in own if is_redo or scene.name not in present]
    if options.shard[1] == 1:  # Otherwise another shard may be writing them just now.
        discard_drafts(store, (index.TOTAL, index.LABELLED, index.SCORED))
    damaged = _write_all(missing, _Target(store, recipe, attributes), options.workers, warn)
    return Outcome(len(missing) - len(damaged), len(own) - len(missing), damaged)


def _ground(dataset: Dataset, options: Options) -> str:
    ground = options.ground or ("node" if options.profile != "paper" else "map" if dataset.has_map else "linefit")
    if ground == "map" and not dataset.has_map:
        raise UniflowError(f"{dataset.title} comes without a height map: give --ground node or linefit")
    if ground == "linefit":
        linefit.check_installed()
    return ground


def _stride(dataset: Dataset, options: Options) -> int:
    strides = {dataset.rate_hz / stride: stride for stride in (1, 2, 4, 5, 10, 20) if stride <= dataset.rate_hz}
    if options.rate_hz not in strides:
        raise UniflowError(
            f"{dataset.title} has {dataset.rate_hz} sweeps a second, and none is interpolated: "
            f"give a --rate of {', '.join(f'{rate:g}' for rate in strides)}"
        )
    return strides[options.rate_hz]


def _lidars(dataset: Dataset, wanted: Sequence[str]) -> tuple[str, ...]:
    """Return the wanted sensors in the dataset's own order and spelling."""
    names = {name.strip().lower() for each in wanted for name in each.split(",")} - {""}
    if names and not dataset.lidars:
        raise UniflowError(f"{dataset.title} offers no choice of LiDARs: leave out --lidar")
    if unknown := names - {"all", *map(str.lower, dataset.lidars)}:
        raise UniflowError(f"{dataset.title} has no LiDAR {min(unknown)}: give all, or {', '.join(dataset.lidars)}")
    chosen = tuple(name for name in dataset.lidars if names & {"all", name.lower()})
    means_all = chosen == dataset.lidars and not dataset.default_lidars
    return dataset.default_lidars if means_all or not chosen else chosen


def _chosen(scenes: list[SourceScene], wanted: Sequence[str]) -> list[SourceScene]:
    by_name = {scene.name: scene for scene in scenes}
    if twins := [scene.name for scene in scenes if by_name[scene.name] is not scene]:
        raise UniflowError(f"the scene {twins[0]} is there twice: give the folder of one copy as the root")
    for name in set(wanted) - by_name.keys():
        nearest = difflib.get_close_matches(name, by_name, 1, 0)[0]
        raise UniflowError(f"this split has no scene {name}: did you mean {nearest}?")
    return [by_name[name] for name in sorted(set(wanted) or by_name)]


def _present(store: Path, attributes: Attributes, replaceable: set[str]) -> tuple[set[str], set[str]]:
    """Return the store's scenes that were made this way, and the others, refusing any that may not be replaced."""
    same, stale = set[str](), set[str]()
    for path, found in present_scenes(store, lambda path: path.stem in replaceable, "convert"):
        if found is None:
            stale.add(path.stem)
            continue
        differing = [name for name, value in attributes.items() if found.get(name) != value]
        (stale if differing else same).add(path.stem)
        if differing and path.stem not in replaceable:
            name = differing[0]
            can_replace = not replaceable and {"source", "split"}.isdisjoint(differing)
            raise UniflowError(
                f"{path} has {name} {found.get(name) or 'none'}, and this run has {attributes[name] or 'none'}: "
                f"choose another output{', or pass --force to convert it again' * can_replace}"
            )
    return same, stale


class _Target(NamedTuple):
    """Where and how every scene of a run is written."""

    store: Path
    recipe: Recipe
    attributes: Attributes


def _write_all(
    scenes: list[SourceScene], target: _Target, workers: int | None, warn: Callable[[str], None]
) -> list[str]:
    """Write some scenes and the index, and return the names of the damaged."""
    store, files, damaged = target.store, [f"{scene.name}.h5" for scene in scenes], []
    discard_drafts(store, files)
    try:
        with closing(in_workers(partial(_write, target), scenes, workers)) as results:
            for name, cause in progress(results, "Converting", len(scenes)):
                if cause:
                    damaged.append(name)
                    kept = "; the store keeps its earlier file" * (store / f"{name}.h5").exists()
                    warn(f"skipped the scene {name}, because {cause}{kept}")
    finally:
        discard_drafts(store, files)
    if find_scenes(store):
        index.write_index(store)
    return sorted(damaged)


def _write(target: _Target, scene: SourceScene) -> tuple[str, str]:
    """Write one scene, whole or not at all. Return its name, and what is wrong with its source."""
    store, recipe, attributes = target
    path = store / f"{scene.name}.h5"
    try:
        if path.parent != store or path.name.startswith("."):
            raise _DamageError("its name cannot be a file's")
        with staged(path, force=True) as draft:
            write_scene(draft, _blamed(prepare(scene, recipe)), **attributes)  # type: ignore[arg-type]
    except _DamageError as error:
        return scene.name, str(error)
    except OSError as error:
        cause = error.strerror or brief(error)
        raise UniflowError(
            f"cannot write {path} ({cause}): check the permissions and the free space, and run this again"
        ) from None
    return scene.name, ""


def _blamed(sweeps: Iterator[SourceSweep]) -> Iterator[SourceSweep]:
    try:
        yield from sweeps
    except MemoryError:
        raise UniflowError("a worker ran out of memory: try fewer --workers") from None
    except ImportError:
        raise
    except Exception as error:  # Damage surfaces as almost any kind of error.
        raise _DamageError(describe_damage(error)) from None
