"""The model is spared what stands still, and yet sees whatever starts to move or comes into view."""

from functools import cache

import numpy as np
import pytest

from uniflow_core import State, Sweep
from uniflow_core.models.flow_model import NO_FORECAST, NO_OBJECT, Forecast, Motion
from uniflow_core.models.lite import focus
from uniflow_core.ops.se3 import invert, make_pose
from uniflow_core.preprocess.prepared import InputSpec, LevelCloud, prepare_sweep
from uniflow_core.tracking.body import Body

HEIGHT_M, START = 1.8, 5
CAR, WALKER = (4.4, 1.8, 1.5), (0.5, 0.5, 1.75)
STREET = [
    *(((x, y), (9, 1, 6)) for x in range(-48, 60, 12) for y in (-14, 14)),
    *(((x, 9), CAR) for x in range(-30, 40, 9)),
    ((12, -5), (2.2, 5, 2.6)),  # A van, to hide behind.
]
_UP, _AROUND = np.meshgrid(np.radians(np.linspace(-18, 4, 40)), np.linspace(0, 2 * np.pi, 1100, endpoint=False) + 1e-3)
RAYS = np.stack([np.cos(_UP) * np.cos(_AROUND), np.cos(_UP) * np.sin(_AROUND), np.sin(_UP)]).reshape(3, -1)

# Where a thing stands until the sweep START, its size, and its velocity from then on.
MOVERS = {
    "a parked car pulls out": ((-9, -4), CAR, (2.0, 0)),
    "someone walks off along a wall": ((0, -12.8), WALKER, (1.2, 0)),
    "someone far away walks off": ((35, 2), WALKER, (0, 1.4)),
    "someone runs out from behind a van": ((13.6, -3.6), WALKER, (0, 2.5)),
    "a car comes out from behind a van": ((15.5, -6.2), (1.8, 4.4, 1.5), (0, 6.0)),
}


def ranges_m(origin, centre, size):
    corners = np.array([[*np.add(centre, np.multiply(sign, size[:2]) / 2), size[2] * (sign > 0)] for sign in (-1, 1)])
    low, high = (corners - origin)[:, :, None] / RAYS
    enters, leaves = np.minimum(low, high).max(0), np.maximum(low, high).min(0)
    return np.where((enters > 0) & (enters < leaves), enters, np.inf)


@cache
def street_m(x):
    road_m = np.where(RAYS[2] < 0, -HEIGHT_M / RAYS[2], np.inf)
    return np.min([road_m, *(ranges_m((x, 0, HEIGHT_M), *box) for box in STREET)], 0)


def scan(number, ego_m_s, mover=None):
    """Return a sweep, and which of its points are the mover's."""
    origin = (0.1 * ego_m_s * (number - START), 0, HEIGHT_M)
    still_m, own_m = street_m(origin[0]), np.full(RAYS.shape[1], np.inf)
    if mover:
        centre, size, velocity = MOVERS[mover]
        own_m = ranges_m(origin, np.add(centre, np.multiply(velocity, 0.1 * max(number - START, 0))), size)
    range_m = np.minimum(still_m, own_m) + np.random.default_rng(number).normal(0, 0.01, len(own_m))
    xyz = (RAYS * range_m).T[range_m < 80].astype(np.float32, order="C")
    return Sweep(xyz, number * 10**8, make_pose(origin, (0, 0, 0, 1))), (own_m < still_m)[range_m < 80]


class Blind:
    """Finds everything still, so only the clouds can draw attention. It notes what it was shown."""

    spec = InputSpec(100.0, 3, visibility=True, may_be_cropped=True)
    doubt = 0.0

    def estimate(self, window, forecast):
        self.shown = xyz = window[0].xyz
        confidence, objects = np.full(len(xyz), 1 - self.doubt, np.float32), np.full(len(xyz), NO_OBJECT, np.int32)
        return Motion(np.zeros_like(xyz), confidence=confidence, objects=objects)


