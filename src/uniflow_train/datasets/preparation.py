"""From a reader's sweeps to a store's: resampled, labelled, in their final frame, and with their ground marked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from uniflow_core.common.arrays import Float64
from uniflow_core.ops.se3 import invert, transform
from uniflow_core.preprocess.ground import ground_mask
from uniflow_core.preprocess.returns import is_return
from uniflow_train.datasets import linefit
from uniflow_train.datasets.labeller import label
from uniflow_train.datasets.sources import Dataset, Paper, PaperFrame, SourceScene
from uniflow_train.stores.records import SourceSweep


@dataclass(frozen=True)
class Recipe:
    """What decides a scene's contents, besides its source."""

    dataset: Dataset
    paper: Paper
    """`Paper()` changes nothing."""
    uses_linefit: bool
    stride: int


def prepare(scene: SourceScene, recipe: Recipe) -> Iterator[SourceSweep]:
    """Yield a scene's sweeps as they are to be stored, holding two at a time."""
    pending = scene.open()
    paper = recipe.paper
    if not pending:
        raise ValueError("it has no sweeps")
    kept = resample([each.is_keyframe for each in pending], recipe.stride)
    find_ground = linefit.segmenter(paper.linefit_m) if recipe.uses_linefit else ground_mask
    for sweep, following in pairwise(chain((_checked(pending[index].read()) for index in kept), [None])):
        assert sweep is not None
        next_from_this = np.eye(4)
        if following is not None:
            if following.stamp_ns <= sweep.stamp_ns:
                raise ValueError(f"its stamps do not advance after {sweep.stamp_ns}")
            next_from_this = invert(following.world_from_frame) @ sweep.world_from_frame
            sweep = replace(sweep, labels=label(sweep, following, paper.boxes or recipe.dataset.boxes))
        sweep = _reframed(sweep, paper.frame, next_from_this)
        if sweep.ground is None:
            sweep = replace(sweep, ground=find_ground(sweep.xyz))
        if recipe.stride > 1:  # A leaderboard's masks pick sweeps of the full rate.
            sweep = replace(sweep, eval_mask=None)
        yield _limited(sweep, paper.labelled_m) if paper.labelled_m else sweep


def resample(is_keyframe: Sequence[bool], stride: int) -> list[int]:
    """Choose every `stride`-th sweep, and every keyframe, although the gaps between those vary.

    A keyframe keeps the sweep one stride on, which its labels lead to, and whole strides of history before it.
    """
    keys = [index for index, is_key in enumerate(is_keyframe) if is_key] or [0]
    kept = {*range(keys[0], -1, -stride), *range(keys[-1], len(is_keyframe), stride)}
    for key, following in pairwise(keys):
        kept.update((following, *range(following, key + 2 * stride - 1, -stride)))
        if 2 * (following - key - stride) >= stride:
            kept.add(key + stride)
    return sorted(kept)


def _checked(sweep: SourceSweep) -> SourceSweep:
    """Refuse a sweep whose poses are not rigid, and drop missing returns."""
    box_poses = sweep.boxes.frame_from_box if sweep.boxes else None
    for poses in (sweep.world_from_frame, sweep.frame_from_sensor, box_poses):
        if poses is not None and not (np.isfinite(poses).all() and np.allclose(np.linalg.det(poses), 1, atol=1e-2)):
            raise ValueError(f"a pose at {sweep.stamp_ns} is not rigid")
    kept = is_return(sweep.xyz.astype(float))
    return sweep if kept.all() else sweep.select(kept)


def _reframed(sweep: SourceSweep, frame: PaperFrame, next_from_this: Float64) -> SourceSweep:
    if frame == "vehicle":
        return sweep
    assert sweep.frame_from_sensor is not None
    mount = sweep.frame_from_sensor[0]
    labels = sweep.labels
    boxes = sweep.boxes
    pose = sweep.world_from_frame
    new_from_old = invert(mount)
    if frame == "raised_points":
        new_from_old = np.eye(4)
        new_from_old[2, 3] = -mount[2, 3]
        if labels:  # The poses stay, so the ego motion that they give the lowered points is another.
            shift_m = (next_from_this - np.eye(4))[:3, :3] @ new_from_old[:3, 3]
            labels = replace(labels, total_flow_m=labels.total_flow_m + shift_m.astype(np.float32))
    elif frame == "sensor":
        pose = pose @ mount
        labels = labels and replace(labels, total_flow_m=transform(new_from_old * [1, 1, 1, 0], labels.total_flow_m))
    return replace(
        sweep,
        xyz=transform(new_from_old, sweep.xyz),
        world_from_frame=pose,
        labels=labels,
        boxes=boxes and replace(boxes, frame_from_box=new_from_old @ boxes.frame_from_box),
        frame_from_sensor=new_from_old @ sweep.frame_from_sensor,
    )


def _limited(sweep: SourceSweep, reach_m: float) -> SourceSweep:
    if sweep.labels is None or sweep.ground is None:
        return sweep
    is_valid = sweep.labels.is_valid & ~sweep.ground & (np.abs(sweep.xyz[:, :2]) < reach_m).all(axis=1)
    return replace(sweep, labels=replace(sweep.labels, is_valid=is_valid))
