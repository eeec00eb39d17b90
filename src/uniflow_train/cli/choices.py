"""The command line's choices, apart from the modules that they name, so that help needs none of those."""

from enum import Enum


class Source(str, Enum):
    """The modules in `datasets/readers`. A new dataset needs one line here."""

    AV2 = "av2"
    WAYMO = "waymo"
    NUSCENES = "nuscenes"
    TRUCKSCENES = "truckscenes"
    AEVA = "aeva"


class Ground(str, Enum):
    NODE = "node"
    LINEFIT = "linefit"
    MAP = "map"


class Convention(str, Enum):
    AV2 = "av2"
    BUCKETED = "bucketed"
    OPENSCENEFLOW = "opensceneflow"
    UNIFLOW = "uniflow"


class Profile(str, Enum):
    DEFAULT = "default"
    PAPER = "paper"


class Points(str, Enum):
    MOVING = "moving"
    ALL = "all"


class Weighting(str, Enum):
    VECTOR = "vector"
    FRAME = "frame"
