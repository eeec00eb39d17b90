"""`tracks`, on flow bags whose objects are known exactly, and on a world of boxes."""

import numpy as np
import pytest
from PIL import Image
from pyarrow import csv

import box_world
from box_world import CAR, Box, pose
from helpers import call
from robots import Shot, records, write_bag
from uniflow_core import Flow, UniflowError
from uniflow_core.common.types import OBJECT, PointClass
from uniflow_core.io.cloud import Cloud
from uniflow_core.io.flow_fields import annotate
from uniflow_core.io.results import StampedObjects
from uniflow_train.recordings.messages import transform_message
from uniflow_train.results.tracks.lines import Line, crossings, parse_lines

GATE = Line("gate", -2j, 2j)
EAST, WEST = "left_to_right", "right_to_left"
SWAY = 0.3 * np.sin(np.arange(40))


def table(path):
    return csv.read_csv(path).to_pylist()


@pytest.mark.parametrize(
    ("path_m", "expected"),
    [
        ([-3, 3], [EAST]),
        ([3, 1, 0, -1, -3], [WEST]),
        ([-3, 3, -3], [EAST, WEST]),
        ([-3, *SWAY, 3], [EAST]),
        ([-3, *SWAY, -3], []),
        ([-0.1, *SWAY, 0.1], []),
        ([-3, -1, 0.1], [EAST]),
        ([-3 + 2.1j, 3 + 2.1j], []),
        ([-3, 0.2, 0.2 + 3j, -0.2 + 3j, 3 + 3j], [EAST]),
        ([-3 + 3j, 0.2 + 3j, 0.2, -0.2, -0.2 + 3j, 3 + 3j], []),
        ([-3], []),
    ],
)
def test_a_passage_between_the_ends_counts_once(path_m, expected):
    assert [way for _, way in crossings(GATE, np.array(path_m, complex), 0.3)] == expected


def test_a_lorry_whose_box_slides_about_on_the_line_counts_once():
    assert len(list(crossings(GATE, np.array([-20, 1.5, -1.5, 1.5, 20], complex), 5.0))) == 1


@pytest.mark.parametrize(
    "text", ["", "a", "1,2,3,4", ":1,2,3,4", "a:1,2,3", "a:1,5,2,3,4", "a:1,2,3,nan", "a:1,2,3,inf", "a:1,2,1,2"]
)
def test_a_malformed_line_is_refused_before_the_bag_is_opened(tmp_path, text):
    with pytest.raises(UniflowError, match="--line"):
        call("tracks", tmp_path / "missing", "-o", tmp_path / "out", "--line", text)
    assert not list(tmp_path.iterdir())


def test_lines_are_read_as_people_type_them():
    assert parse_lines([" Tür 1: north : \N{MINUS SIGN}1, 2.5 ,+3,4e0"]) == [Line("Tür 1: north", -1 + 2.5j, 3 + 4j)]
    with pytest.raises(UniflowError, match="two lines are named a"):
        parse_lines(["a:0,0,1,1", "a :0,0,2,2"])


def flow_bag(path, sweeps, odom_from_lidar):
    """Each sweep is a list of objects, as dictionaries of their fields."""
    items = []
    for number, listed in enumerate(sweeps):
        stamp_ns = 10**18 + number * 10**8
        objects = np.zeros(len(listed), OBJECT)
        for each, fields in zip(objects, listed, strict=True):
            for name, value in ({"qw": 1, "points": 20, "age_s": number / 10} | fields).items():
                each[name] = value
        cloud = Cloud.from_columns(stamp_ns, "lidar", dict.fromkeys("xyz", np.ones(1, "f4")))
        flow = Flow(stamp_ns, np.zeros((1, 3), "f4"), np.array([2], "u1"))
        if odom_from_lidar is not None:
            items.append(("/tf", stamp_ns, transform_message("odom", "lidar", stamp_ns, odom_from_lidar)))
        items.append(("/flow/points", stamp_ns, annotate(cloud, flow)))
        items.append(("/flow/objects", stamp_ns, StampedObjects(stamp_ns, "lidar", objects).cloud()))
    return write_bag(path, items)