def shown(model, sweeps, forecast=NO_FORECAST, world=None):
    """Yield for each sweep but the first its prepared points, their rows, and which of them the model was shown."""
    attention, window = focus.Focus(model), []
    for sweep in sweeps:
        pose = sweep.odom_from_lidar if world is None else world @ sweep.odom_from_lidar
        window = [prepare_sweep(LevelCloud.of(sweep.xyz, sweep.stamp_ns), pose, model.spec), *window[:3]]
        if len(window) > 1:
            model.shown = window[0].xyz[:0]
            attention.estimate(window, forecast, Body().known)
            yield window[0], np.isin(*(xyz.view("V12").ravel() for xyz in (window[0].xyz, model.shown)))


@pytest.fixture
def no_sector(monkeypatch):
    monkeypatch.setattr(focus, "_sector", lambda *_: (np.empty(0, int), 0.0))


@pytest.mark.parametrize("ego_m_s", [0, 8])
@pytest.mark.parametrize("mover", MOVERS)
def test_a_change_alone_shows_a_mover_by_its_second_sweep(mover, ego_m_s, no_sector):
    sweeps, masks = zip(*(scan(number, ego_m_s, mover) for number in range(START + 7)), strict=True)
    shares = []
    for number, (sweep, is_shown) in enumerate(shown(Blind(), sweeps), 1):
        rows = sweep.rows[masks[number] & (sweep.rows >= 0)]
        if number > START and len(rows) >= 10:
            shares.append(is_shown[rows].mean())
        assert number < 3 or is_shown.mean() < 0.3
    assert len(shares) >= 3
    assert max(shares[:2]) > 0.5


@pytest.mark.parametrize("mover", MOVERS)
def test_the_shipped_model_reports_a_mover_as_soon_as_if_it_saw_everything(estimator, mover, monkeypatch):
    """To within a sweep: less context tips its verdict on a newcomer either way."""
    scans = [scan(number, 8, mover) for number in range(START + 10)]

    def first_report():
        estimator.reset()
        moves = [estimator.step(sweep).states[own] == State.MOVING for sweep, own in scans]
        return next(number for number, each in enumerate(moves) if number > START and each.sum() > len(each) / 2)

    focused = first_report()
    monkeypatch.setattr(focus, "_FEW_POINTS", np.inf)
    assert focused <= first_report() + 1


@pytest.mark.parametrize("step", [1, -1], ids=["forwards", "backwards"])
def test_everything_is_shown_within_a_round_though_nothing_changes(step):
    sweep = scan(0, 0)[0]
    sweeps = [Sweep(sweep.xyz, step * number * 10**8, sweep.odom_from_lidar) for number in range(11)]
    first, *later = (is_shown for _, is_shown in shown(Blind(), sweeps))
    assert first.all()
    assert np.any(later, 0).all()
    assert np.mean(later) < 0.3


def test_what_the_model_doubts_stays_in_view(no_sector):
    model = Blind()
    model.doubt = 0.4
    assert all(is_shown.all() for _, is_shown in shown(model, [scan(number, 0)[0] for number in range(4)]))


def test_a_tracked_object_is_shown_with_the_way_that_it_came(no_sector):
    forecast = Forecast(*(np.array([each], float) for each in ((6, 9), 0, CAR, (30, 0), 0.2)))
    *_, (sweep, is_shown) = shown(Blind(), [scan(number, 0)[0] for number in range(4)], forecast)
    x, y, _ = sweep.xyz.T
    assert is_shown[(abs(y - 9) < 1) & (x > -5) & (x < 8)].all()
    assert not is_shown[(x > 12) | (y < 0)].any()


def test_the_odometry_may_have_any_origin_and_axes():
    sweeps = [scan(number, 8, "a parked car pulls out")[0] for number in range(START + 3)]
    world = invert(make_pose((4e5, -5e6, 80), (0.5, 0.1, -0.7, 0.4)))
    for (_, usual), (_, found) in zip(shown(Blind(), sweeps), shown(Blind(), sweeps, world=world), strict=True):
        assert (usual == found).mean() > 0.99
