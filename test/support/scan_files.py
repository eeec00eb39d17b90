"""Scan files and bags in random forms, with what each holds. They are written without the product's code."""

import io
import sqlite3
import struct
from contextlib import closing

import lzf
import numpy as np
import png
import zstandard
from mcap.writer import CompressionType, IndexType, Writer
from rosbags import rosbag1
from tensorboard.summary.writer.record_writer import RecordWriter

from natives import waymo

KINDS = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "b1", "f2")
EXTRAS = ("intensity", "Scalar_field_#2", "t", "_", "_", "normal[0]", "Größe", "rgb", "a.b:c")
PLY_TYPES = {"f4": "float", "f8": "double", "u1": "uchar", "i2": "short", "u2": "uint16", "i4": "int", "u4": "uint"}
CLOUD = "sensor_msgs/msg/PointCloud2"
BAG_FORMS = ("db3", "db3.zstd", "mcap", "plain.mcap", "unchunked.mcap", "unindexed.mcap", "lz4.mcap", "bag", "bz2.bag")


def _values(rng, kind, shape):
    numbers = np.random.default_rng(rng.getrandbits(32)).integers(0, 100, shape)
    return (numbers / 8 - 5 if kind[0] == "f" else numbers % 2 if kind == "b1" else numbers).astype(
        f"<{kind}".replace("b1", "u1")
    )


def random_pcd(rng):
    """Return a file's bytes, its fields as (N, elements), and its height."""
    height, width = rng.choice((1, 1, 3)), rng.randint(1, 9)
    points, is_old = height * width, rng.random() < 0.2
    names = ["x", "y", "z", *rng.sample(EXTRAS, rng.randint(0, 4))]
    rng.shuffle(names)
    kinds = ["f4" if is_old else rng.choice(("f4", "f8") if name in "xyz" else KINDS) for name in names]
    counts = [1 if is_old or name in "xyz" else rng.choice((1, 1, 0, 3)) for name in names]
    blocks = [_values(rng, kind, (points, count)) for kind, count in zip(kinds, counts, strict=True)]
    encoding, gap, end = (
        rng.choice(("ascii", "binary", "binary_compressed")),
        rng.choice(" \t"),
        rng.choice(("\n", " \r\n")),
    )
    rows = [["# .PCD"], ["VERSION", rng.choice((".5", ".6", "0.7"))], [], ["COLUMNS" if is_old else "FIELDS", *names]]
    if not is_old:
        rows += [["SIZE", *(kind[1] for kind in kinds)], ["TYPE", *(kind[0].upper() for kind in kinds)]]
        rows += [["COUNT", *counts]] * (set(counts) != {1} or rng.random() < 0.5)
        rows += [["WIDTH", width], ["HEIGHT", height], ["VIEWPOINT", width - 1, 0, 0, 1, 0, 0, 0]]
    rows += [["POINTS", points], ["DATA", encoding]]
    body = b""
    if encoding == "ascii":
        rows += [[value for block in blocks for value in block[i].tolist()] for i in range(points)] + [[]]
    elif encoding == "binary":
        body = b"".join(block[i].tobytes() for i in range(points) for block in blocks) + bytes(rng.choice((0, 77)))
    else:
        keeps_padding = rng.random() < 0.5
        plain = b"".join(
            block.tobytes() for name, block in zip(names, blocks, strict=True) if name != "_" or keeps_padding
        )
        packed = lzf.compress(plain, 2 * len(plain) + 8)
        body = struct.pack("<II", len(packed), len(plain)) + packed
    text = "".join(gap.join(map(str, row)) + end for row in rows)
    fields = {name: block for name, block in zip(names, blocks, strict=True) if name != "_" and block.size}
    fields = {name: block for name, block in fields.items() if block.dtype != "f2"}  # PCL has no such type.
    return text.encode() + body, fields, 1 if is_old else height


