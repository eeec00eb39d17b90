"""Write simulated drives into a store."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numba
from threadpoolctl import threadpool_limits

from uniflow_train.datasets import store
from uniflow_train.output import staged
from uniflow_train.progress import progress
from uniflow_train.simulation.drive import Drive, DriveOptions


def simulate_store(path: Path, seeds: range, options: DriveOptions, workers: int = 1, force: bool = False) -> None:
    """Write one scene per seed. A scene depends on its seed and the options alone."""
    with staged(path, force, store.CONTENTS) as draft:
        draft.mkdir()
        # Spawned, because a fork cannot use OpenMP once its parent has.
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _use_one_thread)
        try:
            for _ in progress(pool.map(partial(_write_drive, draft, options), seeds), "Simulating", len(seeds)):
                pass
        finally:
            pool.shutdown(cancel_futures=True)
        store.write_index(draft)


def _use_one_thread() -> None:
    numba.set_num_threads(1)
    threadpool_limits(1)


def _write_drive(folder: Path, options: DriveOptions, seed: int) -> None:
    drive = Drive(seed, options)
    store.write_scene(folder / f"{seed:08d}-{drive.place.value}.h5", drive, source="simulation")
