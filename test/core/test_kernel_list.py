"""The list of kernels that a first start compiles in parallel. Run this file to write it anew."""

import gc
import subprocess
import sys
from pathlib import Path

from uniflow_core.common.compile_ahead import Task
from uniflow_core.common.kernel import Kernel
from uniflow_core.pipeline.compiling import KERNELS


def loaded():
    kernels = [each for each in gc.get_objects() if type(each) is Kernel]
    return {Task(kernel, types).line() for kernel in kernels for types in kernel.signatures}


def print_list():
    """From a full cache, only the kernels that Python calls are loaded, and those that they are linked to."""
    sys.path.append(str(Path(__file__).parents[1] / "support"))
    from toy_method import OneShift
    from uniflow_core.common.settings import Settings
    from uniflow_core.models.registry import METHODS
    from uniflow_core.stream.flow_stream import FlowStream

    METHODS["one-shift"] = OneShift
    FlowStream(Settings(model="one-shift", device="cpu"))
    common = loaded()
    FlowStream(Settings(device="cpu"))
    print(*sorted(common), "", *sorted(loaded() - common), sep="\n")


def current_list():
    return subprocess.check_output([sys.executable, __file__, "--print"], text=True)


def test_it_names_what_a_start_needs(estimator):
    """Which callees are large enough to be linked varies a little with the CPU."""
    listed, needed = set(KERNELS.read_text().splitlines()) - {""}, set(current_list().splitlines()) - {""}
    assert {Task.parse(line).line() for line in listed} == listed, f"run `python {__file__}`"
    assert len(listed ^ needed) <= len(needed) / 10, f"run `python {__file__}`"


if __name__ == "__main__":
    if sys.argv[1:]:
        print_list()
    else:
        current_list()  # This fills the cache.
        KERNELS.write_text(current_list())
