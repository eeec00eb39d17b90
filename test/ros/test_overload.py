"""The node's inbox and worker, without ROS, given more clouds than they take, or a model that fails."""

import gc
import time
import weakref
from collections import Counter

import numpy as np
import pytest
import torch

from helpers import town_drive
from robots import case_shots, drive_shots, records, score_case, two_sensors
from uniflow_core import State
from uniflow_core.common.diagnostics import Reporter
from uniflow_core.common.settings import Settings
from uniflow_core.io.cloud import Cloud
from uniflow_core.models.flow_model import NO_OBJECT, Motion
from uniflow_core.models.registry import METHODS
from uniflow_core.preprocess.prepared import InputSpec
from uniflow_core.stream.dropped import Drop
from uniflow_core.stream.flow_stream import FlowStream
from uniflow_core.stream.records import ReceivedCloud
from uniflow_ros.inbox import Inbox
from uniflow_ros.worker import Worker


class Rig:
    """Wired as the node wires them, but the worker runs only when it is told to."""

    def __init__(self, topics=("/points",), **settings):
        self.topics, self.steps, self.drops, self.issues, self.sent, self.prepared = topics, [], [], [], [], []
        reporter = Reporter(lambda issue, _: self.issues.append(issue))
        self.stream = FlowStream(Settings(device="cpu", **settings), topics, reporter)
        self.inbox = Inbox(self.stream, lambda *drop: self.drops.append(drop))
        self.worker = Worker(self.stream, lambda step, _: self.steps.append(step), lambda *d: self.drops.append(d))
        skip = self.stream._skip
        self.stream._skip = lambda clouds: self.prepared.append(clouds[0].start_ns) or skip(clouds)

    def send(self, shots, odometry=True):
        for topic, _, message in records(shots, odometry):
            if isinstance(message, Cloud):
                self.sent.append(weakref.ref(message))
                self.inbox.put(ReceivedCloud(message, self.topics.index(topic), time.monotonic_ns()))
            else:
                self.stream.transforms.add(message, topic == "/tf_static")

    def play(self, shots, every=1, odometry=True):
        """The worker is free for the first step, and then once in so many clouds."""
        first = len(self.topics)
        for burst in (shots[:first], *(shots[i : i + every] for i in range(first, len(shots) - every + 1, every))):
            self.send(burst, odometry)
            self.work()
        return self

    def work(self):
        self.worker.run(self.inbox.take())
        assert sum(map(len, self.steps)) + len(self.drops) + len(self.stream.held) == len(self.sent)

    def flows(self):
        return {step[0].cloud.stamp_ns: step[0].flow for step in self.steps}

    def causes(self):
        return Counter(cause for cause, _ in self.drops)


