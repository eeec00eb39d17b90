"""The kinds of scene, apart from their layouts, so that the command line's help needs none of those."""

from enum import Enum


class Place(str, Enum):
    TOWN = "town"
    MOTORWAY = "motorway"
    COUNTRY = "country"
    SQUARE = "square"
    HALL = "hall"
