"""Sensors that send a sector of the turn in each cloud."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from helpers import clouds_in, town_sweeps, velocities_of
from robots import Shot, estimate, records, ticked, tool
from uniflow_core.common.diagnostics import Reporter
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.ops.se3 import invert, pose_of, twist_of
from uniflow_core.stream.rate_monitor import RateMonitor
from uniflow_core.stream.records import PosedCloud, ReceivedCloud
from uniflow_core.stream.sectors import SectorAssembler

# What cutting may add to the movers' relative error: as much as 3 ms wrong in the 100 ms between two views of a thing.
# The shortest sector here lasts 17 ms, so a point that gets the time of the wrong sector fails by far.
TIMING_ERROR = 3 / 100
# The share of still points that cutting may set moving. These sectors are cut from a whole sweep, so their points were
# not seen from the later poses that they are given, and some rays seem to pass through the edges of near things.
FALSE_RAYS = 0.002


@pytest.fixture(scope="module")
def drive(data):
    """The last second of kitti-0009, in which a car comes the other way, with its labels."""
    sweeps, mount = tool("unpack_drives").read("kitti-0009")
    return sweeps[-11:], mount


def cut(drive, edges_deg, lost=()):
    """Return a shot for each sector, from where the sensor was a share of the turn later, and its rows."""
    (sweeps, mount), count, shots = drive, len(edges_deg) - 1, []
    poses = [sweep.pose for sweep in sweeps]
    for number, sweep in enumerate(sweeps):
        step = twist_of(invert(poses[max(number - 1, 0)]) @ poses[max(number, 1)])
        azimuth = (np.degrees(np.arctan2(sweep.xyz[:, 1], sweep.xyz[:, 0])) - edges_deg[0]) % 360 + edges_deg[0]
        for k in range(count):
            rows, pose = (
                (edges_deg[k] <= azimuth) & (azimuth < edges_deg[k + 1]),
                sweep.pose @ pose_of(step * k / count),
            )
            moved = invert(pose @ mount) @ sweep.pose @ mount
            shot = Shot(sweep.xyz[rows] @ moved[:3, :3].T + moved[:3, 3], sweep.stamp + k * 10**8 // count, pose, mount)
            shots += [(shot, sweep, rows)] * ((number, k) not in lost)
    return shots


def figures(parts, folder, has_odometry=True):
    """Return the movers' error over their speed, and the share of still points that move, from the third turn on."""
    report, bag = estimate(folder, records([shot for shot, _, _ in parts], has_odometry))
    clouds, pairs = clouds_in(bag), []
    assert [cloud.width for cloud in clouds] == [len(shot.xyz) for shot, _, _ in parts]
    for cloud, (_, sweep, rows) in zip(clouds, parts, strict=True):
        if sweep.stamp > parts[0][1].stamp + 1.5e8:
            scored = sweep.labels["group"][rows] >= 0
            pairs.append((sweep.labels["velocity"][rows][scored], np.nan_to_num(velocities_of(cloud)[scored])))
    truth, found = map(np.concatenate, zip(*pairs, strict=True))
    speed = np.linalg.norm(truth, axis=1)
    error = np.linalg.norm(found - truth, axis=1)[speed >= 0.5].sum() / speed[speed >= 0.5].sum()
    return error, (np.linalg.norm(found[speed < 0.5], axis=1) >= 0.5).mean(), report


@pytest.fixture(scope="module")
def whole(drive, tmp_path_factory):
    return figures(cut(drive, (0, 360)), tmp_path_factory.mktemp("whole"))


CUTS = {
    "halves": ((0, 180, 360), True),
    "sixths": (range(0, 361, 60), True),
    "unequal thirds": ((-40, 90, 150, 320), True),
    "a front's thirds": ((-60, -20, 20, 60), True),
    "quarters without odometry": (range(45, 406, 90), False),
}


@pytest.fixture(scope="module")
def in_sectors(drive, tmp_path_factory):
    """Return a function from a name in CUTS to its `figures`."""

    @cache
    def figures_of(name):
        edges_deg, has_odometry = CUTS[name]
        return figures(cut(drive, edges_deg), tmp_path_factory.mktemp("sectors"), has_odometry)

    return figures_of


@pytest.mark.parametrize("name", CUTS)
def test_still_points_stay_as_still_in_sectors_as_in_whole_sweeps(in_sectors, whole, name):
    assert in_sectors(name)[1] <= whole[1] + FALSE_RAYS


@pytest.mark.parametrize("name", CUTS)
def test_sectors_are_as_accurate_as_whole_sweeps(in_sectors, whole, name):
    error, _, report = in_sectors(name)
    print(f"\nwhole {whole[0]:.3f}, sectors {error:.3f}")
    assert error <= whole[0] + TIMING_ERROR
    assert not report.warnings()
    assert any("only a sector" in choice for choice in report.choices)
    assert not any("sector" in choice for choice in whole[2].choices)


def test_a_lost_sector_does_not_shift_the_turns(drive, whole, tmp_path):
    error, false_moving, _ = figures(
        cut(drive, range(90, 451, 60), lost=[(2, 5), (6, 0), (9, 0), (9, 1), (7, 2)]), tmp_path
    )
    assert error <= whole[0] + TIMING_ERROR
    assert false_moving <= whole[1] + FALSE_RAYS


