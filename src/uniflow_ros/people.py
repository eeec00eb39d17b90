"""Pedestrians as social costmap layers take them. Importing this needs people_msgs."""

from geometry_msgs.msg import Point
from people_msgs.msg import People, Person

from uniflow_core.common.types import PointClass
from uniflow_core.io.results import StampedObjects
from uniflow_ros.messages import header_message


def people_message(stamped: StampedObjects) -> People:
    """Return each pedestrian's id, centre, velocity and confidence."""
    people = [
        Person(
            name=str(each["id"]),
            position=Point(**{axis: float(each[axis]) for axis in "xyz"}),
            velocity=Point(**{axis: float(each[f"v{axis}"]) for axis in "xyz"}),
            reliability=float(each["confidence"]),
        )
        for each in stamped.objects[stamped.objects["class"] == PointClass.PEDESTRIAN]
    ]
    return People(header=header_message(stamped.stamp_ns, stamped.frame_id), people=people)
