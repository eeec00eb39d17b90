"""Messages call a file damaged only if it is, and the remedies that they name exist."""

import ast
import errno
import pickle
import re
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import typer

from helpers import ROOT
from uniflow_core import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.models.weights import load_weights
from uniflow_train import cli
from uniflow_train.coverage import images, vectors
from uniflow_train.datasets.readers import common
from uniflow_train.stores import index
from uniflow_train.training import runs
from uniflow_train.training.config import read_config

OTHER_PROGRAMS_OPTIONS = {"--ros-args", "--params-file", "--shm-size", "--ipc"}


def texts():
    """Yield the strings in the source, but for docstrings."""
    for path in (ROOT / "src").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
                yield node.value


def test_every_option_verb_setting_and_page_that_a_message_names_exists():
    text, verbs = "\n".join(each for each in texts() if " " in each), typer.main.get_command(cli.app).commands
    options = {name for verb in verbs.values() for each in verb.params for name in (*each.opts, *each.secondary_opts)}
    assert set() < set(re.findall(r"(?<= )--[a-z][a-z-]*[a-z]", text)) - OTHER_PROGRAMS_OPTIONS <= options
    assert set() < set(re.findall(r"`uniflow_train ([a-z-]+)", text)) <= set(verbs)
    parameters = set(re.findall(r"\w+", (ROOT / "src/uniflow_ros/settings.py").read_text()))
    assert set() < set(re.findall(r"\b(?:set|raise|lower) ([a-z]+_\w+)", text)) <= {*Settings.model_fields, *parameters}
    pages = re.findall(r"(?:see ([A-Z][\w ]+) in )?\b((?:docs|config)/[\w/]+\.\w+)", text)
    assert pages
    for section, page in pages:
        assert (ROOT / page).is_file()
        assert not section or f"# {section}" in (ROOT / page).read_text()


def read_dataset_file(path):
    with common.reading(path):
        path.read_bytes()


def resume(path):
    config = read_config(ROOT / "config/train_default.yaml", [f"output={path.parent}"])
    return runs.steps_done(config, 10)


@pytest.mark.parametrize("number", [errno.EACCES, errno.EMFILE, errno.ESTALE])
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.bin", read_dataset_file),
        ("a.pkl", index.read_index),
        ("a.npz", vectors.load),
        ("a.pt", load_weights),
        ("a.safetensors", load_weights),
        ("a.flo", lambda path: list(images.image_frames([path], None))),
        (runs.CHECKPOINT, resume),
    ],
)
def test_what_the_system_refuses_is_not_blamed_on_the_file(tmp_path, name, read, number):
    def refusing(real):
        def opening(file, *rest, **named):
            if str(file).endswith(name):
                raise OSError(number, "refused")
            return real(file, *rest, **named)

        return opening

    (tmp_path / name).touch()
    with (
        mock.patch("builtins.open", refusing(open)),
        mock.patch.object(Path, "open", refusing(Path.open)),
        pytest.raises((OSError, UniflowError), match=rf"refused(: '.*{name}')?$|check its permissions$"),
    ):
        read(tmp_path / name)


def test_a_datasets_file_of_another_release_is_not_called_damaged(tmp_path):
    np.savez(tmp_path / "a.npz", points=np.zeros(3))
    with pytest.raises(UniflowError, match=r"lacks .*xyz.* release"), common.reading(tmp_path / "a.npz"):
        dict(np.load(tmp_path / "a.npz"))["xyz"]


def test_a_later_versions_run_asks_for_an_upgrade(tmp_path):
    torch.save({"format_version": 1, "config": {"novel": 1}, "global_step": 1}, tmp_path / runs.CHECKPOINT)
    with pytest.raises(UniflowError, match="settings that this version lacks: upgrade"):
        resume(tmp_path / runs.CHECKPOINT)


def write_zip(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl" if name == "constants.pkl" else "a/b", pickle.dumps({}, 2))
        archive.writestr(f"a/{name}", "")


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: torch.save({}, path, pickle_protocol=4), "pickle protocol 4"),
        (lambda path: torch.save({"state_dict": {}, "hyper_parameters": []}, path), "of another kind"),
        (lambda path: write_zip(path, "constants.pkl"), "is TorchScript"),
        (lambda path: write_zip(path, "notes.txt"), "another kind of zip"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "is no PyTorch checkpoint"),
    ],
)
def test_a_whole_file_that_is_no_usable_checkpoint_is_not_called_damaged(tmp_path, write, cause):
    write(tmp_path / "a.pt")
    with pytest.raises(UniflowError, match=cause) as refusal:
        load_weights(tmp_path / "a.pt")
    assert "damaged" not in str(refusal.value)
