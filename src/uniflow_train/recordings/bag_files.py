"""Which files make up a bag. Its metadata.yaml serves only to list them, as people edit it and crashes lose it."""

import re
from collections.abc import Callable
from pathlib import Path

import yaml

from uniflow_core.common.errors import UniflowError

METADATA = "metadata.yaml"
SQLITE_START, MCAP_START, ROS1_START = b"SQLite format 3", b"\x89MCAP", b"#ROSBAG V2.0"

_FILE = re.compile(r"(?is)(.*)\.(db3|mcap|bag)(\.zstd|\.active)?")
_DATE = r"\d{4}[-_]\d\d[-_]\d\d-\d\d[-_]\d\d[-_]\d\d"
_SPLITS = (
    re.compile(rf"(?s)(?P<number>\d+)_(?P<name>.*)_{_DATE}"),  # The newest rosbag2's.
    re.compile(rf"(?s)(?P<name>.*?)_?{_DATE}_(?P<number>\d+)"),  # ROS 1 dates each file anew.
    re.compile(r"(?s)(?P<name>.*)_(?P<number>\d+)"),
)
_GIVE = "give a rosbag2 folder, or a .db3, .mcap or .bag file"


class NoBagError(UniflowError):
    """A path is no bag at all. Its remedy comes last, so that a caller can add what else it reads."""


def storage_kind(path: Path) -> str:
    """Return db3, mcap or bag; nothing for any other file."""
    return match[2].lower() if (match := _FILE.fullmatch(path.name)) else ""


def is_bag_folder(path: Path) -> bool:
    """Say whether rosbag2 recorded into a folder."""
    firsts = (each for each in _recorded(path) if storage_kind(each) != "bag" and _split_of(each)[1] == 0)
    return any(firsts) or (path.is_dir() and bool(_listed(path)))


def bag_files(path: Path, warn: Callable[[str], None]) -> list[Path]:
    """Return the files of a bag's folder in the order of recording, or the one file that is given."""
    if not path.exists():
        raise NoBagError(f"{path} does not exist: {_GIVE}")
    if not path.is_dir():
        if not _is_storage(path):
            raise NoBagError(f"{path} is not a bag: {_GIVE}")
        return [path]
    listed = _listed(path)
    if present := [each for each in listed if each.is_file()]:
        if missing := [each.name for each in listed if each not in present]:
            warn(f"{path} lacks {', '.join(missing)}, which its {METADATA} lists: copy the whole folder")
        known = {_split_of(each) for each in listed}
        names = {name for name, _ in known}
        if unlisted := [
            each.name for each in _recorded(path) if _split_of(each) not in known and _split_of(each)[0] in names
        ]:
            warn(f"left out {', '.join(unlisted)}, which {path / METADATA} does not list: move that away to read all")
        return present
    files = _series(path)
    if storage_kind(files[0]) != "bag":
        warn(f"{path} has no {METADATA} that lists its files, as after a crash, so its last moments may be missing")
    return files


def _listed(folder: Path) -> list[Path]:
    try:
        metadata = yaml.load((folder / METADATA).read_bytes(), yaml.BaseLoader)
        paths = [folder / name for name in metadata["rosbag2_bagfile_information"]["relative_file_paths"]]
    except (FileNotFoundError, yaml.YAMLError, LookupError, TypeError):
        return []
    # Before version 4, each path began with the folder's name.
    return list(filter(_is_storage, (each if each.is_file() else folder / each.name for each in paths)))


def _is_storage(path: Path) -> bool:
    """rosbag2 plays a file of any name, if it is told the format."""
    if storage_kind(path) or not path.is_file():
        return bool(storage_kind(path))
    with path.open("rb") as file:
        return file.read(16).startswith((SQLITE_START, MCAP_START, ROS1_START))


def _recorded(folder: Path) -> list[Path]:
    return [each for each in sorted(folder.glob("[!.]*")) if storage_kind(each)]


def _split_of(path: Path) -> tuple[str, int]:
    """Return the name of a file's recording, and its number there, or -1."""
    stem = match[1] if (match := _FILE.fullmatch(path.name)) else path.stem
    split = next(filter(None, (pattern.fullmatch(stem) for pattern in _SPLITS)), None)
    return (split["name"], int(split["number"])) if split else (stem, -1)


def _series(folder: Path) -> list[Path]:
    """Return one recording's files, by number. Of a file and its compressed copy, the copy may be unfinished."""
    files = _recorded(folder)
    if not files:
        raise NoBagError(f"{folder} holds no recording: {_GIVE}")
    originals = sorted((path for path in files if path.with_suffix("") not in files), key=_split_of)
    splits = {*map(_split_of, originals)}
    if len({(_split_of(path)[0], storage_kind(path)) for path in files}) > 1 or len(splits) < len(originals):
        raise UniflowError(f"{folder} is not one bag's folder: give one of its files, such as {files[0]}")
    return originals
