"""`adapt`: from recordings to weights, by way of `label`, `simulate`, `train` and `evaluate`."""

import fcntl
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uniflow_core.common.devices import resolve_device
from uniflow_core.common.errors import UniflowError
from uniflow_core.models.registry import find_method
from uniflow_core.models.weights import Weights, load_weights, serialise
from uniflow_train.labelling import label
from uniflow_train.labelling.survey import Survey
from uniflow_train.output import check_is_no_input, check_replaceable, staged
from uniflow_train.recordings.recording import Reading
from uniflow_train.simulation.drive import DriveOptions
from uniflow_train.simulation.generate import simulate_store
from uniflow_train.training import runs
from uniflow_train.training.adapting import selection
from uniflow_train.training.adapting.comparison import Comparison, compare
from uniflow_train.training.config import TrainConfig
from uniflow_train.training.trainer import train

_PLAN = "plan.json"
_LEARNING_RATE = 4e-4
_BATCH_SIZE = 4
_CHECKPOINT_STEPS = 50
_STEPS_PER_SIMULATED_SCENE = 4
_SIMULATED_SCENES = (4, 1000)
_REHEARSAL_SEED, _TEST_SEED = 6_000_000, 6_500_000  # The shipped model has seen neither.
_SCENE_SWEEPS = (6, 100)


@dataclass(frozen=True)
class Options:
    """The options of `uniflow_train adapt`. docs/guides/adapting.md explains them."""

    steps: int = 300
    seed: int = 0
    workers: int | None = None
    force: bool = False


def work_folder(output: Path) -> Path:
    """Return where a run keeps what it resumes from."""
    return output.parent.resolve() / f"{output.stem}.adapting"  # Its checkpoint names it, however the output is spelt.


def adapt(
    recordings: Sequence[Path], output: Path, reading: Reading, options: Options, warn: Callable[[str], None]
) -> Comparison:
    """Write the adapted weights, better or not. A run that was stopped goes on from where it was."""
    old = _starting_weights(reading.settings.model, output, options.force)
    surveys = selection.long_enough(label.survey_all(recordings, reading, warn), warn)
    plan = label.label_attributes(reading) | {
        "recordings": sorted(f"{each.name} {each.fingerprint}" for each in surveys),
        "steps": options.steps,
        "seed": options.seed,
    }
    with _working_in(work_folder(output), plan, options.force) as folder:
        print(f"Labelling {sum(each.duration_s for each in surveys):,.0f} s of recordings", flush=True)
        own, kept_aside = _label(surveys, folder, reading, options, warn)
        print("Simulating scenes to mix in", flush=True)
        rehearsal, test = _simulate(folder, options)
        new = _fine_tune(old, [own, rehearsal], folder / "run", reading, options)
        print("Comparing", flush=True)
        comparison = compare(old.path, new, kept_aside, test, reading.settings)

        trained = load_weights(new)
        figures = {
            name: {when: each._asdict() for when, each in change._asdict().items()}
            for name, change in comparison._asdict().items()
        }
        record = trained.training | {"adapted": plan | figures | {"is_better": not comparison.objection}}
        with staged(output, options.force) as draft:
            draft.write_bytes(serialise(trained.network, record))
    return comparison


def _starting_weights(model: str, output: Path, force: bool) -> Weights:
    if output.suffix.lower() != ".safetensors":
        raise UniflowError(f"the output {output} is a weights file: end its name in .safetensors")
    if find_method(model):
        raise UniflowError(f"{model} has no weights to adapt: give a network, or use `label` with it and then `train`")
    old = load_weights(model)
    check_is_no_input(output, [old.path])
    check_replaceable(output, force, ())
    return old