def test_a_flow_bag_becomes_tables_in_the_odometrys_frame(tmp_path):
    """The car is hidden as it crosses, is taken for a rider at first, and coasts on unseen over the second line."""
    sweeps = []
    for number in range(31):
        is_seen = number <= 20 and not 8 < number < 13
        car = {"id": 7, "x": number - 10.25, "vx": 10, "length": 4.5, "points": 200 * is_seen, "class": PointClass.CAR}
        glimpse = {"length": 1, "points": 5, "class": PointClass.VRU} if number < 9 else {}
        sweeps.append([car | glimpse | ({"vx": 30} if number == 3 else {})])
    bag = flow_bag(tmp_path / "bag", sweeps, pose(690_000, 5_330_000, yaw=90))
    lines = ("=1+1,$\\x$:689990,5330000,690010,5330000", "far:689990,5330015,690010,5330015")
    printed = call("tracks", bag, "-o", tmp_path / "out", *(f"--line={each}" for each in lines)).stdout

    (crossing,) = table(tmp_path / "out/crossings.csv")
    assert crossing == {
        "line": "'=1+1,$\\x$",
        "direction": WEST,
        "id": 7,
        "class": "car",
        "time_s": 1.025,
        "speed_m_s": 10,
    }
    assert ["=1+1,$\\x$", WEST, "1", "0", "0", "0", "0", "1"] in [line.split() for line in printed.splitlines()]
    (track,) = table(tmp_path / "out/tracks.csv")
    expected = {"length_m": 4.5, "end_s": 2, "start_y_m": 5_329_989.75, "top_speed_m_s": 10, "sightings": 17}
    assert {name: track[name] for name in expected} == expected
    paths = table(tmp_path / "out/paths.csv")
    assert [paths[-1][name] for name in ("x_m", "y_m", "vx_m_s", "vy_m_s")] == [690_000, 5_330_009.75, 0, 10]
    assert len(paths) == 17
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "crossings.csv",
        "paths.csv",
        "paths.png",
        "tracks.csv",
    ]
    red, _, blue = np.asarray(Image.open(tmp_path / "out/paths.png"))[300:].T.astype(int)
    columns, rows = np.nonzero(blue - red > 100)
    assert np.ptp(columns) < 10 < 200 < np.ptp(rows)


def test_an_id_that_a_restarted_node_gives_again_is_another_track(tmp_path):
    sweeps = [[{"id": 1, "x": x, "age_s": age_s}] for x, age_s in ((-5, 0), (-4, 0.1), (4, 0), (5, 0.1))]
    call("tracks", flow_bag(tmp_path / "bag", sweeps, pose()), "-o", tmp_path / "out", "--line", "a:0,-1,0,1")
    assert len(table(tmp_path / "out/tracks.csv")) == 2
    assert not table(tmp_path / "out/crossings.csv")


def test_no_traffic_gives_empty_tables_and_no_poses_are_refused(tmp_path):
    assert "Wrote 0 tracks" in call("tracks", flow_bag(tmp_path / "a", [[]], pose()), "-o", tmp_path / "out").stdout
    with pytest.raises(UniflowError, match="flow/odometry"):
        call("tracks", flow_bag(tmp_path / "b", [[]], None), "-o", tmp_path / "out", "--force")
    assert (tmp_path / "out/paths.png").exists()


def test_a_recording_its_flow_bag_and_hindsight_count_the_same_cars(tmp_path):
    boxes = [*box_world.town(-20, 20), Box(-5, 4, CAR, vx=8), Box(7, -4, CAR, vx=-10)]
    scans = box_world.drive(boxes, lambda _: pose(z=1.8), 12)
    shots = [Shot(each.sweep.xyz, each.sweep.stamp_ns + 10**9, pose(), pose(z=1.8)) for each in scans]
    bag = write_bag(tmp_path / "bag", records(shots))
    call("predict", bag, "-o", tmp_path / "flow")
    for name, arguments in {"live": [bag], "recorded": [tmp_path / "flow"], "later": [bag, "--hindsight"]}.items():
        call("tracks", *arguments, "-o", tmp_path / name, "--line", "a:0,-6,0,6")
        found = sorted(table(tmp_path / name / "crossings.csv"), key=lambda row: row["direction"])
        assert [(row["direction"], row["class"]) for row in found] == [(EAST, "car"), (WEST, "car")]
        assert [row["speed_m_s"] for row in found] == pytest.approx([8, 10], abs=0.3)
        assert [row["time_s"] for row in found] == pytest.approx([5 / 8, 7 / 10], abs=0.05)
    assert table(tmp_path / "live/tracks.csv") == table(tmp_path / "recorded/tracks.csv")
