"""The steps of a run whose poses share one frame, for results that join many sweeps."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from uniflow_core.common.diagnostics import Issue
from uniflow_core.common.settings import Settings
from uniflow_train.recordings.report import Report
from uniflow_train.recordings.runner import Step


def in_one_frame(steps: Iterable[Step], settings: Settings, report: Report) -> Iterator[Iterator[Step]]:
    """Yield the steps that ICP placed before TF began, and then those that TF placed. Only the last part counts.

    ICP's poses and TF's are in frames of their own, so a recording that has TF is used only where it has.
    """
    placed = _placed(steps, settings, report)
    for _, part in groupby(placed, lambda step: _follows_tf(step, settings)):
        yield part


def _follows_tf(step: Step, settings: Settings) -> bool:
    return step[0].posed.odom_from_lidar is not None and settings.ego_motion in ("tf", "auto")


def _placed(steps: Iterable[Step], settings: Settings, report: Report) -> Iterator[Step]:
    with_tf = 0
    without_tf = 0
    jump = ""
    for step in steps:
        found = step[0].intermediates
        if found is None or step[0].odometry is None:
            continue
        if with_tf and found.prepared.ego.has_jumped:
            jump = str(found.prepared.ego.jump or found.prepared.ego.contradiction)
        if _follows_tf(step, settings):
            with_tf += 1
            yield step
        else:
            without_tf += 1
            if not with_tf:
                yield step
    if jump:
        report.omit(f"the result's parts do not line up, because {jump}")
    if with_tf and without_tf:
        report.omit(
            f"{without_tf} of {with_tf + without_tf} sweeps are left out, because TF has no pose for them: "
            "pass --ego-motion icp to use them all"
        )
    elif without_tf and settings.ego_motion != "none" and report.counts[Issue.NO_HISTORY]:
        report.omit(
            "the result's parts may not line up, because ICP cannot follow the sensor through a break in the "
            "recording: record odometry, raise --max-gap-s, or pass --ego-motion none for a fixed sensor"
        )
