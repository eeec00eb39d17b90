"""Outputs that appear whole or not at all."""

import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from uniflow_core.common.errors import UniflowError

_DRAFT_PREFIX = ".uniflow-draft."
_LOCK, _TEMPORARY = "lock", "temporary"


@contextmanager
def staged(path: Path, force: bool, contents: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a fresh path to write a file or folder to, and move it to `path` if the block succeeds.

    `force` replaces a file, or a folder whose entries all match one of the patterns in `contents`,
    so that a slip of the hand cannot delete other work.
    """
    target = path.resolve()
    check_replaceable(path, force, contents)
    target.parent.mkdir(parents=True, exist_ok=True)
    # An existing folder is filled, not replaced: it may be a mount point, or a shell's working directory.
    fills = target.is_dir()
    for folder in (target.parent, target):
        _discard_abandoned(folder, target.name)
    with _scratch(target if fills else target.parent, target.name) as scratch:
        draft = scratch / "new" / target.name
        draft.parent.mkdir()
        yield draft
        _flush(draft)
        check_replaceable(path, force, contents)
        if fills:
            _swap_entries(target, draft, scratch / "old")
        else:
            draft.replace(target)


def _flush(draft: Path) -> None:
    """A disk may report a failed write only now, and a power cut must not leave a name without contents."""
    for path in filter(Path.is_file, (draft, *draft.rglob("*"))):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _swap_entries(target: Path, draft: Path, old: Path) -> None:
    """If any move fails or is interrupted, the target gets its old entries back."""
    old.mkdir()
    with ExitStack() as undo:
        for source, destination in ((target, old), (draft, target)):
            for entry in _entries(source):
                undo.callback(_move_back, destination / entry.name, entry)
                entry.replace(destination / entry.name)
        undo.pop_all()


def _move_back(moved: Path, origin: Path) -> None:
    with suppress(FileNotFoundError):  # Its own move is the one that failed.
        moved.replace(origin)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield an empty folder in TMPDIR. If this process is killed, the next to ask for one removes it."""
    discard_temporary_folders()
    with _scratch(Path(tempfile.gettempdir()), _TEMPORARY) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new"


def discard_temporary_folders() -> None:
    """Remove those of processes that were killed."""
    _discard_abandoned(Path(tempfile.gettempdir()), _TEMPORARY)


@contextmanager
def _scratch(folder: Path, name: str) -> Iterator[Path]:
    """Yield a hidden folder, locked for as long as this process lives."""
    with ExitStack() as stack:
        scratch = Path(tempfile.mkdtemp(prefix=f"{_draft_stem(name)}.", dir=folder))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        lock = stack.enter_context((scratch / _LOCK).open("w"))
        with suppress(OSError):  # Where there are no locks, nobody can take this one either.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield scratch


def _discard_abandoned(folder: Path, name: str) -> None:
    """Remove an output's drafts whose processes were killed. One without `new` may be about to take its lock."""
    for draft in list(folder.glob(f"{_draft_stem(name)}.*/new")):
        with suppress(OSError), (draft.parent / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(draft.parent, ignore_errors=True)


def discard_drafts(folder: Path, names: Iterable[str]) -> None:
    """Remove what killed processes left of some of a folder's files."""
    stems = set(map(_draft_stem, names))
    for entry in folder.glob(f"{_DRAFT_PREFIX}*"):
        if entry.stem in stems:
            shutil.rmtree(entry, ignore_errors=True)


def _draft_stem(name: str) -> str:
    return f"{_DRAFT_PREFIX}{uuid.uuid5(uuid.NAMESPACE_URL, ascii(name)).hex}"  # Short, however long the name.


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(_DRAFT_PREFIX))


def check_is_no_input(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs or holds one, which not even `force` may replace."""
    places = (place for each in inputs for place in (each, *each.resolve().parents))
    if output.exists() and any(place.exists() and output.samefile(place) for place in places):
        raise UniflowError(f"the output {output} would replace an input: choose another output")


def check_replaceable(path: Path, force: bool, contents: Sequence[str]) -> None:
    """Refuse what `staged` would refuse."""
    if not path.exists():
        return
    if path.is_dir() != bool(contents):
        found, wanted = ("folder", "file") if path.is_dir() else ("file", "folder")
        raise UniflowError(f"{path} is a {found}, and the output is a {wanted}: choose another output")
    entries = _entries(path) if contents else [path]
    if entries and not force:
        raise UniflowError(f"{path} exists: choose another output, or pass --force to replace it")
    for entry in entries if contents else ():
        if not any(entry.match(pattern) for pattern in contents):
            raise UniflowError(f"{path} holds {entry.name}, which this command does not write: choose another output")
