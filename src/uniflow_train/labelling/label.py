"""`label`: recordings into a store of model-labelled scenes, in parallel and resumably."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numba

from uniflow_core.common.errors import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.models.loading import open_model
from uniflow_train.labelling.pieces import Job, Outcome, Target, label_pieces
from uniflow_train.labelling.survey import Piece, Reading, Survey, survey
from uniflow_train.output import discard_drafts
from uniflow_train.progress import progress
from uniflow_train.stores import index
from uniflow_train.stores.resuming import present_scenes
from uniflow_train.stores.store import find_scenes
from uniflow_train.stores.workers import in_workers

SOURCE = "recordings"
_PIECES_PER_JOB = 16  # Each job reads its recording from the start.
_SAME_RESULT = {"model", "device", "backend", "min_confidence"}  # The weights are known by their hash instead.


@dataclass(frozen=True)
class Options:
    """How the work is shared. docs/guides/adapting.md explains them."""

    shard: tuple[int, int] = (0, 1)
    workers: int | None = None
    force: bool = False
    scene_sweeps: int | None = None


class Labelled(NamedTuple):
    """How many pieces were written, how many were there already, and those that gave no labels."""

    written: int
    finished: int
    failed: list[Outcome]
    labelled_by: str


def survey_all(recordings: Sequence[Path], reading: Reading, warn: Callable[[str], None]) -> list[Survey]:
    """Read each recording through, so that a bad one is named before any is labelled."""
    surveys, kept = [survey(path, reading, partial(_warn_of, path, warn)) for path in recordings], list[Survey]()
    for found in surveys:
        whole = max((each for each in surveys if found.hash in each.hashes), key=lambda each: each.clouds)
        if whole is found:
            kept.append(found)
        else:
            warn(f"{found.path} is left out, as it holds the same clouds as {whole.path}")
    return kept


def label(
    surveys: Sequence[Survey], store: Path, reading: Reading, options: Options, warn: Callable[[str], None]
) -> Labelled:
    """Label the pieces that the store lacks."""
    if store.exists() and not store.is_dir():
        raise UniflowError(f"{store} is a file, and the output is a folder: choose another output")
    attributes = label_attributes(reading)
    pieces = sorted(((each, piece) for each in surveys for piece in each.pieces()), key=lambda pair: pair[1].name)
    own = pieces[options.shard[0] :: options.shard[1]]
    present, stale = _present(store, attributes, surveys, options.force)
    # While scenes made another way remain, a forced run is a change of settings, which resumes like any other.
    is_redo = options.force and not stale
    missing = [(each, piece) for each, piece in own if is_redo or piece.name not in present]
    others = tuple({piece.name for _, piece in pieces} - {piece.name for _, piece in own})
    for path in stale:
        if not path.stem.startswith(others):  # Another shard may have replaced its own by now.
            path.unlink(missing_ok=True)

    store.mkdir(parents=True, exist_ok=True)
    files = [
        f"{piece.name}{part}.h5"
        for _, piece in missing
        for part in ("", *(f"-{n:03d}" for n in range(1, len(piece.clouds))))
    ]
    jobs, failed = _jobs(missing, options.workers or numba.config.NUMBA_NUM_THREADS), []
    target = Target(store, reading, attributes, options.scene_sweeps)
    try:
        with closing(in_workers(partial(label_pieces, target), jobs, options.workers)) as results:
            for outcome in progress((each for job in results for each in job), "Labelling", len(missing)):
                for line in outcome.warnings:
                    warn(f"in {outcome.name} of {outcome.path}, {line}")
                if outcome.failure:
                    warn(f"skipped {outcome.name} of {outcome.path}, because {outcome.failure}")
                    failed.append(outcome)
    finally:
        discard_drafts(store, files)
    if find_scenes(store):
        index.write_index(store)
    return Labelled(len(missing) - len(failed), len(own) - len(missing), failed, attributes["labelled_by"])


def label_attributes(reading: Reading) -> dict[str, str]:
    """Return what a scene says of its making."""
    settings, usual = reading.settings, Settings().model_dump()
    path = open_model(settings)[1].path
    weights = (
        f"{path.name} (sha256 {hashlib.sha256(path.read_bytes()).hexdigest()[:12]})"
        if path
        else settings.model.strip().lower()
    )
    changed = {name: value for name, value in settings.model_dump(exclude=_SAME_RESULT).items() if value != usual[name]}
    return {"source": SOURCE, "labelled_by": weights, "settings": json.dumps(changed) if changed else ""}


def _warn_of(path: Path, warn: Callable[[str], None], line: str) -> None:
    warn(f"in {path}, {line}")


def _present(
    store: Path, attributes: dict[str, str], surveys: Sequence[Survey], force: bool
) -> tuple[set[str], list[Path]]:
    """Return the names of the scenes that were made this way, and the others, refusing any that may not be replaced."""

    def origin_of(path: Path) -> Survey | None:
        return next((each for each in surveys if each.is_origin_of(path.stem)), None)

    same, stale = set[str](), list[Path]()
    for path, found in present_scenes(store, lambda path: force and bool(origin_of(path)), "label"):
        if found is None:
            stale.append(path)
            continue
        origin = origin_of(path)
        wanted = attributes | ({"input": origin.fingerprint} if origin else {})
        differing = [name for name, value in wanted.items() if found.get(name) != value]
        if not differing:
            same.add(path.stem)
        elif origin and force:
            stale.append(path)
        else:
            name = differing[0]
            cause = f"has {name} {found.get(name) or 'none'}, and this run has {wanted[name] or 'none'}"
            if origin and name == "input":
                is_whole = path.stem.startswith(origin.name)
                cause = (
                    "is of the same clouds with other stamps, poses or topics"
                    if is_whole
                    else f"is of a shorter copy of {origin.path}"
                )
            raise UniflowError(
                f"{path} {cause}: choose another output{', or pass --force to label it again' * bool(origin)}"
            )
    return same, stale


def _jobs(pieces: Sequence[tuple[Survey, Piece]], workers: int) -> list[Job]:
    size, jobs = min(math.ceil(len(pieces) / workers), _PIECES_PER_JOB), list[Job]()
    for each, piece in pieces:
        if not jobs or jobs[-1].path != each.path or len(jobs[-1].pieces) == size:
            jobs.append(Job(each.path, [], each.fingerprint))
        jobs[-1].pieces.append(piece)
    return jobs
