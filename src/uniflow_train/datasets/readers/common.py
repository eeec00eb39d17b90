"""What the readers share: finding a split, poses, tracks, beam order, and naming damage."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.errors import UniflowError, brief
from uniflow_train.datasets.sources import Request
from uniflow_train.recordings.damage import raise_unless_damage
from uniflow_train.stores.records import Boxes, SourceSweep

_SYNONYMS = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
_DEPTH = 3
_ARCHIVES = (".tar", ".tgz", ".gz", ".zip")


def search(root: Path, pattern: str) -> list[Path]:
    """Return the matches that lie least deep under a folder, leaving out hidden files."""
    for depth in range(_DEPTH + 1):
        if found := [path for path in root.glob("[!.]*/" * depth + pattern) if not path.name.startswith(".")]:
            return sorted(Path(os.path.normpath(path)) for path in found)
    return []


def wrong_root(root: Path, expected: str) -> UniflowError:
    """Say what should be under a root, and what is."""
    if not root.is_dir():
        return UniflowError(
            f"{root} {'is a file' if root.exists() else 'does not exist'}: give a folder with {expected}"
        )
    names = sorted(entry.name + "/" * entry.is_dir() for entry in root.iterdir())
    found = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "") or "nothing"
    remedy = "unpack the download first" if any(name.endswith(_ARCHIVES) for name in names) else "check the path"
    return UniflowError(f"expected {expected} under {root}, but found {found}: {remedy}")


def split_name(name: str) -> str:
    """Return one spelling for each split, without the number of the archive that it came in: training_0003."""
    plain = re.sub(r"(?<=[a-z])_\d{3,4}$", "", name.strip().lower().replace("-", "_"))
    return _SYNONYMS.get(plain, plain)


def choose_split(request: Request, present: Collection[str]) -> str:
    """Return the split that the request names, or the only one."""
    wanted = next(iter(present)) if request.split is None and len(present) == 1 else split_name(request.split or "")
    if wanted not in present:
        cause = "several splits" if request.split is None else f"no split {request.split}"
        raise UniflowError(f"{request.root} holds {cause}: choose one of {', '.join(sorted(present))} with --split")
    return wanted


def split_by_folder(request: Request, scenes: Iterable[tuple[Path, Path]]) -> tuple[str, list[Path]]:
    """Given each scene's split folder and path, return the chosen split's name and paths.

    A folder that is not named as a split gives no name, so that it may be renamed.
    """
    splits = defaultdict(list)
    for folder, path in scenes:
        splits[split_name(folder.name)].append(path)
    name = choose_split(request, splits)
    return name if name.startswith(("train", "val", "test")) else "", splits[name]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong."""
    try:
        yield
    except FileNotFoundError:
        raise UniflowError(f"{path} is missing: download it") from None
    except PermissionError:
        raise UniflowError(f"{path} may not be read: check its permissions") from None
    except KeyError as error:  # It was parsed to its end.
        cause = f"{path} lacks {brief(error)}, so it was edited or is of a release that cannot be read"
        raise UniflowError(f"{cause}: download one that docs/guides/datasets.md lists") from None
    except Exception as error:
        raise_unless_damage(error, path)
        raise UniflowError(f"{path} is cut off or damaged ({describe_damage(error)}): download it again") from None


def describe_damage(error: Exception) -> str:
    """Return an error as part of one line."""
    if isinstance(error, UniflowError):
        return str(error)
    return f"it lacks {brief(error)}" if isinstance(error, KeyError) else brief(error)


def poses_from(translations_m: ArrayLike, quaternions_wxyz: ArrayLike) -> Float64:
    """Return (N, 4, 4) poses. The datasets put w first, unlike ROS."""
    quaternions = np.asarray(quaternions_wxyz, np.float64).reshape(-1, 4)
    poses = np.tile(np.eye(4), (len(quaternions), 1, 1))
    if len(poses):
        poses[:, :3, :3] = Rotation.from_quat(quaternions[:, [1, 2, 3, 0]]).as_matrix()
        poses[:, :3, 3] = translations_m
    return poses


class Tracks:
    """Numbers one scene's tracks from 1, as they appear."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def boxes(
        self, frame_from_box: Float64, size_m: ArrayLike, categories: Sequence[int], tracks: Iterable[Hashable]
    ) -> Boxes:
        """Return one sweep's boxes."""
        numbers = np.array([self._numbers.setdefault(track, len(self._numbers) + 1) for track in tracks], np.int64)
        sizes_m = np.asarray(size_m, np.float32).reshape(-1, 3)
        return Boxes(frame_from_box, sizes_m, np.array(categories, np.uint8), numbers)


def beams_by_elevation(rays_m: Float32, laser: Array) -> Array:
    """Renumber one sensor's lasers from the lowest up, given each point's offset from it in z-up axes."""
    present = np.flatnonzero(np.bincount(laser))
    # Summing first lets far points count most, whose angles the removal of ego motion has bent least.
    rise_m, run_m = (
        np.bincount(laser, np.nan_to_num(values))[present] for values in (rays_m[:, 2], np.hypot(*rays_m.T[:2]))
    )
    beams = np.zeros(laser.max(initial=0) + np.int64(1), np.uint8 if len(present) <= 256 else np.uint16)
    beams[present[np.argsort(np.arctan2(rise_m, run_m))]] = np.arange(len(present))
    return beams[laser]


def merge(parts: Sequence[SourceSweep]) -> SourceSweep:
    """Join several sensors' sweeps, which have the first one's stamp and frame."""
    names = ("xyz", "intensity", "beam_id", "point_time_s", "frame_from_sensor")
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    sensor_id = np.repeat(np.arange(len(parts), dtype=np.uint8), [len(part.xyz) for part in parts])
    return replace(parts[0], sensor_id=sensor_id, **columns)  # type: ignore[arg-type]
