"""Compiled kernels are kept, wherever the package is installed, and never outlive what they were compiled from."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from uniflow_core.common import kernel, kernel_cache, kernel_identity

SOURCES = {
    "values": """
from enum import Enum
from typing import NamedTuple
import numpy as np
FACTOR, OFFSET, TABLE = 2, 100, np.array([1000, 0])
class Kind(Enum):
    SOME = 10000
class Pair(NamedTuple):
    used: int
    unused: int
""",
    "callee": """
from llvmlite import ir
from numba.extending import intrinsic
from uniflow_core.common.jit import serial
from toy.values import FACTOR
@serial
def scale(x):
    return FACTOR * x
def _emit(context, builder, signature, arguments):
    return builder.add(arguments[0], ir.IntType(64)(100000))
@intrinsic
def shift(_, x):
    return x(x), _emit
""",
    "caller": """
from uniflow_core.common.jit import serial
from toy import values
from toy.callee import scale, shift
from toy.values import TABLE, Kind
@serial
def total(pair):
    return shift(scale(pair.used)) + values.OFFSET + TABLE[0] + Kind.SOME.value
@serial
def apart(x):
    return x + 1
""",
}
TOTAL = 111106


class Install:
    """A small package of kernels. Each `start` imports it afresh, as a new process would."""

    def __init__(self, root, monkeypatch):
        self.root, self.monkeypatch = root, monkeypatch
        (root / "toy").mkdir(parents=True)
        for name, text in (SOURCES | {"__init__": ""}).items():
            (root / f"toy/{name}.py").write_text(text)

    def edit(self, module, old, new):
        """Change a file's contents but not its time, as an image's layers do."""
        path = self.root / f"toy/{module}.py"
        status, text = path.stat(), path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
        for function in (kernel_cache._is_writable, kernel_cache._private_folder, kernel_cache._warn):
            function.cache_clear()
        kernel_identity._file_digest.cache_clear()

    def start(self):
        """Return the result, and the names of the kernels that had to be compiled."""
        self.forget()
        self.monkeypatch.syspath_prepend(self.root)
        caller = importlib.import_module("toy.caller")
        result = caller.total(caller.values.Pair(used=3, unused=4))
        assert caller.apart(1) == 2
        return result, {each.__name__ for each in (caller.total, caller.scale, caller.apart) if each.stats.cache_misses}

    def lock(self):
        """Root can write anywhere, so a read-only folder has to be played."""
        temporary = kernel_cache.tempfile.TemporaryFile
        self.monkeypatch.setattr(
            kernel_cache.tempfile, "TemporaryFile", lambda dir: temporary(dir=str(dir).replace("__pycache__", "absent"))
        )


ALL = {"total", "scale", "apart"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """It has no home."""
    (tmp_path / "tmp").mkdir()
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(kernel_cache.tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(kernel, "_linked", {})
    yield (install := Install(tmp_path / "first", monkeypatch))
    install.forget()


@pytest.mark.parametrize(
    ("module", "old", "new", "change", "recompiled"),
    [
        ("callee", "FACTOR * x", "FACTOR + x", -1, {"total", "scale"}),
        ("values", "= 2,", "= 3,", 3, {"total", "scale"}),
        ("values", " 100,", " 200,", 100, {"total"}),
        ("values", "[1000,", "[2000,", 1000, {"total"}),
        ("values", "= 10000", "= 20000", 10000, {"total"}),
        ("callee", "100000", "200000", 100000, {"total"}),
        ("values", "used: int\n    unused", "unused: int\n    used", 0, {"total"}),
        ("caller", "@serial\ndef total", "# A comment.\n\n@serial\ndef total", 0, set()),
    ],
    ids=["callee", "callee's constant", "module's constant", "array", "enum", "intrinsic", "fields", "comment"],
)
def test_an_upgrade_recompiles_just_what_depends_on_the_change(install, module, old, new, change, recompiled):
    assert install.start() == (TOTAL, ALL)
    install.edit(module, old, new)
    assert install.start() == (TOTAL + change, recompiled)


def test_another_numpy_recompiles(install, monkeypatch):
    install.start()
    monkeypatch.setattr(np, "__version__", np.__version__ + ".post1")
    assert install.start() == (TOTAL, ALL)


def test_a_read_only_install_compiles_once(install):
    install.lock()
    assert [install.start(), install.start()] == [(TOTAL, ALL), (TOTAL, set())]
    assert not list(install.root.rglob("*.nbc"))


def test_a_read_only_copy_elsewhere_with_other_times_compiles_nothing(install):
    install.start()
    first, install.root = install.root, install.root.with_name("second")
    shutil.copytree(first, install.root, copy_function=shutil.copyfile)
    shutil.rmtree(first)
    for path in install.root.rglob("*"):
        os.utime(path, (1, 1))
    install.lock()
    assert install.start() == (TOTAL, set())


def test_a_folder_that_others_can_write_is_not_used(install, tmp_path, caplog):
    install.lock()
    install.start()
    (shared,) = (tmp_path / "tmp").iterdir()
    shared.chmod(0o777)
    before = {path: path.stat().st_ino for path in shared.iterdir()}
    assert install.start() == (TOTAL, ALL)
    assert {path: path.stat().st_ino for path in shared.iterdir()} == before
    assert ["NUMBA_CACHE_DIR" in line for line in caplog.messages] == [True]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:500] + bytes(100) + whole[600:]])
def test_a_damaged_file_is_replaced(install, damage):
    install.start()
    for path in install.root.rglob("*.nbc"):
        path.write_bytes(damage(path.read_bytes()))
    assert [install.start(), install.start()] == [(TOTAL, ALL), (TOTAL, set())]


def test_a_full_disk_costs_one_warning(install, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert install.start() == (TOTAL, ALL)
    assert ["No space left" in line for line in caplog.messages] == [True]


def test_in_new_processes_linked_callees_are_found_and_another_cpu_has_its_own_kernels(install):
    script = """
from uniflow_core.common import kernel
kernel._LARGE = 0
from toy.caller import scale, total, values
print(total(values.Pair(3, 4)), *(len(each.stats.cache_misses) for each in (total, scale)), len(scale.signatures))
"""

    def start(**more):
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | more
        return subprocess.check_output([sys.executable, "-c", script], cwd=install.root, env=environment, text=True)

    assert start() == f"{TOTAL} 1 1 1\n"
    assert start(NUMBA_CPU_NAME="generic") == f"{TOTAL} 1 1 1\n"
    for path in install.root.rglob("callee.*.nbc"):
        path.unlink()
    assert start() == f"{TOTAL} 0 1 1\n"
    assert start() == f"{TOTAL} 0 0 1\n"