@contextmanager
def _working_in(folder: Path, plan: dict[str, Any], force: bool) -> Iterator[Path]:
    """The folder goes when the run succeeds, or finds nothing to learn from."""
    path = folder / _PLAN
    if not path.exists() and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UniflowError(f"{folder} is in the way of the work for that output: move it, or choose another output")
    folder.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UniflowError(
                f"another `adapt` is working in {folder}: wait for it, or choose another output"
            ) from None
        except OSError:  # Some network disks have no locks.
            pass
        if (earlier := path.read_text()) != (text := json.dumps(plan, indent=2)):
            if earlier and not force:
                raise UniflowError(
                    f"{folder} holds a stopped run with other recordings or options: "
                    "give the same to resume it, or pass --force to start again"
                )
            _clear(folder)
            file.truncate(0)
            file.write(text)
            file.flush()
        try:
            yield folder
        except selection.NothingToLearnError:
            _clear(folder, keeps_plan=False)
            raise
        _clear(folder, keeps_plan=False)


def _clear(folder: Path, keeps_plan: bool = True) -> None:
    """The plan goes last, as it shows whose folder this is."""
    for entry in filter(Path.is_dir, list(folder.iterdir())):
        shutil.rmtree(entry)
    if not keeps_plan:
        shutil.rmtree(folder, ignore_errors=True)


def _label(
    surveys: Sequence[Survey], folder: Path, reading: Reading, options: Options, warn: Callable[[str], None]
) -> tuple[Path, Path]:
    """Return a store to train on and one to keep aside. Scenes are short enough for any recording to give both."""
    labelled = folder / "labelled"
    chosen = labelled / "split.json"
    stores = folder / "own", folder / "kept-aside"
    if not chosen.exists():
        tenth = round(sum(each.duration_s / max(each.interval_s, 0.1) for each in surveys) / 10)
        sweeps = min(max(tenth + 1, _SCENE_SWEEPS[0]), _SCENE_SWEEPS[1])
        failed = label.label(
            surveys, labelled, reading, label.Options(workers=options.workers, scene_sweeps=sweeps), warn
        ).failed
        usable = selection.usable_scenes(labelled, surveys, failed, warn)
        with staged(chosen, force=False) as draft:
            draft.write_text(json.dumps([[scene.path.name for scene in part] for part in selection.split(usable)]))
    for store, names in zip(stores, json.loads(chosen.read_text()), strict=True):
        store.mkdir(exist_ok=True)
        for name in names:
            if not (store / name).exists():
                (labelled / name).replace(store / name)
    return stores


def _simulate(folder: Path, options: Options) -> tuple[Path, Path]:
    """Return scenes that keep the model from forgetting, and others that show whether it has."""
    scenes = min(max(options.steps // _STEPS_PER_SIMULATED_SCENE, _SIMULATED_SCENES[0]), _SIMULATED_SCENES[1])
    stores = folder / "rehearsal", folder / "test"
    for store, first, count in zip(stores, (_REHEARSAL_SEED, _TEST_SEED), (scenes, min(scenes, 40)), strict=True):
        if not store.exists():
            simulate_store(store, range(first, first + count), DriveOptions(hazards=0.5), options.workers)
    return stores


def _fine_tune(old: Weights, stores: list[Path], output: Path, reading: Reading, options: Options) -> Path:
    """Samples are varied as they were when the model was trained, and half of them are simulated."""
    earlier = old.training.get("config", {})
    settings = reading.settings
    config = TrainConfig(
        **{name: earlier[name] for name in ("augmentation", "loss") if name in earlier},
        stores=stores,
        weights="uniform",
        output=output,
        initial_weights=old.path,
        steps=options.steps,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
        checkpoint_steps=_CHECKPOINT_STEPS,
        accelerator=resolve_device(settings.device, settings.backend).partition(":")[0],
        seed=options.seed,
    )
    weights = output / runs.WEIGHTS
    try:
        if weights.exists() and load_weights(weights).training["step"] >= options.steps:
            return weights
        runs.steps_done(config, options.steps)
    except UniflowError:
        if not options.force:
            raise
        shutil.rmtree(output)
    train(config)
    return weights
