"""The formats of `export`, apart from their writers, so that the command line's help needs none of those."""

from enum import Enum


class Format(str, Enum):
    PLY = "ply"
    PCD = "pcd"
    NPZ = "npz"
    SEMANTIC_KITTI = "semantic-kitti"
    SUSTECHPOINTS = "sustechpoints"
    CVAT = "cvat"
