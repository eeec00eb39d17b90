"""A disk that fails is an error that loses nothing. It is never taken for the end of a recording, or for damage."""

import errno
import io
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from random import Random
from unittest import mock

import h5py
import numpy as np
import pytest

from helpers import call, town_drive
from robots import drive_shots, records, write_bag
from scan_files import BAG_FORMS, random_messages, write_storage
from uniflow_core import UniflowError
from uniflow_train.output import staged
from uniflow_train.recordings.reader import open_bag
from uniflow_train.stores import filling
from uniflow_train.stores.store import DamagedSceneError, Scene

MESSAGES = random_messages(Random(0), 60)


def failing(file, number=errno.EIO, start=0.5):
    """Return a patch under which Python cannot read a file beyond some share of its length."""
    plain = Path.open

    class Failing(io.FileIO):
        def readinto(self, buffer):
            if self.tell() + len(buffer) > start * file.stat().st_size:
                raise OSError(number, os.strerror(number))
            return super().readinto(buffer)

        def readall(self):
            raise OSError(number, os.strerror(number))

    def opening(path, mode="r", *rest, **named):
        return (
            io.BufferedReader(Failing(path), 64) if (path, mode) == (file, "rb") else plain(path, mode, *rest, **named)
        )

    return mock.patch.object(Path, "open", opening)


def read(path):
    with open_bag(path, lambda _: None) as bag:
        return list(bag.read(list(bag.topics)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE])
@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("form", [form for form in BAG_FORMS if form != "db3"])
def test_a_read_error_in_a_split_is_not_the_bags_end(tmp_path, form, is_cut, number):
    suffix = form if form.endswith(".zstd") else form.rpartition(".")[2]
    write_storage(tmp_path / f"a.{form}", MESSAGES[:10]).rename(tmp_path / f"a_0.{suffix}")
    file = write_storage(tmp_path / f"a.{form}", MESSAGES[10:]).rename(tmp_path / f"a_1.{suffix}")
    os.truncate(file, file.stat().st_size - 100 * is_cut)
    with failing(file, number), pytest.raises(OSError, match=os.strerror(number)):
        read(tmp_path)


def test_sqlite_may_call_a_read_error_malformed(tmp_path):
    file = write_storage(tmp_path / "a.db3", MESSAGES)
    os.truncate(file, file.stat().st_size // 4096 * 3 // 4 * 4096)
    assert read(file)
    with failing(file), pytest.raises(OSError, match=r"Input/output error.*a\.db3"):
        read(file)


def test_sqlites_own_read_error_is_not_the_bags_end(tmp_path):
    class Failing(sqlite3.Connection):
        def execute(self, query, values=()):
            if values == (30,):
                raise sqlite3.OperationalError("disk I/O error")
            return super().execute(query, values)

    file = write_storage(tmp_path / "a.db3", MESSAGES)
    with (
        closing(Failing(file)) as database,
        mock.patch("sqlite3.connect", return_value=database),
        pytest.raises(OSError, match="disk I/O error"),
    ):
        read(file)


@pytest.mark.parametrize(("verb", "name"), [("predict", "out"), ("map", "out.pcd"), ("label", "out")])
def test_an_unreadable_scan_is_not_skipped_and_the_old_output_stays(tmp_path, verb, name):
    (scans := tmp_path / "scans").mkdir()
    for number, shot in enumerate(drive_shots(town_drive(5))[0]):
        np.pad(shot.xyz, ((0, 0), (0, 1))).astype("<f4").tofile(scans / f"{number}.bin")

    def here(function, items, _):
        return (function(item) for item in items)

    with mock.patch.object(filling, "in_workers", here):
        call(verb, scans, "-o", tmp_path / name)
        before = contents(tmp_path)
        with failing(scans / "3.bin"), pytest.raises(OSError, match=r"3\.bin"):
            call(verb, scans, "-o", tmp_path / name, "--force")
    assert contents(tmp_path) == before


def test_a_read_error_after_labels_survey_stores_no_short_scene(tmp_path):
    bag = write_bag(tmp_path / "bag", records(drive_shots(town_drive(6))[0]))
    call("predict", bag, "-o", file := tmp_path / "flow.mcap")

    def on_a_failing_disk(function, items, _):
        with failing(file):
            yield from map(function, items)

    with mock.patch.object(filling, "in_workers", on_a_failing_disk), pytest.raises(OSError, match="Input/output"):
        call("label", file, "-o", tmp_path / "store")
    assert not contents(tmp_path / "store")
    with failing(file), pytest.raises(OSError, match="Input/output"):
        call("export", file, "-o", tmp_path / "files")


def test_a_recording_that_shrinks_after_labels_survey_stores_no_short_scene(tmp_path):
    bag = write_bag(tmp_path / "bag", records(drive_shots(town_drive(7))[0]))
    (file,) = bag.glob("*.db3")

    def after_a_cut(function, items, _):
        os.truncate(file, file.stat().st_size * 2 // 3)
        yield from map(function, items)

    with mock.patch.object(filling, "in_workers", after_a_cut), pytest.raises(UniflowError, match="skipped 1 scene"):
        call("label", bag, "-o", tmp_path / "store")
    assert not contents(tmp_path / "store")


def test_a_scene_on_a_failing_disk_is_not_called_damaged(tmp_path):
    error = KeyError("Unable to open object (file read failed: errno = 5, error message = 'Input/output error')")
    with mock.patch.object(h5py, "File", side_effect=error), pytest.raises(UniflowError, match="its disk") as refusal:
        Scene(tmp_path / "a.h5")
    assert not isinstance(refusal.value, DamagedSceneError)


@pytest.mark.parametrize("step", ["fsync", 0, 1, 2, 3])
def test_a_folder_that_cannot_be_swapped_in_leaves_the_old_one(tmp_path, step):
    def write(text):
        with staged(tmp_path, True, ["?"]) as draft:
            draft.mkdir()
            for name in "ab":
                (draft / name).write_text(text)

    def replace(path, target):
        moves.append(path)
        if len(moves) - 1 == step:
            raise OSError(errno.EIO, "refused")
        return plain(path, target)

    write("old")
    plain, moves = Path.replace, []
    flush = mock.patch("os.fsync", side_effect=OSError(errno.EIO, "refused") if step == "fsync" else None)
    with flush, mock.patch.object(Path, "replace", replace), pytest.raises(OSError, match="refused"):
        write("new")
    assert contents(tmp_path) == {tmp_path / name: b"old" for name in "ab"}
