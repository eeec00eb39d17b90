"""Tracked objects as RViz draws them."""

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Pose, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from uniflow_core.common.types import CLASS_NAMES, State
from uniflow_core.io.flow_fields import colours
from uniflow_core.io.results import StampedObjects
from uniflow_core.tracking.objects import VELOCITY, vectors
from uniflow_ros.messages import boxes, header_message

_MAX_OBJECTS = 64  # Each marker is a tree of Python objects.
_LIFETIME_S = 1  # So that RViz clears the markers when the node stops.
_TEXT_M = 0.8
_SEEN_ALPHA = 0.3
_UNSEEN_ALPHA = 0.1


def marker_message(stamped: StampedObjects) -> MarkerArray:
    """Return each object's arrow, speed, box, id and class, under its own id, replacing the last sweep's."""
    header = header_message(stamped.stamp_ns, stamped.frame_id)
    lifetime = Duration(sec=_LIFETIME_S)
    objects = stamped.objects[np.argsort(-stamped.objects["points"].astype(int), kind="stable")[:_MAX_OBJECTS]]
    velocities = vectors(objects, VELOCITY)
    shades = colours(velocities.astype(np.float32), np.full(len(objects), State.MOVING, np.uint8)) / 255
    arrow_size = Vector3(x=0.15, y=0.4, z=0.4)
    text_size = Vector3(z=_TEXT_M)
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for each, (pose, size), velocity, (r, g, b) in zip(
        objects, boxes(objects), velocities, shades.tolist(), strict=True
    ):
        tail = pose.position
        x, y, z = velocity.tolist()  # The arrow shows one second of travel.
        tip = Point(x=tail.x + x, y=tail.y + y, z=tail.z + z)
        speed = np.linalg.norm(velocity)
        shared = {"header": header, "id": int(each["id"]) % 2**31, "lifetime": lifetime}
        solid = shared | {"color": ColorRGBA(r=r, g=g, b=b, a=1.0)}
        glass = ColorRGBA(r=r, g=g, b=b, a=_SEEN_ALPHA if each["points"] else _UNSEEN_ALPHA)
        label = solid | {"type": Marker.TEXT_VIEW_FACING, "scale": text_size}
        markers += [
            Marker(ns="velocity", type=Marker.ARROW, points=[tail, tip], scale=arrow_size, **solid),
            Marker(ns="speed", text=f"{speed:.1f}m/s", pose=Pose(position=tip), **label),  # RViz draws a space wide.
            Marker(ns="box", type=Marker.CUBE, pose=pose, scale=size, color=glass, **shared),
            Marker(ns="id", text=f"#{each['id']}", pose=_above(pose, size, lines=1), **label),
        ]
        if each["class"]:
            name = CLASS_NAMES[each["class"]]
            markers.append(Marker(ns="class", text=name, pose=_above(pose, size, lines=2), **label))
    return MarkerArray(markers=markers)


def _above(pose: Pose, size: Vector3, lines: int) -> Pose:
    """Return the place of a line of text over a box, whose up need not be its frame's."""
    centre = pose.position
    q = pose.orientation
    lift_m = size.z / 2 + (lines - 0.4) * _TEXT_M
    x, y, z = 2 * (q.x * q.z + q.w * q.y), 2 * (q.y * q.z - q.w * q.x), 1 - 2 * (q.x**2 + q.y**2)
    return Pose(position=Point(x=centre.x + lift_m * x, y=centre.y + lift_m * y, z=centre.z + lift_m * z))
