"""`label`: recordings into a store of model-labelled scenes, in parallel and resumably."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numba

from uniflow_core.common.settings import Settings
from uniflow_core.models.loading import open_model
from uniflow_train.labelling.segments import Job, Target, label_segments, scene_files
from uniflow_train.labelling.survey import Survey, survey
from uniflow_train.recordings.recording import Reading
from uniflow_train.stores import index
from uniflow_train.stores.filling import Attributes, Filled, Sharing, current_scenes, difference, write_missing
from uniflow_train.stores.store import find_scenes

SOURCE = "recordings"
_SEGMENTS_PER_JOB = 16  # Each job reads its recording from the start.
_SAME_RESULT = {"model", "device", "backend", "min_confidence"}  # The weights are known by their hash instead.


@dataclass(frozen=True)
class Options(Sharing):
    """The options of `uniflow_train label`. docs/guides/adapting.md explains them."""

    scene_sweeps: int | None = None
    """The most in one scene, if segments are to be cut up."""


def survey_all(recordings: Sequence[Path], reading: Reading, warn: Callable[[str], None]) -> list[Survey]:
    """Read each recording through, so that a bad one is named before any is labelled."""
    surveys = [survey(path, reading, partial(_warn_of, path, warn)) for path in recordings]
    kept = list[Survey]()
    for found in surveys:
        whole = max((each for each in surveys if found.hash in each.hashes), key=lambda each: each.clouds)
        if whole is found:
            kept.append(found)
        else:
            warn(f"{found.path} is left out, as it holds the same clouds as {whole.path}")
    return kept


def label(
    surveys: Sequence[Survey], store: Path, reading: Reading, options: Options, warn: Callable[[str], None]
) -> Filled:
    """Label the segments that the store lacks. An old scene stays until all that replaces it is whole."""
    attributes = label_attributes(reading)
    differs = partial(_difference, surveys, attributes)
    current = current_scenes(store, differs, lambda name: bool(_origin(surveys, name)), options.force, "label")
    names = {segment.name for each in surveys for segment in each.segments()}
    whole = {name for name in current & names if all(path.stem in current for path in scene_files(store, name))}

    store.mkdir(parents=True, exist_ok=True)
    jobs_for = partial(_jobs, surveys, options.workers or numba.config.NUMBA_NUM_THREADS)
    write = partial(label_segments, Target(store, reading, attributes, options.scene_sweeps))
    filled = write_missing(store, names, whole, write, jobs_for, options, warn)
    if options.force:
        # Other shards may have written the rest by now.
        _remove_superseded(store, surveys, current_scenes(store, differs, lambda _: True, True, "label"))
    index.write_index(store)
    return filled


def label_attributes(reading: Reading) -> dict[str, str]:
    """Return what a scene says of its making."""
    settings = reading.settings
    defaults = Settings().model_dump()
    path = open_model(settings)[1].path
    weights = (
        f"{path.name} (sha256 {hashlib.sha256(path.read_bytes()).hexdigest()[:12]})"
        if path
        else settings.model.strip().lower()
    )
    changed = {
        name: value for name, value in settings.model_dump(exclude=_SAME_RESULT).items() if value != defaults[name]
    }
    return {"source": SOURCE, "labelled_by": weights, "settings": json.dumps(changed) if changed else ""}


def _warn_of(path: Path, warn: Callable[[str], None], line: str) -> None:
    warn(f"in {path}, {line}")


def _origin(surveys: Sequence[Survey], name: str) -> Survey | None:
    return next((each for each in surveys if each.is_origin_of(name)), None)


def _difference(surveys: Sequence[Survey], attributes: Attributes, name: str, found: Attributes) -> str:
    origin = _origin(surveys, name)
    cause = difference(found, attributes)
    if cause or not origin or found.get("input") == origin.fingerprint:
        return cause
    if name.startswith(origin.name):
        return "is of the same clouds with other stamps, poses or topics"
    return f"is of a shorter copy of {origin.path}"


def _remove_superseded(store: Path, surveys: Sequence[Survey], current: set[str]) -> None:
    """Remove the old scenes that no segment takes the place of, once their whole recording is labelled."""
    for each in surveys:
        if all(segment.name in current for segment in each.segments()):
            names = tuple(segment.name for segment in each.segments())
            for path in find_scenes(store):
                if each.is_origin_of(path.stem) and path.stem not in current and not path.stem.startswith(names):
                    path.unlink(missing_ok=True)


def _jobs(surveys: Sequence[Survey], workers: int, names: Sequence[str]) -> list[Job]:
    size = min(math.ceil(len(names) / workers), _SEGMENTS_PER_JOB) or 1
    jobs = list[Job]()
    for each in sorted(surveys, key=lambda each: each.name):
        own = [segment for segment in each.segments() if segment.name in names]
        jobs += [Job(each.path, own[start : start + size], each.fingerprint) for start in range(0, len(own), size)]
    return jobs
