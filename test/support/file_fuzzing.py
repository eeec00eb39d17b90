"""Random files, whole and damaged, through every reader of one. Anything but a result or a refusal raises.

python test/support/file_fuzzing.py SECONDS [TARGET...]
"""

import itertools
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np

from scan_files import (
    BAG_FORMS,
    random_flow_file,
    random_messages,
    random_pcd,
    random_ply,
    random_tfrecord,
    write_storage,
)
from uniflow_core import UniflowError
from uniflow_train.coverage.images import image_frames
from uniflow_train.datasets.readers import waymo_tfrecord
from uniflow_train.recordings import messages
from uniflow_train.recordings.folders import Folder, FolderOptions, scan_files
from uniflow_train.recordings.reader import open_bag

WORDS = (
    b"",
    b"0",
    b"-1",
    b"1",
    b"3",
    b"8",
    b"nan",
    b"inf",
    b"1e400",
    b"4294967296",
    b"9" * 30,
    b"_",
    b"x",
    b"\xff",
    b"\x1b",
)


def damaged(rng, data):
    """Cut it, overwrite or repeat some bytes, or replace a word, up to three times."""
    for _ in range(rng.randint(1, 3)):
        at, words = rng.randrange(min(len(data), rng.choice((300, len(data)))) + 1), [*re.finditer(rb"\S+", data[:600])]
        choices = [data[:at], data[:at] + rng.randbytes(1) + data[at + 1 :], data[:at] + data[max(at - 9, 0) :]]
        choices.append(data[:at] + rng.choice((b"\0", b"\xff")) * len(data[at : at + 40]) + data[at + 40 :])
        if words and (word := rng.choice(words)):
            choices += [data[: word.start()] + rng.choice(WORDS) + data[word.end() :]] * 2
        data = rng.choice(choices)
    return data


def _read_folder(folder, **options):
    scans = Folder(scan_files(folder, lambda _: None), FolderOptions(**options))
    for index in range(len(scans.files)):
        cloud = scans.cloud(index, lambda _: None)
        cloud.columns(*"xyz")
        messages.encode(messages.cloud_message(cloud), messages.CLOUD)
    for stamp_ns, pose in scans.odometry:
        messages.encode(messages.transform_message("odom", "lidar", stamp_ns, pose), messages.TF)


def pcd(rng, folder):
    (folder / "0.pcd").write_bytes(damaged(rng, random_pcd(rng)[0]))
    _read_folder(folder)


def registered(rng, folder):
    for index in range(3):
        rows = "".join(f"{90 + row // 2} 5 {row % 2}\n" for row in range(60))
        text = f"FIELDS x y z\nVIEWPOINT {90 + 3 * index} 0 0 0.8 0 0 0.6\nPOINTS 60\nDATA ascii\n{rows}".encode()
        (folder / f"{index}.pcd").write_bytes(damaged(rng, text) if rng.random() < 0.4 else text)
    _read_folder(folder)


def ply(rng, folder):
    (folder / "0.ply").write_bytes(damaged(rng, random_ply(rng)[0]))
    _read_folder(folder)


def raw(rng, folder):
    values = np.random.default_rng(rng.getrandbits(32)).normal(size=(rng.choice((1, 900)), rng.randint(3, 7)))
    values += np.arange(values.shape[1])
    (folder / "0.bin").write_bytes(damaged(rng, values.astype(rng.choice(("f4", "f4", "f8", "f2"))).tobytes()))
    _read_folder(folder, bin_floats=rng.choice((None, values.shape[1], 64)))


def names(rng, folder):
    texts = ("", "", ".", "_", "-", ",", "a", "T", "٣", "20240229", "235959", "_23-", "_9:59:")
    pattern = [rng.choice(texts) for _ in range(4)]
    starts = [rng.choice((0, 1, 12, 58, 10**9, 16 * 10**8, 10 ** rng.randint(1, 22))) for _ in range(3)]
    steps = [rng.choice((0, 1, 1, 5, 10**5, 10**8, 10**12)) for _ in starts]
    for index in range(rng.randint(1, 5)):
        numbers = [
            (start + index * step) % rng.choice((10**9, 10**30)) for start, step in zip(starts, steps, strict=True)
        ]
        parts = [f"{text}{number}" for text, number in zip(pattern, numbers[: len(pattern[3]) % 3 + 1], strict=False)]
        (folder / f"s{''.join(parts)}.bin").touch()
    _read_folder(folder, rate_hz=rng.choice((None, None, 1)))


def lists(rng, folder):
    matrices = [f"1 0 0 {i} 0 1 0 0 0 0 1 0\n" for i in range(3)]
    texts = {
        "times.txt": rng.choice(
            ("0.0\n1e-1\n0.2\n", "0\n100\n200\n", "".join(f"2011-09-26 13:04:32.{i}\n" for i in range(3)))
        ),
        "poses.txt": "".join(rng.choice((matrices, [f"0.{i} {i} 0 0 0 0 0 1\n" for i in range(3)]))),
        "calib.txt": "P0: 7 0 6\nTr: 0 -1 0 0 0 0 -1 0 1 0 0 0\n",
    }
    spoilt = rng.choice([*texts])
    for name, text in texts.items():
        data = text.encode(rng.choice(("utf-8", "utf-8", "utf-16")))
        (folder / name).write_bytes(damaged(rng, data) if name == spoilt else data)
    for index in range(3):
        (folder / f"{index}.bin").touch()
    _read_folder(folder, poses=folder / "poses.txt")


def bag(rng, folder):
    file = write_storage(folder / f"a_0.{rng.choice(BAG_FORMS)}", random_messages(rng, 5))
    metadata = f"rosbag2_bagfile_information:\n  version: 5\n  relative_file_paths:\n    - {file.name}\n"
    (folder / "metadata.yaml").write_text(metadata)
    spoilt = rng.choice((file, file, file, folder / "metadata.yaml"))
    spoilt.write_bytes(damaged(rng, spoilt.read_bytes()))
    with open_bag(folder, lambda _: None) as opened:
        for record in list(opened.read(list(opened.topics))):
            assert isinstance(record.time_ns, int)
        next((record.message for record in opened.read(list(opened.topics)) if rng.random() < 0.1), None)


def tfrecord(rng, folder):
    (folder / "a.tfrecord").write_bytes(damaged(rng, random_tfrecord(rng)[0]))
    for read in waymo_tfrecord.list_frames(folder / "a.tfrecord"):
        read()


def flow_files(rng, folder):
    name, data, _ = random_flow_file(rng)
    (folder / name).write_bytes(damaged(rng, data))
    assert all(frame.rows.shape[1] == 4 for frame in image_frames([folder / name], None))


TARGETS = {target.__name__: target for target in (pcd, registered, ply, raw, names, lists, bag, tfrecord, flow_files)}


def attempt(target, seed):
    """Return what became of one input."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            TARGETS[target](Random(seed), Path(folder))
        except UniflowError as error:
            refusal = str(error)
        else:
            return "read"
    assert not re.search(r"[\x00-\x1f]", refusal)
    assert ": " in refusal, "a refusal ends with its remedy"
    return "refused"


if __name__ == "__main__":
    outcomes, end_s = Counter(), time.monotonic() + float(sys.argv[1])
    warnings.simplefilter("error")
    for seed in itertools.takewhile(lambda _: time.monotonic() < end_s, itertools.count(1_000_000)):
        for target in sys.argv[2:] or TARGETS:
            try:
                outcomes[target, attempt(target, seed)] += 1
            except Exception:
                print(f"{target} failed with seed {seed}")
                raise
    print(dict(outcomes))