def ply_bytes(columns, encoding="binary_little_endian", end="\n"):
    count = len(columns["x"])
    lines = ["ply", f"format {encoding} 1.0", "comment a scan", f"element vertex {count}"]
    lines += [f"property {PLY_TYPES[values.dtype.str[1:]]} {name}" for name, values in columns.items()]
    lines += ["element face 0", "property list uchar int vertex_indices", "end_header"]
    if encoding == "ascii":
        lines += [" ".join(map(str, row)) for row in zip(*(each.tolist() for each in columns.values()), strict=True)]
        return "".join(line + end for line in lines).encode()
    order = ">" if "big" in encoding else "<"
    table = np.rec.fromarrays(list(columns.values()), [(n, order + v.dtype.str[1:]) for n, v in columns.items()])
    return "".join(line + end for line in lines).encode() + table.tobytes()


def _ply_with_lists(rng, columns, encoding):
    """Put faces before the vertices, and lists of any length among their properties."""
    order, names = ">" if "big" in encoding else "<", [*columns, *[None] * rng.randint(1, 2)]
    rng.shuffle(names)
    lines = ["ply", f"format {encoding} 1.0", "element face 2", "property list ushort int vertex_indices"]
    lines.append(f"element vertex {len(columns['x'])}")
    for name in names:
        lines.append(f"property {PLY_TYPES[columns[name].dtype.str[1:]] if name else 'list ushort int'} {name or '_'}")

    def some_list():
        return [np.uint16(length := rng.randint(0, 4)), *np.arange(length, dtype="i4")]

    rows = [some_list(), some_list()]
    for row in range(len(columns["x"])):
        rows.append([value for name in names for value in ([columns[name][row]] if name else some_list())])
    if encoding == "ascii":
        return "\n".join([*lines, "end_header", *(" ".join(map(str, row)) for row in rows)]).encode()
    body = b"".join(np.array(value, order + value.dtype.str[1:]).tobytes() for row in rows for value in row)
    return "\n".join([*lines, "end_header", ""]).encode() + body


def random_ply(rng):
    """Return a file's bytes, and its properties."""
    count, kinds = rng.randint(1, 9), dict.fromkeys("xyz", rng.choice(("f4", "f8")))
    kinds |= {name: rng.choice([*PLY_TYPES]) for name in rng.sample(("intensity", "t", "ring"), rng.randint(0, 3))}
    columns = {name: _values(rng, kind, count) for name, kind in kinds.items()}
    encoding = rng.choice(("ascii", "binary_little_endian", "binary_big_endian"))
    if rng.random() < 0.4:
        return _ply_with_lists(rng, columns, encoding), columns
    return ply_bytes(columns, encoding, rng.choice(("\n", "\r\n"))), columns


def random_tfrecord(rng):
    """Return a Waymo segment that Google's library has encoded, and its frames' stamps, ranges and tracks."""
    file, frames, identity = io.BytesIO(), [], {"values": np.eye(4).ravel()}
    for _ in range(rng.randint(1, 3)):
        ranges, tracks = _values(rng, "f4", (rng.randint(1, 3), rng.randint(1, 40), 4)), rng.sample(EXTRAS, 2)
        images = {"ranges": waymo.packed(ranges), "poses": waymo.packed(np.zeros((*ranges.shape[:2], 6)))}
        frame = waymo.message(
            "Frame",
            context={"calibrations": [{"name": 2}, {"name": 1, "low": -0.3, "extrinsic": identity}]},
            stamp=rng.getrandbits(rng.randint(1, 52)),
            pose=identity,
            lasers=rng.sample([{"name": 3}, {"name": 1, "first": images}], 2),
            labels=[{"track": track, "kind": rng.randint(0, 4), "box": {"x": rng.random()}} for track in tracks],
        )
        RecordWriter(file).write(frame.SerializeToString())
        frames.append((frame.stamp, ranges, tracks))
    return file.getvalue(), frames


