"""Which files make up a bag. Its metadata.yaml serves only to list them, as people edit it and crashes lose it."""

import re
from collections.abc import Callable
from pathlib import Path

import yaml

from uniflow_core.common.errors import UniflowError

METADATA = "metadata.yaml"
SQLITE_START, MCAP_START, ROS1_START = b"SQLite format 3", b"\x89MCAP", b"#ROSBAG V2.0"

_FILE = re.compile(r"(?is)(.*?)(?:_(\d+))?\.(db3|mcap|bag)(\.zstd|\.active)?")
_GIVE = "give a rosbag2 folder, a .db3, .mcap or .bag file, or a folder of .pcd, .ply or .bin scans"


def storage_kind(path: Path) -> str:
    """Return db3, mcap or bag; nothing for any other file."""
    return match[3].lower() if (match := _FILE.fullmatch(path.name)) else ""


def is_bag_folder(path: Path) -> bool:
    """Say whether rosbag2 recorded into a folder."""
    return (path / METADATA).exists() or any(storage_kind(each) != "bag" for each in _recorded(path, "*_0.*"))


def bag_files(path: Path, warn: Callable[[str], None]) -> list[Path]:
    """Return the files of a bag's folder in the order of recording, or the one file that is given."""
    if not path.exists():
        raise UniflowError(f"{path} does not exist: {_GIVE}")
    if not path.is_dir():
        if not _is_storage(path):
            raise UniflowError(f"{path} is not a bag: {_GIVE}")
        return [path]
    listed = _listed(path)
    if present := [each for each in listed if each.is_file()]:
        if missing := [each.name for each in listed if each not in present]:
            warn(f"{path} lacks {', '.join(missing)}, which its {METADATA} lists: copy the whole folder")
        return present
    files = _series(path)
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


def _recorded(folder: Path, pattern: str) -> list[Path]:
    return [each for each in sorted(folder.glob(pattern)) if storage_kind(each) and not each.name.startswith(".")]


def _series(folder: Path) -> list[Path]:
    """Return NAME_0, NAME_1 and so on. Of a file and its compressed copy, the copy may be unfinished."""
    files = _recorded(folder, "*")
    if not files:
        raise UniflowError(f"{folder} holds no recording: {_GIVE}")
    parts = {path: match for path in files if (match := _FILE.fullmatch(path.name))}
    if len({(match[1], match[3]) for match in parts.values()}) > 1 or storage_kind(files[0]) == "bag":
        raise UniflowError(f"{folder} is not one bag's folder: give one of its files, such as {files[0]}")
    originals = [path for path in files if path.with_suffix("") not in parts]
    return sorted(originals, key=lambda path: int(parts[path][2] or 0))
