"""What a store holds: its scenes and labels, and how much of it moves, by class and speed."""

from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

from uniflow_core.common.arrays import Array
from uniflow_core.common.types import PointClass
from uniflow_train.progress import progress
from uniflow_train.stores import index
from uniflow_train.stores.categories import NO_GROUP, groups_of
from uniflow_train.stores.store import Scene, scene_paths

_SPEEDS_M_S = (0.5, 5, 10, 20)
_SWEEPS_READ = 400
_SHOWN = ("split", "profile", "frame", "ground", "lidars", "masks", "labelled_by", "settings")
_TITLES = {"labelled_by": "model-labelled by", "settings": "with the settings"}


def summarise(path: Path) -> list[tuple[str, object]]:
    """Return labelled facts about a store or one scene."""
    paths = scene_paths(path)
    sources = Counter[str]()
    settings = defaultdict[str, set[str]](set)
    rates_hz = []
    sweeps = 0
    labelled = list[tuple[Path, int]]()
    for each in progress(paths, "Reading"):
        with Scene(each) as scene:
            sources[scene.source] += 1
            sweeps += len(scene)
            labelled += [(each, number) for number in scene.labelled()]
            rates_hz += [round(scene.rate_hz)] if len(scene) > 1 else []
            for name in _SHOWN:
                settings[name] |= {str(scene.attributes.get(name, ""))} - {""}
    rows: list[tuple[str, object]] = [
        ("scenes", ", ".join(f"{count:,} from {source}" for source, count in sources.items())),
        ("sweeps", f"{sweeps:,}, of which {len(labelled):,} labelled"),
        ("size", f"{sum(each.stat().st_size for each in paths) / 1e6:,.1f} MB"),
    ]
    if rates_hz:
        rows.append(("rate", " to ".join(map(str, sorted({min(rates_hz), max(rates_hz)}))) + " Hz"))
    if (path / index.SCORED).exists():
        rows.append(("to score", f"{len(index.read_index(path / index.SCORED)):,} sweeps"))
    rows += [(_TITLES.get(name, name), ", ".join(sorted(values))) for name, values in settings.items() if values]
    return rows + (_motion(labelled) if labelled else [])


def _motion(labelled: list[tuple[Path, int]]) -> list[tuple[str, object]]:
    """Tabulate evenly spaced sweeps, so that terabytes take seconds."""
    chosen = [labelled[i] for i in np.unique(np.linspace(0, len(labelled) - 1, _SWEEPS_READ).astype(int))]
    counts = np.zeros((NO_GROUP + 1, len(_SPEEDS_M_S) + 1), np.int64)
    off_ground = 0
    for path, number in progress(chosen, "Measuring motion"):
        with Scene(path) as scene:
            labels = scene.labels(number)
            is_above = ~scene.ground(number)
            speeds = np.linalg.norm(scene.velocities(number, scene.xyz(number), labels), axis=1)
        kept = labels.is_valid & is_above
        cells = groups_of(labels.category[kept]) * counts.shape[1] + np.digitize(speeds[kept], _SPEEDS_M_S)
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        off_ground += int(is_above.sum())
    total = max(counts.sum(), 1)

    def shares(row: Array) -> str:
        return "".join(f"{count / total:9.2%}" for count in (*row, row[1:].sum()))

    bands = [f"{low:g}-{high:g}" for low, high in pairwise(_SPEEDS_M_S)]
    names = [*(group.name.lower().replace("_", " ") for group in PointClass), "no group"]
    return [
        ("labels", f"valid on {counts.sum() / max(off_ground, 1):.2%} of the points off the ground"),
        ("motion", f"shares of those valid points, in {len(chosen):,} of the {len(labelled):,} labelled sweeps"),
        ("m/s", "".join(f"{title:>9}" for title in ("still", *bands, f"{_SPEEDS_M_S[-1]}+", "moving"))),
        *((name, shares(row)) for name, row in zip(names, counts, strict=True)),
        ("all", shares(counts.sum(axis=0))),
    ]
