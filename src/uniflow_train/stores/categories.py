"""The classes that every store shares, and the paper's groups of them."""

from enum import IntEnum

import numpy as np

from uniflow_core.common.arrays import Array, UInt8
from uniflow_core.common.types import PointClass


class Category(IntEnum):
    """Argoverse 2's classes and numbers."""

    BACKGROUND = 0
    ANIMAL = 1
    ARTICULATED_BUS = 2
    BICYCLE = 3
    BICYCLIST = 4
    BOLLARD = 5
    BOX_TRUCK = 6
    BUS = 7
    CONSTRUCTION_BARREL = 8
    CONSTRUCTION_CONE = 9
    DOG = 10
    LARGE_VEHICLE = 11
    MESSAGE_BOARD_TRAILER = 12
    MOBILE_PEDESTRIAN_CROSSING_SIGN = 13
    MOTORCYCLE = 14
    MOTORCYCLIST = 15
    OFFICIAL_SIGNALER = 16
    PEDESTRIAN = 17
    RAILED_VEHICLE = 18
    REGULAR_VEHICLE = 19
    SCHOOL_BUS = 20
    SIGN = 21
    STOP_SIGN = 22
    STROLLER = 23
    TRAFFIC_LIGHT_TRAILER = 24
    TRUCK = 25
    TRUCK_CAB = 26
    VEHICULAR_TRAILER = 27
    WHEELCHAIR = 28
    WHEELED_DEVICE = 29
    WHEELED_RIDER = 30


NO_GROUP = len(PointClass)
"""The group of signs, cones and animals, which count neither as objects nor as background."""

_MEMBERS = {
    PointClass.BACKGROUND: "BACKGROUND",
    PointClass.CAR: "REGULAR_VEHICLE",
    PointClass.OTHER_VEHICLE: (
        "ARTICULATED_BUS BOX_TRUCK BUS LARGE_VEHICLE RAILED_VEHICLE SCHOOL_BUS TRUCK TRUCK_CAB VEHICULAR_TRAILER"
    ),
    PointClass.PEDESTRIAN: "OFFICIAL_SIGNALER PEDESTRIAN STROLLER WHEELCHAIR",
    PointClass.VRU: "BICYCLE BICYCLIST MOTORCYCLE MOTORCYCLIST WHEELED_DEVICE WHEELED_RIDER",
}
_GROUP_OF = {Category[name].value: group for group, names in _MEMBERS.items() for name in names.split()}
_GROUPS = np.array([_GROUP_OF.get(number, NO_GROUP) for number in range(256)], np.uint8)


def groups_of(categories: Array) -> UInt8:
    """Return each category's `PointClass`, or NO_GROUP."""
    return _GROUPS[categories]
