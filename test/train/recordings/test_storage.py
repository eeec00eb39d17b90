"""Bags after a crash or an edit."""

import re
import shutil
import sqlite3
import struct
from contextlib import closing
from random import Random

import pytest
import zstandard

from helpers import read_bag, town_drive
from scan_files import BAG_FORMS, insert, open_database, random_messages, write_storage
from uniflow_core import UniflowError
from uniflow_train.cli.demo import record_drive
from uniflow_train.recordings.reader import open_bag

MESSAGES = random_messages(Random(0), 60)


def read(path):
    warnings = []
    with open_bag(path, warnings.append) as bag:
        found = [(record.topic, record.time_ns, record.data) for record in bag.read(list(bag.topics))]
    return found, warnings


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    path = tmp_path_factory.mktemp("drive") / "bag"
    record_drive(town_drive(2), path)
    return path


@pytest.mark.parametrize("form", BAG_FORMS)
def test_a_file_cut_anywhere_gives_the_messages_before_the_cut(tmp_path, form):
    file = write_storage(tmp_path / f"a.{form}", MESSAGES)
    whole, rng = file.read_bytes(), Random(1)
    assert read(file) == (MESSAGES, [])
    lost_at_most = 40 if form == "db3.zstd" else 8  # What fits into one block, or one chunk.
    for size in (*rng.sample(range(len(whole) * 2 // 3, len(whole)), 25), len(whole) // 4096 * 4096 - 4096):
        file.write_bytes(whole[:size])
        found, (warning,) = read(file)
        assert found == MESSAGES[: len(found)]
        assert len(found) >= len(MESSAGES) * size // len(whole) - lost_at_most
        assert f"cut off or damaged {(len(found) - 1) / 10:.2f} s into the recording" in warning
    with pytest.raises(UniflowError, match="cut off"), open_bag(file):
        pass
    file.write_bytes(whole[:30])
    with pytest.raises(UniflowError, match="before its first message"):
        read(file)


def test_a_file_is_known_by_its_contents(tmp_path):
    assert read(write_storage(tmp_path / "a.mcap", MESSAGES).rename(tmp_path / "a.bag")) == (MESSAGES, [])
    (tmp_path / "a.db3").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UniflowError, match="does not start as SQLite"):
        read(tmp_path / "a.db3")


def test_a_file_of_any_name_is_read_alone_or_if_the_metadata_lists_it(tmp_path):
    file = write_storage(tmp_path / "a.db3", MESSAGES).rename(tmp_path / "a.sqlite")
    (tmp_path / "metadata.yaml").write_text("rosbag2_bagfile_information: {relative_file_paths: [a.sqlite]}")
    assert read(file) == read(tmp_path) == (MESSAGES, [])


def test_a_database_whose_index_names_no_table_is_still_read(tmp_path):
    path = write_storage(tmp_path / "a_0.db3", MESSAGES)
    path.write_bytes(path.read_bytes().replace(b"ON messages", b"ON messagez"))
    found, (warning,) = read(path)
    assert len(found) == len(MESSAGES)
    assert "damaged" in warning


def test_another_programs_database_is_not_called_damaged(tmp_path):
    with closing(sqlite3.connect(tmp_path / "rtabmap.db")) as database:
        database.execute("CREATE TABLE Node(id INTEGER)")
    with pytest.raises(UniflowError, match="another program's SQLite"):
        read(tmp_path / "rtabmap.db")


def test_only_an_encrypted_bag_is_called_so(tmp_path):
    file, field = write_storage(tmp_path / "encryption.bag", MESSAGES), b"encryptor=rosbag/AesCbcEncryptor"
    start, rest = file.read_bytes()[:13], file.read_bytes()[13:]
    sizes = struct.pack("<II", int.from_bytes(rest[:4], "little") + 4 + len(field), len(field))
    file.write_bytes(start + sizes + field + rest[4:])
    with pytest.raises(UniflowError, match=r"is encrypted: .*rosbag decrypt"):
        read(file)
    file.write_bytes(b"")
    with pytest.raises(UniflowError, match="cut off"):
        read(file)


def test_an_empty_last_file_costs_only_a_warning(tmp_path):
    write_storage(tmp_path / "a_0.db3", MESSAGES)
    (tmp_path / "a_1.db3").touch()
    found, warnings = read(tmp_path)
    assert found == MESSAGES
    assert "a_1.db3 is cut off or damaged at its start" in warnings[-1]


def test_damage_within_a_whole_file_is_not_taken_for_its_end(tmp_path):
    file = write_storage(tmp_path / "a.plain.mcap", MESSAGES)
    file.write_bytes(file.read_bytes().replace(MESSAGES[30][2], MESSAGES[30][2][:-1] + b"\2"))
    with pytest.raises(UniflowError, match=r"cannot be read to its end \(crc"):
        read(file)


def test_the_write_ahead_log_of_a_killed_recorder_is_read(tmp_path):
    (tmp_path / "live").mkdir()
    with closing(open_database(tmp_path / "live/a_0.db3", "WAL")) as database:
        insert(database, MESSAGES)
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    found, (warning,) = read(tmp_path / "killed")
    assert found == MESSAGES
    assert "no metadata.yaml" in warning


@pytest.mark.parametrize("metadata", [None, "", "\tnot: [yaml"])
def test_split_files_are_read_in_order_without_their_metadata(tmp_path, metadata):
    for number in range(12):
        write_storage(tmp_path / f"a_{number}.db3{'.zstd' * (number < 11)}", MESSAGES[5 * number : 5 * number + 5])
    (tmp_path / "a_11.db3.zstd").touch()  # Its compression had just begun.
    (tmp_path / "map.pcd").touch()
    if metadata is not None:
        (tmp_path / "metadata.yaml").write_text(metadata)
    assert read(tmp_path)[0] == MESSAGES


def test_a_listed_file_that_is_missing_is_named(tmp_path):
    write_storage(tmp_path / "a_1.mcap", MESSAGES)
    listed = "rosbag2_bagfile_information: {relative_file_paths: [old/a_0.mcap, old/a_1.mcap]}"
    (tmp_path / "metadata.yaml").write_text(listed)
    found, (warning,) = read(tmp_path)
    assert found == MESSAGES
    assert "lacks a_0.mcap" in warning


@pytest.mark.parametrize("form", ["{0}_run_2026_06_01-10_00_{0:02}.mcap", "run_2019-05-17-09-30-{0:02}_{0}.bag"])
def test_splits_that_are_each_dated_are_one_recording(tmp_path, form):
    for number in range(12):
        write_storage(tmp_path / form.format(number), MESSAGES[5 * number : 5 * number + 5])
    found, warnings = read(tmp_path)
    assert found == MESSAGES
    assert len(warnings) == form.endswith(".mcap")  # ROS 1 writes no metadata.


def test_a_split_that_is_not_listed_is_named_and_the_remedy_works(tmp_path):
    write_storage(tmp_path / "a_0.mcap", MESSAGES[:30])
    write_storage(tmp_path / "a_1.mcap", MESSAGES[30:])
    (tmp_path / "metadata.yaml").write_text("rosbag2_bagfile_information: {relative_file_paths: [a_0.mcap]}")
    found, (warning,) = read(tmp_path)
    assert (found, "left out a_1.mcap" in warning) == (MESSAGES[:30], True)
    (tmp_path / "metadata.yaml").unlink()
    assert read(tmp_path)[0] == MESSAGES


def test_a_split_of_garbage_costs_only_itself(tmp_path):
    write_storage(tmp_path / "a_0.mcap", MESSAGES)
    (tmp_path / "a_1.mcap").write_bytes(b"\xff" * 99)
    found, warnings = read(tmp_path)
    assert found == MESSAGES
    assert "a_1.mcap does not start as" in warnings[-1]


@pytest.mark.parametrize(
    "names",
    [
        ("monday_0.mcap", "tuesday_0.mcap"),
        ("run1.bag", "run2.bag"),
        ("rosbag2_2024_05_17-09_30_12_0.db3", "rosbag2_2024_05_18-09_30_12_0.db3"),
    ],
)
def test_a_folder_of_several_bags_is_not_taken_for_one(tmp_path, names):
    for name in names:
        write_storage(tmp_path / name, MESSAGES[:1])
    with pytest.raises(UniflowError, match="not one bag's folder"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(?s)offered_qos_profiles:.*?(\n +serialization_format)", r'offered_qos_profiles: ""\1'),
        (r"version: 8", "version: 10"),
        (r"message_count: \d+", "message_count: 99"),
    ],
)
def test_edited_metadata_changes_nothing(drive, tmp_path, pattern, replacement):
    metadata = shutil.copytree(drive, tmp_path / "bag") / "metadata.yaml"
    text = metadata.read_text()
    assert re.sub(pattern, replacement, text) != text
    metadata.write_text(re.sub(pattern, replacement, text))
    assert read(metadata.parent) == ([row[:3] for row in read_bag(drive)], [])


def test_bytes_after_a_message_are_ignored_as_ros_ignores_them(drive, tmp_path):
    _, time_ns, data, cloud = next(row for row in read_bag(drive) if row[0] == "/points")
    with open_bag(write_storage(tmp_path / "a.db3", [("/a", time_ns, data + bytes(40))])) as bag:
        assert next(bag.read(["/a"])).message.data.tobytes() == cloud.data.tobytes()


@pytest.mark.parametrize("form", ["db3", "mcap"])
def test_a_single_file_of_compressed_messages_is_decoded(drive, tmp_path, form):
    _, time_ns, data, cloud = next(row for row in read_bag(drive) if row[0] == "/points")
    file = write_storage(tmp_path / f"a.{form}", [("/a", time_ns, zstandard.compress(data)), ("/a", time_ns + 1, b"?")])
    with open_bag(file) as bag:
        good, bad = bag.read(["/a"])
    assert good.message.data.tobytes() == cloud.data.tobytes()
    with pytest.raises(UniflowError, match="bytes are no sensor_msgs"):
        bad.message  # noqa: B018
