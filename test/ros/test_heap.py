import subprocess
import sys

SCRIPT = """
import threading
import numpy as np
from uniflow_ros import heap

def resident_mb():
    return int(open("/proc/self/status").read().partition("VmRSS:")[2].split()[0]) // 1024

def work():
    own, before = heap.Heap(), resident_mb()
    backlog = [np.ones(5 << 20, np.uint8) for _ in range(8)]
    del backlog
    own.trim_if_due()
    kept, heap._TRIM_PERIOD_S = resident_mb() - before, 0
    own.trim_if_due()
    print(kept, resident_mb() - before)

heap._TRIM_PERIOD_S = float("inf")
threading.Thread(target=work).start()
"""


def test_a_threads_freed_memory_is_kept_until_a_trim_is_due():
    kept_mb, left_mb = map(int, subprocess.check_output([sys.executable, "-c", SCRIPT]).split())
    assert kept_mb >= 38
    assert left_mb <= 6
