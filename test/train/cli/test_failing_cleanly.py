"""Killed commands, exhausted memory and disks, slips of the hand, and text that a terminal would obey."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from random import Random
from unittest import mock

import h5py
import numpy as np
import pytest
import torch
import zstandard

from helpers import call, tf_message
from scan_files import random_messages, write_storage
from uniflow_core import UniflowError
from uniflow_core.io.cloud import Cloud
from uniflow_core.models.weights import DEFAULT_WEIGHTS
from uniflow_train import cli
from uniflow_train.output import staged
from uniflow_train.progress import progress
from uniflow_train.recordings.reader import open_bag
from uniflow_train.recordings.writer import create_bag
from uniflow_train.stores.store import Scene

KILLED = """
import os, pathlib, sys
from uniflow_train.output import staged
with staged(pathlib.Path(sys.argv[1]), True, ["a"]) as draft:
    draft.mkdir()
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_commands_draft_goes_with_the_next_run(tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "out"])
    assert any(tmp_path.rglob(".uniflow*"))
    with staged(tmp_path / "out", True, ["a"]) as draft:
        draft.mkdir()
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


def test_a_running_commands_draft_stays(tmp_path):
    with staged(tmp_path / "out", True) as first:
        first.write_text("first")
        with staged(tmp_path / "out", True) as second:
            second.write_text("second")
    assert (tmp_path / "out").read_text() == "first"


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_exhausted_memory_is_one_line(allocate):
    failing = mock.patch.object(cli, "app", side_effect=lambda **_: allocate(2**50))
    with failing, mock.patch("signal.signal"), pytest.raises(SystemExit, match=r"^error: memory ran out: [^\n]*$"):
        cli.main()


def test_control_characters_are_spelt_out_and_other_text_is_kept(tmp_path):
    name = "激光\u00a0\x1b[31m\x9b\n"
    with create_bag(tmp_path / "bag") as bag:
        bag.write_cloud(f"/{name}", 0, Cloud.from_columns(0, name, {name: np.zeros(1, "f4")}))
        bag.write_transforms("/tf", 0, tf_message(name, "child", 0))
    spelt = "激光\u00a0\\x1b[31m\\x9b\\n"
    assert call("info", tmp_path / "bag").stdout.count(spelt) == 5
    assert str(UniflowError(name)) == spelt


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("stores") / "a\x1b[31m"
    assert "\x1b" not in call("simulate", "-o", path, "--scenes", 1, "--beams", 16, "--sweeps", 3).stdout
    return path


def test_a_paths_control_characters_and_brackets_stay_text(store, monkeypatch, capsys):
    assert "a\\x1b[31m: 2 sweeps" in call("evaluate", store, "--model", "ego-motion").stdout
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert [*progress([1], "[/a]\x1b]0;b", 1)] == [1]
    assert "[/a]\\x1b]0;b" in capsys.readouterr().err


@pytest.mark.filterwarnings("error:Glyph")  # Matplotlib would print the character that its font lacks.
def test_control_characters_are_spelt_out_in_pictures(store, tmp_path):
    model = shutil.copy(DEFAULT_WEIGHTS, tmp_path / "b\x1b.safetensors")
    call("evaluate", store, "--model", model, "--plots", tmp_path / "plots")
    (scene,) = store.glob("*.h5")
    call("view", shutil.copy(scene, tmp_path / "c\x1b.h5"), "-o", tmp_path / "view.png")
    assert {path.name for path in tmp_path.rglob("*.png")} == {"matrix.png", "store-1.png", "view.png"}


@pytest.mark.parametrize(("ending", "status"), [(KeyboardInterrupt(), 130), (SystemExit(143), 143)])
def test_a_signal_within_compiled_code_is_no_traceback(ending, status):
    error = SystemError("a kernel returned a result with an exception set")
    error.__cause__ = ending
    with (
        mock.patch.object(cli, "app", side_effect=error),
        mock.patch("signal.signal"),
        pytest.raises(SystemExit) as exit,
    ):
        cli.main()
    assert exit.value.code == status


def test_a_closed_pipe_is_no_error_message(store):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "uniflow_train", "info", store]
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=buffered)
    os.close(writing)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.fixture
def compressed_bag(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return write_storage(tmp_path / "a.db3.zstd", random_messages(Random(0), 5))


def test_a_killed_readers_copy_goes_with_the_next_and_a_running_ones_stays(compressed_bag, tmp_path):
    code = "import os, pathlib, sys\nfrom uniflow_train.recordings.reader import open_bag\n"
    code += "with open_bag(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", code, compressed_bag])
    (left,) = (tmp_path / "temporary").iterdir()
    with open_bag(compressed_bag), open_bag(compressed_bag):
        assert not left.exists()
        assert len([*(tmp_path / "temporary").iterdir()]) == 2
    assert not any((tmp_path / "temporary").iterdir())


def test_a_full_temporary_folder_is_named(compressed_bag):
    with mock.patch.object(zstandard, "ZstdDecompressor") as decompressor:
        decompressor().copy_stream.side_effect = OSError(errno.ENOSPC, "No space left on device")
        with pytest.raises(UniflowError, match=r"temporary has no room .*: set TMPDIR"), open_bag(compressed_bag):
            pass


def test_force_never_replaces_an_input(store, tmp_path):
    (scene,), scan = store.glob("*.h5"), tmp_path / "0.pcd"
    scan.write_text("a scan")
    for arguments in (
        ("evaluate", store, "--json", scene),
        ("evaluate", store, "--submit", scene),
        ("map", tmp_path, "-o", scan),
    ):
        with pytest.raises(UniflowError, match="would replace an input"):
            call(*arguments, "--force")
    assert (h5py.is_hdf5(scene), scan.read_text()) == (True, "a scan")


def test_force_works_again_with_the_figures_among_the_plots(store, tmp_path):
    for _ in range(2):
        call("evaluate", store, "--model", "ego-motion", "--json", tmp_path / "a.json", "--plots", tmp_path, "--force")
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".png"}


def test_only_verbs_that_read_scans_ask_for_them(tmp_path):
    for verb, output in (("predict", "out"), ("export", "out"), ("view", "out.png")):
        with pytest.raises(UniflowError, match="holds no recording") as refusal:
            call(verb, tmp_path, "-o", tmp_path / output)
        assert (".pcd" in str(refusal.value)) == (verb == "predict")


@pytest.mark.parametrize("name", ["flow", "flow_is_valid", "ground_mask"])
def test_a_scene_whose_columns_differ_in_length_says_which(store, tmp_path, name):
    scene = shutil.copy(min(store.glob("*.h5")), tmp_path)
    with h5py.File(scene, "r+") as file:
        sweep = file[min(file)]
        values = sweep[name][:-1]
        del sweep[name], file.attrs["source"]
        sweep[name] = values
    for arguments in (("evaluate", scene, "--model", "ego-motion"), ("view", scene, "-o", tmp_path / "a.png")):
        with pytest.raises(UniflowError, match=f"/{name} in .* a row for each point"):
            call(*arguments)


def test_a_file_that_is_no_scene_or_may_not_be_read_is_not_to_be_written_again(tmp_path):
    with pytest.raises(UniflowError, match="is no HDF5 file: give a store"):
        Scene(write_storage(tmp_path / "a.mcap", random_messages(Random(0), 5)))
    refused = mock.patch.object(h5py, "File", side_effect=PermissionError(errno.EACCES, "refused"))
    with refused, pytest.raises(UniflowError, match="check its permissions"):
        Scene(tmp_path / "a.h5")
