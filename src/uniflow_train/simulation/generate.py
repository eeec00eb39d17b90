"""Write simulated drives into a store."""

from contextlib import closing
from functools import partial
from pathlib import Path

from uniflow_train.output import staged
from uniflow_train.progress import progress
from uniflow_train.simulation.drive import Drive, DriveOptions
from uniflow_train.stores import store
from uniflow_train.stores.index import write_index
from uniflow_train.stores.workers import in_workers
from uniflow_train.stores.writing import write_scene


def simulate_store(
    path: Path, seeds: range, options: DriveOptions, workers: int | None = 1, force: bool = False
) -> None:
    """Write one scene per seed. A scene depends on its seed and the options alone."""
    with staged(path, force, store.CONTENTS) as draft:
        draft.mkdir()
        with closing(in_workers(partial(_write_drive, draft, options), seeds, workers)) as results:
            for _ in progress(results, "Simulating", len(seeds)):
                pass
        write_index(draft)


def _write_drive(folder: Path, options: DriveOptions, seed: int) -> None:
    drive = Drive(seed, options)
    write_scene(folder / f"{seed:08d}-{drive.place.value}.h5", drive, source="simulation")
