"""Sweeps for the Rerun viewer: points, tracks and the sensor's path, in 3D and on a time line."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from uniflow_core.common.arrays import Array, Float64
from uniflow_core.common.errors import UniflowError, brief, missing_module
from uniflow_core.common.types import State
from uniflow_core.io.flow_fields import colours
from uniflow_core.preprocess.returns import is_return
from uniflow_core.tracking.objects import CENTRE, ORIENTATION, SIZE, VELOCITY, vectors
from uniflow_train.results.pictures import ARROW_S, BACKGROUND, Shot, label_of, tracks_of

os.environ.setdefault("RUST_LOG", "off")  # Rerun logs each failure several times, besides raising it.
try:
    import rerun as rr
    import rerun.blueprint as rrb
except ModuleNotFoundError as error:
    raise UniflowError(missing_module(error, "install uniflow_ros there with its `rerun` extra")) from None

_APPLICATION = "uniflow"
_LIDAR = "odom/lidar"
_INK = (232, 232, 232)
_POINT_PIXELS = {State.NOT_ESTIMATED: 0.8, State.GROUND: 0.8, State.STATIC: 0.8, State.MOVING: 1.6}


def save(shots: Iterable[Shot], path: Path) -> int:
    """Write a .rrd file, and return how many sweeps it holds."""
    try:
        with rr.RecordingStream(_APPLICATION) as recording:
            recording.save(path)
            return _log(recording, shots)
    except RuntimeError as error:
        raise UniflowError(f"cannot write {path.name} ({brief(error)}): free some disk space") from None


def show(shots: Iterable[Shot]) -> int:
    """Open the viewer, or use one that is open, and send it each sweep as it is read. Return how many."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise UniflowError("there is no display for --live: write a file with -o flow.rrd, and open it elsewhere")
    try:
        with rr.RecordingStream(_APPLICATION) as recording:
            recording.spawn(hide_welcome_screen=True)
            return _log(recording, shots)
    except RuntimeError as error:
        remedy = "run `rerun` to see why, or write a file with -o flow.rrd"
        raise UniflowError(f"the Rerun viewer did not start, or was closed ({brief(error)}): {remedy}") from None


def _log(recording: rr.RecordingStream, shots: Iterable[Shot]) -> int:
    """The scene's origin is the first position, as the viewer's float32 cannot resolve UTM's coordinates."""
    recording.log("odom", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
    recording.send_blueprint(_layout())
    count = 0
    positions_m = list[Float64]()
    for count, shot in enumerate(shots, 1):  # noqa: B007
        recording.set_time("stamp", timestamp=np.datetime64(shot.flow.stamp_ns, "ns"))
        if (pose := shot.flow.odom_from_lidar) is not None:
            positions_m.append(pose[:3, 3])
            recording.log(_LIDAR, rr.Transform3D(translation=pose[:3, 3] - positions_m[0], mat3x3=pose[:3, :3]))
        _log_points(recording, shot)
        _log_tracks(recording, tracks_of(shot))
    if positions_m:
        path = rr.LineStrips3D([np.array(positions_m) - positions_m[0]], colors=_INK, radii=rr.Radius.ui_points(1))
        recording.log("odom/path", path, static=True)
    return count


def _layout() -> rrb.Blueprint:
    eye = rrb.EyeControls3D(position=(-28, 0, 22), look_target=(8, 0, 0), eye_up=(0, 0, 1))
    view = rrb.Spatial3DView(origin="odom", name="Flow", background=BACKGROUND, line_grid=False, eye_controls=eye)
    return rrb.Blueprint(view, rrb.TimePanel(timeline="stamp"), collapse_panels=True)


def _log_points(recording: rr.RecordingStream, shot: Shot) -> None:
    """Each state is an entity of its own, to be hidden by itself."""
    kept = is_return(shot.xyz.astype(float))
    for state, pixels in _POINT_PIXELS.items():
        rows = kept & (shot.flow.states == state.value)
        painted = rows if state is State.MOVING else np.flatnonzero(rows)[:1]  # The others have one grey each.
        rgb = colours(shot.flow.velocities[painted], shot.flow.states[painted])
        points = rr.Points3D(shot.xyz[rows], colors=rgb, radii=rr.Radius.ui_points(pixels))
        recording.log(f"{_LIDAR}/points/{state.name.lower()}", points)


def _log_tracks(recording: rr.RecordingStream, tracks: Array) -> None:
    centres_m, velocities = vectors(tracks, CENTRE), vectors(tracks, VELOCITY)
    boxes = rr.Boxes3D(
        centers=centres_m,
        sizes=vectors(tracks, SIZE),
        quaternions=vectors(tracks, ORIENTATION),
        colors=_INK,
        labels=[label_of(track) for track in tracks],
        show_labels=True,
        fill_mode=rr.components.FillMode.MajorWireframe,
    )
    recording.log(f"{_LIDAR}/boxes", boxes)
    recording.log(f"{_LIDAR}/arrows", rr.Arrows3D(origins=centres_m, vectors=ARROW_S * velocities, colors=_INK))