def ticks(rate_hz, jitter=0.0, seed=0):
    return np.round((1 + jitter * np.random.default_rng(seed).uniform(-1, 1, 400)) / rate_hz, 9) - 1e-12


def ticked_figures(drive, parts, folder, has_odometry=True, hindsight=False):
    """As `figures`. The sensor turns too little during a tick for the labels' axes to matter."""
    report, bag = estimate(folder, records([shot for shot, _ in parts], has_odometry), hindsight=hindsight)
    clouds = clouds_in(bag)
    assert [cloud.width for cloud in clouds] == [len(shot.xyz) for shot, _ in parts]
    found, origins = np.vstack([*map(velocities_of, clouds)]), np.vstack([origins for _, origins in parts])
    errors, speeds, false = [], [], []
    for number, sweep in list(enumerate(drive[0]))[2:]:
        rows = origins[origins[:, 0] == number, 1]
        is_scored = sweep.labels["group"][rows] >= 0
        truth, guess = sweep.labels["velocity"][rows][is_scored], found[origins[:, 0] == number][is_scored]
        speed, guess = np.linalg.norm(truth, axis=1), np.nan_to_num(guess)
        errors.append(np.linalg.norm(guess - truth, axis=1)[speed >= 0.5].sum())
        speeds.append(speed[speed >= 0.5].sum())
        false.append((np.linalg.norm(guess[speed < 0.5], axis=1) >= 0.5).mean())
    return sum(errors) / sum(speeds), np.mean(false), report


@pytest.mark.parametrize(
    ("ticks_s", "scan", "has_odometry"),
    [
        (ticks(25), {}, True),
        (ticks(45), {"spin": -1}, False),
        (ticks(30, 0.2), {}, True),
        (ticks(15), {}, True),
        (ticks(25), {"start_deg": -60, "field_deg": 120}, True),
    ],
    ids=["25 Hz", "45 Hz clockwise without odometry", "a varying tick", "15 Hz", "a front"],
)
def test_sectors_that_shift_are_as_accurate_as_whole_sweeps(drive, whole, tmp_path, ticks_s, scan, has_odometry):
    error, false_moving, report = ticked_figures(drive, ticked(*drive, ticks_s, False, **scan), tmp_path, has_odometry)
    print(f"\nwhole {whole[0]:.3f}, shifting sectors {error:.3f}")
    assert error <= whole[0] + TIMING_ERROR
    assert false_moving <= whole[1] + FALSE_RAYS
    assert not report.warnings()
    assert any("shift from turn to turn" in choice for choice in report.choices)


def test_snapshots_a_varying_number_of_ticks_apart_are_as_accurate_as_whole_sweeps(data, tmp_path):
    """av1 has a label for every mover, so all can be put where they are at each tick. Uncorrected, the error is 0.1."""
    sweeps, mount = tool("unpack_drives").read("av1")
    drive = sweeps[1:11], mount
    errors = [
        ticked_figures(drive, ticked(*drive, ticks(rate_hz), rate_hz > 10), tmp_path)[0] for rate_hz in (10, 25, 45)
    ]
    print(f"\nwhole {errors[0]:.3f}, snapshots {errors[1]:.3f} and {errors[2]:.3f}")
    assert max(errors[1:]) <= errors[0] + TIMING_ERROR


@pytest.mark.parametrize(("name", "is_snapshot"), [("av1", True), ("kitti-0009", False)])
def test_hindsight_is_as_accurate_on_sectors_that_shift(data, tmp_path, name, is_snapshot):
    sweeps, mount = tool("unpack_drives").read(name)
    drive = sweeps[1:11] if is_snapshot else sweeps[-11:], mount
    whole, shifting = (
        ticked_figures(drive, ticked(*drive, ticks(rate_hz), is_snapshot and rate_hz > 10), tmp_path, hindsight=True)
        for rate_hz in (10, 25)
    )
    print(f"\nin hindsight, whole {whole[0]:.3f}, shifting sectors {shifting[0]:.3f}")
    assert shifting[0] <= whole[0] + TIMING_ERROR
    assert shifting[1] <= whole[1] + FALSE_RAYS


def turns_of(steps):
    """Return what an assembler makes of steps, given as each sensor's angles in degrees, and its warnings."""
    lines = []
    assembler, turns = SectorAssembler(Reporter(lambda _, line: lines.append(line))), []
    for stamp_ns, *sensors in steps:
        columns = [{"x": np.cos(np.radians(each)), "y": np.sin(np.radians(each)), "deg": each} for each in sensors]
        clouds = [
            ReceivedCloud(Cloud.from_columns(stamp_ns, "", each), sensor, 0) for sensor, each in enumerate(columns)
        ]
        turns += assembler.put([PosedCloud(each, None, None) for each in clouds], Settings())
    return turns, lines


