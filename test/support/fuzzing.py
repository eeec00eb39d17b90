"""Random clouds, valid and damaged, through everything that reads one. Anything but a result or a refusal raises.

python test/support/fuzzing.py SECONDS
"""

import itertools
import sys
import time
import warnings
from collections import Counter
from random import Random
from types import SimpleNamespace

import numpy as np

from uniflow_core import UniflowError
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.point_times import read_point_times
from uniflow_core.stream.flow_stream import FlowStream
from uniflow_core.stream.merging import merge
from uniflow_core.stream.records import ReceivedCloud
from uniflow_train.recordings import messages

CODES = {1: "b", 2: "B", 3: "h", 4: "H", 5: "i", 6: "I", 7: "f", 8: "d", 9: "q", 10: "Q"}
NAMES = ("t", "time", "timestamp", "time_sec", "time_nsec", "lidar_sec", "lidar_nsec")
NAMES += ("intensity", "rgb", "flow_state", "flow_vx", "X", "")
EXTREMES = (0, 1, 2, 3, 7, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1)


def valid_message(rng, most=12):
    """Return a cloud in a random layout: random bytes, with plausible numbers in some of its fields."""
    names, fields, offset = ["x", "y", "z", *rng.sample(NAMES, rng.randint(0, 4))], [], 0
    for name in rng.sample(names, len(names)):
        kind, offset = rng.choice((7, 7, 8, rng.randint(1, 10))), offset + rng.choice((0, 0, 1, 4))
        fields.append(SimpleNamespace(name=name, offset=offset, datatype=kind, count=1))
        offset += np.dtype(CODES[kind]).itemsize
    height, width, step = rng.choice((1, rng.randint(1, most))), rng.randint(1, most), offset + rng.choice((0, 3))
    row_step, is_big = width * step + rng.choice((0, 0, 5)), rng.random() < 0.3
    data, values = bytearray(rng.randbytes(height * row_step)), np.random.default_rng(rng.getrandbits(32))
    for field in fields if rng.random() < 0.7 else ():
        column = np.ndarray((height, width), "<>"[is_big] + CODES[field.datatype], data, field.offset, (row_step, step))
        column[:] = values.uniform(0, rng.choice((0.1, 5, 5, 100)), column.shape)
    header = SimpleNamespace(stamp=SimpleNamespace(sec=rng.randint(0, 1), nanosec=rng.randrange(10**9)), frame_id="a")
    return SimpleNamespace(
        header=header, height=height, width=width, fields=fields, is_bigendian=is_big, point_step=step,
        row_step=row_step, data=bytes(data), is_dense=rng.random() < 0.5,
    )  # fmt: skip


def damage(rng, message):
    """Change one thing, to any value that the message's type can hold."""
    owner, name = rng.choice((
        *((message, name) for name in ("height", "width", "point_step", "row_step", "data", "fields")),
        *((field, name) for field in rng.sample(message.fields, len(message.fields[:1])) for name in vars(field)),
        (message.header.stamp, "sec"), (message.header.stamp, "nanosec"),
    ))  # fmt: skip
    old = getattr(owner, name)
    if isinstance(old, int):
        new = rng.choice((rng.choice(EXTREMES), old + rng.randint(-4, 4), 2 * old)) % (
            256 if name == "datatype" else 2**32
        )
        new = (new + 2**31) % 2**32 - 2**31 if name == "sec" else new
    else:
        new = rng.choice(("x", "z", *NAMES)) if name == "name" else (old * 2)[: rng.randint(0, 2 * len(old))]
    setattr(owner, name, new)


def attempt(stream, seed):
    """Return what became of one cloud. One in ten is also estimated, against those before it."""
    rng = Random(seed)
    message = valid_message(rng, 12 if seed % 10 else 50)
    for _ in range(rng.choice((0, 1, 1, 2, 4))):
        damage(rng, message)
    try:
        cloud = Cloud.from_message(message)
    except UniflowError as error:
        refusal = str(error)
    else:
        return _use(stream, cloud, seed)
    assert "\n" not in refusal
    assert ": " in refusal, "a refusal ends with its remedy"
    return "refused"


def _use(stream, cloud, seed):
    results, outcome = [stream.unestimated(ReceivedCloud(cloud, 0, 0))], "read"
    try:
        if len(cloud):
            read_point_times(cloud, results[0].xyz, stream.settings)
    except UniflowError:
        outcome = "read without its times"
    if seed % 10 == 0:
        stream.put(ReceivedCloud(cloud, 0, 0))
        (step,) = stream.process(*stream.ready(float("inf")))
        results, outcome = [*step, merge(step * 2, "base_link")], "estimated"
    for result in results:
        for part in (result.cloud, result.cloud.select(result.flow.states > 1)):
            raw = messages.encode(messages.cloud_message(part), messages.CLOUD)
            assert len(Cloud.from_message(messages.decode(raw, messages.CLOUD))) == len(part)
    np.testing.assert_array_equal(results[0].cloud.columns(*"xyz"), results[0].xyz)
    return outcome


def make_stream():
    return FlowStream(Settings(ego_motion="icp", max_gap_s=5))


if __name__ == "__main__":
    stream, outcomes, end_s = make_stream(), Counter(), time.monotonic() + float(sys.argv[1])
    warnings.simplefilter("error")
    for seed in itertools.takewhile(lambda _: time.monotonic() < end_s, itertools.count(1_000_000)):
        try:
            outcomes[attempt(stream, seed)] += 1
        except Exception:
            print(f"seed {seed} failed")
            raise
    print(dict(outcomes))
