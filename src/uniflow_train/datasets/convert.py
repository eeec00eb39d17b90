"""A native dataset into a store: scene by scene, in parallel, and resumably."""

import difflib
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uniflow_core.common.errors import UniflowError
from uniflow_train.datasets import linefit
from uniflow_train.datasets.preparation import Recipe, prepare
from uniflow_train.datasets.readers.common import describe_damage
from uniflow_train.datasets.sources import Dataset, Paper, Request, SourceScene
from uniflow_train.output import staged
from uniflow_train.stores import filling, index
from uniflow_train.stores.filling import Attributes, Filled, Outcome, UnusableSourceError
from uniflow_train.stores.records import SourceSweep
from uniflow_train.stores.writing import write_scene


@dataclass(frozen=True)
class Options(filling.Sharing):
    """The options of `uniflow_train convert`. docs/guides/datasets.md explains them."""

    split: str | None = None
    scenes: Sequence[str] = ()
    lidars: Sequence[str] = ()
    masks: Path | None = None
    ground: str | None = None
    profile: str = "default"
    rate_hz: float = 10


def convert(
    source: str, root: Path, store: Path, options: Options, warn: Callable[[str], None] = lambda _: None
) -> Filled:
    """Convert the scenes that the store lacks. `source` names a module in `readers`; `warn` hears of damaged scenes."""
    dataset: Dataset = importlib.import_module(f"uniflow_train.datasets.readers.{source}").DATASET
    is_paper = options.profile == "paper"
    ground = _ground(dataset, options)
    recipe = Recipe(dataset, dataset.paper if is_paper else Paper(), ground == "linefit", _stride(dataset, options))
    if options.masks and not dataset.has_masks:
        raise UniflowError(f"{dataset.title} has no official masks: leave out --masks")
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
    current = filling.current_scenes(
        store, lambda _, found: filling.difference(found, attributes), chosen.__contains__, options.force, "convert"
    )
    write = partial(_write, store, recipe, attributes)
    filled = filling.write_missing(
        store, chosen, current, write, lambda names: [chosen[name] for name in names], options, warn
    )
    index.write_index(store)
    return filled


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


def _chosen(scenes: list[SourceScene], wanted: Sequence[str]) -> dict[str, SourceScene]:
    by_name = {scene.name: scene for scene in scenes}
    if twins := [scene.name for scene in scenes if by_name[scene.name] is not scene]:
        raise UniflowError(f"the scene {twins[0]} is there twice: give the folder of one copy as the root")
    for name in set(wanted) - by_name.keys():
        nearest = difflib.get_close_matches(name, by_name, 1, 0)[0]
        raise UniflowError(f"this split has no scene {name}: did you mean {nearest}?")
    return {name: by_name[name] for name in sorted(set(wanted) or by_name)}


def _write(store: Path, recipe: Recipe, attributes: Attributes, scene: SourceScene) -> list[Outcome]:
    """Write one scene, whole or not at all."""
    path = store / f"{scene.name}.h5"
    if path.parent != store or path.name.startswith("."):
        return [Outcome(scene.name, "its name cannot be a file's")]
    try:
        with staged(path, force=True) as draft:
            write_scene(draft, _blamed(prepare(scene, recipe)), **attributes)  # type: ignore[arg-type]
    except UnusableSourceError as error:
        return [Outcome(scene.name, str(error))]
    return [Outcome(scene.name)]


def _blamed(sweeps: Iterator[SourceSweep]) -> Iterator[SourceSweep]:
    try:
        yield from sweeps
    except (MemoryError, ImportError, OSError):
        raise
    except Exception as error:  # Damage surfaces as almost any kind of error.
        raise UnusableSourceError(describe_damage(error)) from None