class Late:
    """Estimates the sweep before the newest, and notes how long before the newest each sweep of its window was."""

    has_classes = has_confidence = False

    def __init__(self, _):
        self.spec, self.ages_ms = InputSpec(40.0, history=2, min_interval_ns=1, is_late=True), []

    def estimate(self, window, _):
        self.ages_ms = [(window[0].stamp_ns - each.stamp_ns) // 10**6 for each in window]
        return Motion(np.zeros_like(window[1].xyz))


@pytest.fixture(autouse=True)
def _late(monkeypatch):
    monkeypatch.setitem(METHODS, "late", Late)


@pytest.fixture(scope="module")
def fast():
    """A drive seen at 25 Hz."""
    return drive_shots(town_drive(32, rate_hz=25))


def error_of(flows, truths):
    """Return the movers' mean relative error, and the share of still points that are said to move."""
    truth = np.vstack([truths[flow.stamp_ns][0] for flow in flows])
    is_near = np.concatenate([truths[flow.stamp_ns][2] & (flow.states != State.GROUND) for flow in flows])
    guess, speed = np.nan_to_num(np.vstack([flow.velocities for flow in flows])), np.linalg.norm(truth, axis=1)
    moving, still = is_near & (speed > 1), is_near & (speed < 0.1)
    assert moving.sum() > 1000
    error = np.linalg.norm(guess - truth, axis=1)
    return error[moving].mean() / speed[moving].mean(), (error[still] > 0.5).mean()


@pytest.mark.parametrize("odometry", [True, False])
def test_a_flood_prepares_only_what_is_compared_and_its_flow_is_as_good(fast, odometry):
    shots, truths = fast
    settings = {"ego_motion": "tf" if odometry else "icp"}
    paced = Rig(**settings).play(shots, 1, odometry).flows()
    for every, extra in ((3, 0), (5, 1), (15, 3)):
        rig = Rig(**settings).play(shots, every, odometry)
        _, *flows = rig.flows().values()
        assert (len(rig.prepared), rig.issues) == (extra * len(flows), [])
        assert rig.causes() == {Drop.SKIPPED: (every - 1) * len(flows)}
        (error, ghosts), (usual, _) = error_of(flows, truths), error_of([paced[f.stamp_ns] for f in flows], truths)
        print(f"every {every}: error {error:.3f} against {usual:.3f}, ghosts {ghosts:.4f}")
        assert error <= usual + 0.02
        assert ghosts <= 0.005


def test_a_real_sensor_keeps_its_interval_and_its_flow(data):
    shots, every = case_shots("kitti"), 2
    paced, rig = Rig().play(shots).flows(), Rig().play(shots, every)
    _, *stamps_ns = flows = rig.flows()
    assert rig.prepared == [shot.stamp_ns for shot in shots[every - 1 :: every]][: len(stamps_ns)]
    flooded = {stamp_ns: flows.get(stamp_ns, flow).velocities for stamp_ns, flow in paced.items()}
    usual = score_case("kitti", {stamp_ns: flow.velocities for stamp_ns, flow in paced.items()})
    assert score_case("kitti", flooded)["moving_error"] <= usual["moving_error"] + 0.01


def test_a_stalled_worker_holds_no_more_clouds_than_the_model_reads(fast):
    rig = Rig()
    rig.send(fast[0])
    gc.collect()
    assert sum(cloud() is not None for cloud in rig.sent) == rig.stream.pipeline.model.spec.history + 1
    rig.work()
    assert (rig.steps[0][0].flow.states == State.MOVING).sum() > 100


@pytest.mark.parametrize(("every", "ages_ms"), [(3, [0, 120, 240]), (5, [0, 40, 80])])
def test_a_late_model_gets_evenly_spaced_sweeps(fast, every, ages_ms):
    rig = Rig(model="late").play(fast[0][:16], every)
    assert rig.stream.pipeline.model.ages_ms == ages_ms
    assert len(rig.steps) == 15 // every


def test_a_lidar_that_came_back_among_the_skipped_steps_is_estimated():
    shots, _ = two_sensors(town_drive(10, rate_hz=50), 0)
    rig = Rig(("/left/points", "/right/points"), sync_timeout_s=0)
    rig.send(shots[:1])
    rig.work()
    rig.stream.retune(Settings())
    rig.send([shots[3], shots[2], shots[5], shots[4]])  # The silent one is not waited for, so it comes first.
    rig.work()
    assert [(each.flow.states > State.GROUND).any() for each in rig.steps[-1]] == [True, True]


@pytest.mark.parametrize("turns", [2, 6])
def test_a_turn_is_not_compared_with_a_lone_sector_though_the_first_turn_is_skipped(fast, turns):
    def sectors(shot):
        quarter = np.arctan2(shot.xyz[:, 1], shot.xyz[:, 0]) // (np.pi / 2) % 4
        return [shot._replace(xyz=shot.xyz[quarter == i], stamp_ns=shot.stamp_ns + i) for i in range(4)]

    first, *others = (sector for shot in fast[0][:turns] for sector in sectors(shot))
    rig, windows = Rig(), []
    estimate = rig.stream.pipeline.model.estimate
    rig.stream.pipeline.model.estimate = lambda window, forecast: windows.append(window) or estimate(window, forecast)
    for burst in ([first], others):
        rig.send(burst)
        rig.work()
    assert {len(sweep.cloud.parts) for sweep in windows[0]} == {4}


def test_a_reset_passes_over_what_was_queued_before_it(fast):
    rig = Rig().play(fast[0][:2])
    rig.send(fast[0][2:4])
    rig.worker.reset()
    rig.send(fast[0][4:5])
    rig.work()
    assert (rig.steps[-1][0].flow.states.max(), rig.causes()) == (State.GROUND, {Drop.SKIPPED: 2})


def fail_once(rig, error):
    model = rig.stream.pipeline.model

    def estimate(*_):
        del model.estimate
        raise error

    model.estimate = estimate


@pytest.mark.parametrize("model", ["", "late"])
def test_a_gpu_out_of_memory_costs_one_cloud(fast, model):
    shots = fast[0][:24:3]
    rig = Rig(model=model).play(shots[:6])
    before = rig.steps[-1][0].flow
    fail_once(rig, torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"))
    rig.play(shots[6:])
    ((cause, reason),), after = rig.drops, rig.steps[-1][0].flow
    assert (cause, reason.startswith("memory ran out (CUDA out of memory")) == (Drop.FAILED, True)
    assert (after.stamp_ns - before.stamp_ns, (after.states > State.GROUND).mean() > 0.1) == (240_000_000, True)
    if not model:
        assert set(before.objects["id"][before.objects["points"] > 50]) <= set(after.objects["id"])
        assert before.objects["points"].max() > 50


@pytest.mark.parametrize(("model", "lost"), [("", 1), ("late", 2)])
def test_any_other_error_starts_afresh_and_counts_what_was_held(fast, model, lost):
    rig = Rig(model=model).play(fast[0][:3])
    fail_once(rig, ValueError("a bug"))
    rig.play(fast[0][3:6])
    assert rig.causes() == {Drop.FAILED: lost}
    assert rig.steps[-1][0].flow.states.max() > State.GROUND


def test_a_lidar_that_rejoins_brings_no_objects():
    shots, _ = two_sensors(town_drive(10, rate_hz=20), 0)
    halves = [shot._replace(xyz=shot.xyz[(shot.xyz[:, 0] > 0) == (shot.sensor == "left")]) for shot in shots]
    rig = Rig(("/left/points", "/right/points"), sync_timeout_s=0)

    def estimate(window, _):
        """All that is near and behind moves, as it may seem to when the sweep before did not see it."""
        xyz = window[0].xyz
        moves = (xyz[:, 0] < -2) & (np.hypot(*xyz[:, :2].T) < 20)
        objects = np.where(moves, 0, NO_OBJECT).astype(np.int32)  # The shipped model's spec promises them.
        return Motion(np.float32(moves[:, None] * [3, 0, 0]), confidence=np.ones(len(xyz), np.float32), objects=objects)

    rig.stream.pipeline.model.estimate = estimate
    for burst in ([halves[0]], [halves[2]], [halves[5], halves[4]], [halves[7], halves[6]]):
        rig.send(burst)
        rig.work()
        rig.stream.retune(Settings())
    assert [len(step[0].flow.objects) > 0 for step in rig.steps] == [False, False, False, True]