@pytest.mark.parametrize("seed", range(30))
def test_each_turn_holds_every_direction_once_and_turns_lie_a_period_apart(seed):
    rng = np.random.default_rng(seed)
    rate_hz, jitter, spin = rng.choice((13, 17, 24, 25, 45, 72)), rng.choice((0, 0.15)), rng.choice((1, -1))
    ends_s, starts_deg = np.cumsum([0, *ticks(rate_hz, jitter)[: 2 * rate_hz]]), rng.uniform(0, 360, 2)
    turns, lines = turns_of(
        (round(end * 1e9), *(start_deg + spin * np.arange(3600 * start, 3600 * end, 0.1) for start_deg in starts_deg))
        for start, end in pairwise(ends_s)
    )
    assert not lines
    assert len(turns) >= 18
    for sensor in (0, 1):
        for turn in turns[-10:]:
            own = [posed for posed in turn if posed.received.sensor == sensor]
            held = [
                posed.received.cloud.column("deg")[0, slice(None) if posed.rows is None else posed.rows]
                for posed in own
            ]
            assert np.ptp(np.concatenate(held)) == pytest.approx(360, abs=6)
            assert sum(map(len, held)) == pytest.approx(3600, abs=60)
    np.testing.assert_allclose(np.diff([turn[0].turn_ns for turn in turns[-10:]]), 1e8, rtol=0.005)


def test_sweeps_that_lost_packets_stay_whole_and_sectors_in_no_order_are_named():
    circle = np.arange(0, 360, 0.1)
    holed = [(i * 10**8, circle[(circle - start) % 360 > 40]) for i, start in enumerate((0, 200, 90, 90, 300))]
    assert [len(turn) for turn in turns_of(holed)[0]] == [1] * 5
    scattered = [(i * 10**7, start + circle / 6) for i, start in enumerate((0, 180, 90, 30))]
    assert ["without following each other" in line for line in turns_of(scattered)[1]] == [True]


@pytest.mark.parametrize("whole_before", [0, 3, 30])
@pytest.mark.parametrize("hidden", [2, 3, 30])
def test_a_narrow_lidar_that_was_half_hidden_goes_on_with_whole_sweeps(whole_before, hidden):
    view = np.arange(-60, 60, 0.1)
    views = [view] * whole_before + [view[view * (-1) ** i > 0] for i in range(hidden)] + [view] * 5
    turns, lines = turns_of((i * 10**8, each) for i, each in enumerate(views))
    assert [[posed.received.cloud.stamp_ns for posed in turn] for turn in turns[-5:]] == [
        [i * 10**8] for i in range(len(views) - 5, len(views))
    ]
    assert not lines
    if whole_before and hidden < 10:
        assert [len(turn) for turn in turns] == [1] * len(views)


def test_a_sector_that_comes_twice_is_dropped_and_starts_no_turn():
    steps = [(i * 4 * 10**7, np.arange(144 * i, 144 * (i + 1), 0.1)) for i in range(15)]
    once, twice = turns_of(steps)[0], turns_of([steps[0], *(step for step in steps[1:] for _ in "ab")])[0]
    assert [turn[0].turn_ns for turn in once] == [turn[0].turn_ns for turn in twice if isinstance(turn, list)]
    assert len(twice) == len(once) + 14


@pytest.mark.parametrize("jitter", [0, 0.05, 0.5])
def test_a_varying_tick_is_not_taken_for_loss_but_a_long_gap_is(jitter):
    monitor, stamps_ns = RateMonitor(), np.cumsum(ticks(30, jitter) * 1e9).astype(int).tolist()
    assert sum(map(monitor.follow, stamps_ns[:300])) == 0
    assert monitor.follow(stamps_ns[310]) == pytest.approx(10, abs=8 * jitter)


@pytest.mark.parametrize("jitter", [0.3, 0.5, 0.7])
def test_the_first_few_varying_ticks_are_not_taken_for_loss(jitter):
    for seed in range(100):
        stamps_ns = np.cumsum(ticks(30, jitter, seed)[:60] * 1e9).astype(int).tolist()
        assert not any(map(RateMonitor().follow, stamps_ns)), seed


@pytest.mark.parametrize("jitter", [0, 0.05])
def test_a_loss_among_the_first_clouds_is_counted_in_the_end(jitter):
    stamps_ns = np.delete(np.cumsum(ticks(10, jitter)[:60] * 1e9).astype(int), [1, 4, 5]).tolist()
    assert sum(map(RateMonitor().follow, stamps_ns)) == 3


def test_python_callers_are_told_to_join_sectors(estimator):
    for i, sweep in enumerate(town_sweeps()[0]):
        estimator.step(replace(sweep, xyz=sweep.xyz[(sweep.xyz[:, 1] > 0) == i % 2]))
        assert ["one step" in line for line in estimator.warnings] == [True] * (i > 0)


def test_two_turns_are_not_joined_when_the_sectors_between_them_are_lost():
    steps = [(i * 25 * 10**6, np.arange(90 * i, 90 * (i + 1), 0.1)) for i in range(24) if i not in (15, 16)]
    numbers = [{posed.received.cloud.stamp_ns // 10**8 for posed in turn} for turn in turns_of(steps)[0]]
    assert numbers[-3:] == [{3}, {4}, {5}]
