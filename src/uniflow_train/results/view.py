"""Pictures, animations and 3D recordings of an annotated bag, of a scene's labels, or of a map."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.types import Flow, State
from uniflow_train.output import staged
from uniflow_train.progress import progress
from uniflow_train.recordings.flow_bag import FlowBag
from uniflow_train.recordings.reader import open_bag
from uniflow_train.results.map_files import draw_map, is_grid_file, is_point_file, read_points
from uniflow_train.results.pictures import Shot, draw, fitting_range_m

_MOST_SWEEPS = {".png": 1, ".gif": 300, ".rrd": sys.maxsize}


class Selection(NamedTuple):
    """What to draw."""

    sweep: int | None = None
    range_m: float | None = None
    """Half the picture's width. By default it fits the scene."""
    topic: str | None = None
    warn: Callable[[str], None] = lambda _: None
    """Hears what is left out of a bag that is cut off or malformed."""


_DEFAULT = Selection()


def view(source: Path, output: Path, selection: Selection = _DEFAULT, force: bool = False) -> int:
    """Draw one sweep into a .png, or the sweeps from it onwards into a .gif or a .rrd. Return how many were drawn."""
    suffix = output.suffix.lower()
    if suffix not in _MOST_SWEEPS:
        raise UniflowError(
            f"cannot tell the format of {output}: end its name in .png for a picture, .gif, or .rrd for Rerun"
        )
    if suffix == ".png" and (is_point_file(source) or is_grid_file(source)):
        _check_is_one_cloud(source, selection)
        with staged(output, force) as draft:
            draw_map(source, selection.range_m, selection.warn).figure.canvas.print_figure(draft, format="png")
        return 1
    shots = _shots(source, selection, _MOST_SWEEPS[suffix])
    with staged(output, force) as draft:
        if suffix == ".rrd":
            from uniflow_train.results import view_3d  # Needs the `rerun` extra.

            return view_3d.save(shots, draft)
        if suffix == ".gif":
            return _animate(shots, selection.range_m, draft)
        (shot,) = shots
        draw(shot, selection.range_m or fitting_range_m(shot)).save(draft)
        return 1


def view_live(source: Path, selection: Selection) -> int:
    """Show the sweeps in Rerun's viewer. Return how many."""
    from uniflow_train.results import view_3d

    shots = _shots(source, selection, _MOST_SWEEPS[".rrd"])
    return view_3d.show(chain([next(shots)], shots))  # Bad input opens no window.


def _animate(shots: Iterator[Shot], range_m: float | None, path: Path) -> int:
    images, stamps_ns = [], []
    for shot in shots:
        range_m = range_m or fitting_range_m(shot)
        images.append(draw(shot, range_m).quantize(method=2, dither=0))  # type: ignore[arg-type]
        stamps_ns.append(shot.flow.stamp_ns)
    interval_ms = np.median(np.diff(stamps_ns)) / 1e6 if len(images) > 1 else 100
    duration_ms = int(np.clip(interval_ms, 20, 1000))
    images[0].save(path, save_all=True, append_images=images[1:], duration=duration_ms, loop=0)
    return len(images)


def _shots(source: Path, selection: Selection, limit: int) -> Iterator[Shot]:
    if source.suffix.lower() == ".h5":
        return _scene_shots(source, selection.sweep, limit)
    if is_grid_file(source) or (is_point_file(source) and limit == _MOST_SWEEPS[".gif"]):
        raise UniflowError(f"{source} can only be drawn as a still picture: end the output's name in .png")
    if is_point_file(source):
        _check_is_one_cloud(source, selection)
        return iter([_map_shot(source, selection)])
    return _bag_shots(source, selection, limit)


def _check_is_one_cloud(source: Path, selection: Selection) -> None:
    if selection.sweep or selection.topic:
        raise UniflowError(f"{source} has neither sweeps nor topics: leave out --sweep and --topic")


def _map_shot(source: Path, selection: Selection) -> Shot:
    """The points count from their middle, which float32 can hold."""
    _, xyz = read_points(source, selection.warn)
    xyz = (xyz - xyz.sum(0) / max(len(xyz), 1)).astype(np.float32)
    return Shot(source.name, xyz, Flow(0, np.zeros_like(xyz), np.full(len(xyz), State.STATIC, np.uint8)))


def _chosen(source: Path, count: int, sweep: int | None, default: int, limit: int) -> range:
    first = min(default, count - 1) if sweep is None else sweep
    if not 0 <= first < count:
        raise UniflowError(f"{source} has {count} sweeps to draw, numbered from 0: give a lower --sweep")
    return range(first, min(first + limit, count))


def _bag_shots(source: Path, selection: Selection, limit: int) -> Iterator[Shot]:
    with open_bag(source, selection.warn) as opened:
        bag = FlowBag(opened, selection.topic)
        # The first sweep has no estimate, and the fourth is the first with a full history.
        chosen = _chosen(source, bag.sweeps, selection.sweep, 1 if limit > 1 else 3, limit)
        sweeps = islice(bag.read(chosen.start), len(chosen))
        if (first := next(sweeps, None)) is None:
            raise UniflowError(
                f"no cloud of {source} can be read from sweep {chosen.start} on: give a lower --sweep, or copy it again"
            )
        for number, cloud, flow in progress(chain([first], sweeps), "Drawing", len(chosen)):
            title = f"{bag.topic}, sweep {number}: {len(cloud):,} points in frame {cloud.frame_id}"
            yield Shot(title, cloud.columns("x", "y", "z"), flow)


def _scene_shots(source: Path, sweep: int | None, limit: int) -> Iterator[Shot]:
    from uniflow_train.stores.store import Scene  # Needs the `train` extra, which bags do not.

    with Scene(source) as scene:
        labelled = scene.labelled()
        if not labelled:
            raise UniflowError(f"{source} has no labelled sweep: give a scene with labels")
        chosen = _chosen(source, len(labelled), sweep, 0, limit)
        for number in progress(chosen, "Drawing"):
            index = labelled[number]
            xyz = scene.xyz(index)
            flow = replace(scene.true_flow(index, xyz), odom_from_lidar=scene.pose(index))
            yield Shot(f"{source.name}, sweep {index}: labels of {len(xyz):,} points", xyz, flow)
