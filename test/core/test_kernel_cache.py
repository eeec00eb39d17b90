"""Compiled kernels are kept, wherever the package is installed, and never outlive what they were compiled from."""

import importlib
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pytest
from numba.core import event

from uniflow_core.common import kernel_folders, kernel_identity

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
def plain_python():
    return "unused"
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
from toy.values import TABLE, Kind, Pair
@serial
def total(pair):
    return shift(scale(pair.used)) + values.OFFSET + TABLE[0] + Kind.SOME.value
""",
    "apart": """
from uniflow_core.common.jit import prange, threaded
from toy.values import plain_python
@threaded
def apart(out):
    for i in prange(len(out)):
        out[i] += 1
    return (out + 5)[0]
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
        for function in (kernel_folders.open_folder, kernel_folders._root, kernel_folders._warn):
            function.cache_clear()
        kernel_identity._kernel_source.cache_clear()
        kernel_identity._imported_fingerprint.cache_clear()

    def start(self):
        """Return the result, and the names of the kernels that had to be compiled."""
        self.forget()
        self.monkeypatch.syspath_prepend(self.root)
        caller = importlib.import_module("toy.caller")
        with event.install_recorder("numba:compile") as recorder:
            result = caller.total(caller.Pair(used=3, unused=4))
        return result, {each.data["dispatcher"].py_func.__name__ for _, each in recorder.buffer} & ALL

    def lock(self):
        """Root can write anywhere, so a read-only folder has to be played."""
        temporary = kernel_folders.tempfile.TemporaryFile
        self.monkeypatch.setattr(
            kernel_folders.tempfile, "TemporaryFile", lambda dir: temporary(dir=str(dir).replace("__pycache__", "no"))
        )


ALL = {"total", "scale"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """It has no home."""
    (tmp_path / "tmp").mkdir()
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(kernel_folders.tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(kernel_folders, "_INSTALLED", tmp_path / "first/__pycache__")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield (install := Install(tmp_path / "first", monkeypatch))
    install.forget()


@pytest.mark.parametrize(
    ("module", "old", "new", "change", "recompiled"),
    [
        ("callee", "FACTOR * x", "FACTOR + x", -1, ALL),
        ("values", "= 2,", "= 3,", 3, ALL),
        ("values", " 100,", " 200,", 100, {"total"}),
        ("values", "[1000,", "[2000,", 1000, {"total"}),
        ("values", "= 10000", "= 20000", 10000, {"total"}),
        ("callee", "100000", "200000", 100000, ALL),
        ("values", "used: int\n    unused", "unused: int\n    used", 0, {"total"}),
        ("values", '"unused"', '"changed"  # A comment.', 0, set()),
        ("apart", "+= 1", "+= 2", 0, set()),
    ],
    ids=["callee", "callee's constant", "module's constant", "array", "enum", "intrinsic", "fields", "python", "apart"],
)
def test_an_upgrade_recompiles_just_the_modules_that_depend_on_it(install, module, old, new, change, recompiled):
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
    assert numba.config.CACHE_DIR == ""


def test_a_read_only_install_that_was_warmed_up_compiles_nothing(install):
    install.start()
    install.lock()
    assert install.start() == (TOTAL, set())


def test_a_folder_that_others_can_write_is_not_used(install, tmp_path, caplog):
    install.lock()
    install.start()
    (shared,) = (tmp_path / "tmp").iterdir()
    shared.chmod(0o777)
    before = {path: path.stat().st_ino for path in shared.rglob("*")}
    assert install.start() == (TOTAL, ALL)
    assert {path: path.stat().st_ino for path in shared.rglob("*")} == before
    assert ["NUMBA_CACHE_DIR" in line for line in caplog.messages] == [True]


@pytest.mark.parametrize("files", ["*.nbc", "*.nbi", "checksum"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:500] + bytes(100) + whole[600:]])
def test_a_damaged_file_is_replaced(install, files, damage):
    install.start()
    for path in install.root.rglob(files):
        path.write_bytes(damage(path.read_bytes()))
    assert [install.start(), install.start()] == [(TOTAL, ALL), (TOTAL, set())]


def test_a_full_disk_costs_one_warning_and_nothing_once_warm(install, caplog):
    full = {"disk_usage": lambda _: SimpleNamespace(free=0)}
    with mock.patch.multiple(shutil, **full):
        assert install.start() == (TOTAL, ALL)
    install.start()
    with mock.patch.multiple(shutil, **full):
        assert install.start() == (TOTAL, set())
    assert ["the disk is full" in line for line in caplog.messages] == [True]


@pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")  # For the addition, which stays serial.
def test_only_prange_is_threaded_for_each_signature(install):
    install.start()
    apart = importlib.import_module("toy.apart").apart
    with event.install_recorder("numba:compile") as recorder:
        assert [apart(np.zeros(3, kind)) for kind in (np.float32, np.float64)] == [6, 6]
    (kernel,) = {each.data["dispatcher"] for _, each in recorder.buffer if each.data["dispatcher"].__name__ == "apart"}
    loops = [len(kernel.get_metadata(each)["parfor_diagnostics"].initial_parfors) for each in kernel.signatures]
    assert loops == [1, 1]


def test_first_starts_at_once_compile_a_threaded_kernel_once_and_leave_a_whole_cache(install, tmp_path):
    script = """
import sys, numpy
from numba.core import event
from toy.apart import apart
from toy.caller import Pair, total
with event.install_recorder("numba:compile") as recorder:
    print(apart(numpy.zeros(3)), total(Pair(3, 4)), total(Pair(3, 4.0)))
print(*{each.data["dispatcher"].__name__ for _, each in recorder.buffer})
"""

    def start(count, **more):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | more
        options = {"cwd": install.root, "env": environment, "stdout": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(count)]
        results, compiled = zip(*(each.communicate()[0].splitlines() for each in processes), strict=True)
        assert set(results) == {f"6.0 {TOTAL} {TOTAL}"}
        return " ".join(compiled).split()

    assert start(3).count("apart") == 1
    assert start(1) == []
    assert {"apart", *ALL} <= set(start(1, NUMBA_CPU_NAME="generic"))