def random_flow_file(rng):
    """Return the name and bytes of a .flo file, a KITTI PNG or a table, and its (N, 2) flow in half-sides."""
    side, kind = rng.randint(1, 6), rng.choice(("flo", "png", "csv"))
    flow, file = _values(rng, "f4", (side, side, 2)), io.BytesIO()
    if kind == "flo":
        file.write(b"PIEH" + struct.pack("<ii", side, side) + flow.tobytes())
    elif kind == "png":
        pixels = np.dstack([flow * 64 + 2**15, np.ones((side, side))]).astype(int)
        png.Writer(side, side, greyscale=False, bitdepth=16).write(file, pixels.reshape(side, -1).tolist())
    else:
        rows = [
            ("x1", "Y1", "x_2", "y2", "width", "height"),
            *((0, 0, *each, side, side) for each in flow.reshape(-1, 2)),
        ]
        gap, end = rng.choice(",;\t|"), rng.choice(("\n", "\r\n"))
        file.write(end.join(gap.join(map(str, row)) for row in rows).encode(rng.choice(("utf-8-sig", "utf-8"))))
    return f"a.{kind}", file.getvalue(), flow.reshape(-1, 2) * 2 / side


def random_messages(rng, count=12):
    """Return (topic, time, bytes). Like a CDR message, none starts as compressed data does."""
    return [
        (rng.choice(("/a", "/b")), 10**9 + i * 10**8, b"\0\1" + rng.randbytes(rng.choice((40, 3000, 9000))) + b"\1")
        for i in range(count)
    ]


def open_database(path, journal="MEMORY"):
    """Return an empty database with the tables of the oldest rosbag2."""
    database = sqlite3.connect(path)
    database.executescript(f"""
        PRAGMA journal_mode = {journal}; PRAGMA synchronous = OFF;
        CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT, type TEXT, serialization_format TEXT);
        CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER, data BLOB);
        CREATE INDEX timestamp_idx ON messages (timestamp ASC);
        INSERT INTO topics VALUES (1, '/a', '{CLOUD}', 'cdr'), (2, '/b', '{CLOUD}', 'cdr');
    """)
    return database


def insert(database, messages):
    rows = [(1 + (topic == "/b"), time_ns, data) for topic, time_ns, data in messages]
    database.executemany("INSERT INTO messages (topic_id, timestamp, data) VALUES (?, ?, ?)", rows)
    database.commit()


def write_storage(path, messages):
    """Write one file, in the form of BAG_FORMS that ends its name."""
    if path.suffix == ".zstd":
        plain = write_storage(path.with_suffix(""), messages)
        path.write_bytes(zstandard.compress(plain.read_bytes()))
        plain.unlink()
    elif path.suffix == ".db3":
        with closing(open_database(path)) as database:
            insert(database, messages)
    elif path.suffix == ".mcap":
        compression = {"plain": CompressionType.NONE, "lz4": CompressionType.LZ4}.get(path.stem.split(".")[-1])
        with path.open("wb") as file:
            indexes = IndexType.CHUNK if "unindexed" in path.name else IndexType.ALL
            is_chunked = "unchunked" not in path.name
            writer = Writer(file, 5000, compression or CompressionType.ZSTD, indexes, use_chunking=is_chunked)
            writer.start("ros2")
            schema = writer.register_schema(CLOUD, "ros2msg", b"")
            channels = {topic: writer.register_channel(topic, "cdr", schema) for topic in ("/a", "/b")}
            for topic, time_ns, data in messages:
                writer.add_message(channels[topic], time_ns, data, time_ns)
            writer.finish()
    else:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 5000
        if "bz2" in path.name:
            writer.set_compression(writer.CompressionFormat.BZ2)
        with writer:
            topics = {topic: writer.add_connection(topic, CLOUD, msgdef="-", md5sum="-") for topic in ("/a", "/b")}
            for topic, time_ns, data in messages:
                writer.write(topics[topic], time_ns, data)
    return path
