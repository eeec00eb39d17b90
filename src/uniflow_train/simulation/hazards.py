"""The situations that mislead a flow model on real drives, and which of them a scene holds."""

from enum import Enum
from random import Random

from uniflow_train.simulation.places import Place

_LONG_DRIVE_S = 1.5


class Hazard(str, Enum):
    """The kinds. docs/guides/simulator.md describes each."""

    DEEP_REFLECTIONS = "deep-reflections"
    WET_ROAD = "wet-road"
    GROUND_REMOVED = "ground-removed"
    GLASS = "glass"
    GAPS = "gaps"
    SIDE_BY_SIDE = "side-by-side"
    QUEUE = "queue"
    LONG_VEHICLES = "long-vehicles"
    CLOSE_PASS = "close-pass"
    FAST_TRAFFIC = "fast-traffic"
    HARD_BRAKING = "hard-braking"
    STOP_AND_GO = "stop-and-go"
    LASTING_TRAFFIC = "lasting-traffic"
    CLOSE_WALKERS = "close-walkers"
    FAR_MOVERS = "far-movers"
    OCCLUSION = "occlusion"
    INTERIORS = "interiors"
    BUSES_AND_TRAILERS = "buses-and-trailers"
    JOINTED_LIMBS = "jointed-limbs"
    CROWDS = "crowds"
    WIND = "wind"
    FLYERS = "flyers"
    WIRES = "wires"


# By place: town, motorway, country, square, hall.
_CHANCES = {
    Hazard.DEEP_REFLECTIONS: (0.2, 0.2, 0.2, 0.2, 0.1),
    Hazard.WET_ROAD: (0.15, 0.15, 0.15, 0.15, 0.1),
    Hazard.GROUND_REMOVED: (0.04, 0.04, 0.04, 0.04, 0.04),
    Hazard.GLASS: (0.35, 0.05, 0.05, 0.35, 0),
    Hazard.GAPS: (0.65, 0.45, 0.55, 0.6, 0),
    Hazard.SIDE_BY_SIDE: (0.3, 0.45, 0.15, 0.1, 0),
    Hazard.QUEUE: (0.25, 0.15, 0.1, 0.15, 0),
    Hazard.LONG_VEHICLES: (0.15, 0.35, 0.15, 0.05, 0),
    Hazard.CLOSE_PASS: (0.2, 0.04, 0.12, 0.2, 0),
    Hazard.FAST_TRAFFIC: (0.03, 0.45, 0.25, 0, 0),
    Hazard.HARD_BRAKING: (0.25, 0.25, 0.25, 0.1, 0),
    Hazard.STOP_AND_GO: (0.18, 0.04, 0.1, 0.1, 0),
    Hazard.CLOSE_WALKERS: (0.5, 0, 0.15, 0.5, 0),
    Hazard.FAR_MOVERS: (0.4, 0.3, 0.5, 0.5, 0),
    Hazard.OCCLUSION: (0.25, 0.05, 0.2, 0.25, 0),
}
# These have a scale of their own, so that a seed keeps its scene at any scale of the others.
_VARIETY = {
    Hazard.INTERIORS: (0.7, 0.6, 0.6, 0.7, 0),
    Hazard.BUSES_AND_TRAILERS: (0.5, 0.5, 0.5, 0.35, 0),
    Hazard.JOINTED_LIMBS: (0.7, 0.7, 0.7, 0.7, 0.7),
    Hazard.CROWDS: (0.4, 0, 0.15, 0.65, 0.8),
    Hazard.WIND: (0.45, 0.3, 0.55, 0.45, 0),
    Hazard.FLYERS: (0.45, 0.25, 0.55, 0.55, 0),
}
_INDOORS = frozenset(kind for kind, chances in (_CHANCES | _VARIETY).items() if chances[-1])


def stream(seed: int, kind: Hazard) -> Random:
    """Return the random stream that shapes one kind in one scene."""
    return Random(f"{kind.value} {seed}")


def suitable_place(drawn: Place, forced: frozenset[Hazard]) -> Place:
    """Move a scene out of doors if a forced kind needs a road."""
    return Place.TOWN if drawn is Place.HALL and forced - _INDOORS else drawn


def draw_hazards(
    seed: int, place: Place, duration_s: float, scale: float, forced: frozenset[Hazard], variety: float = 0.0
) -> set[Hazard]:
    """Return a scene's kinds. A higher scale or variety only adds to them."""
    if place is Place.HALL and forced - _INDOORS:
        raise ValueError(f"a hall has no road for {', '.join(sorted(kind.value for kind in forced - _INDOORS))}")
    rng = Random(f"hazards {seed}")
    column = list(Place).index(place)
    kinds = {kind for kind, chances in _CHANCES.items() if rng.random() < scale * chances[column]} | forced
    kinds |= {kind for kind, chances in _VARIETY.items() if rng.random() < variety * chances[column]}
    if (scale or variety or forced) and duration_s >= _LONG_DRIVE_S and place is not Place.HALL:
        kinds.add(Hazard.LASTING_TRAFFIC)
    return kinds
